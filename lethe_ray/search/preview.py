"""The plan in words, as it is printed before a sweep and by `--dry-run`."""

from lethe_ray.errors import counted
from lethe_ray.report.terminal import shortest
from lethe_ray.search.plan import Plan
from lethe_ray.search.schedule import Backlog


def describe(plan: Plan, backlog: Backlog | None, reused: int) -> list[str]:
    """`backlog` is `None` when data is not there yet, so that nothing can be looked up by content."""
    search = plan.settings.search
    objectives = ", ".join(f"{name} ({way})" for name, way in plan.objectives.items())
    seeds = ", ".join(f"{phase} seeds {listed}" for phase, listed in plan.seeds.items())
    lines = [
        f"Sweep {plan.name}, in {shortest(plan.folder.root.location)}",
        f"  {search.sampler} search for {objectives}; {seeds}",
    ]
    if plan.settings.matrix:
        lines.append(f"  {counted(len(plan.cases), 'scenario')}: {'; '.join(case.label for case in plan.cases)}")
    for contender in plan.contenders:
        lines.append(f"  {contender.label}: {counted(contender.budget, 'trial')}")
        lines += [f"    {name}: {values}" for name, values in contender.space.describe().items()]
    if backlog is None:
        each = sum(one.budget * len(plan.seeds["search"]) + len(plan.seeds["final"]) for one in plan.contenders)
        return [*lines, f"To do: up to {each * len(plan.cases)} runs, and their reference models."]
    kept = f" Kept: {counted(reused, 'finished run')}." if reused else ""
    if not backlog.epochs:
        return [*lines, f"Nothing is left to train.{kept}"]
    return [*lines, f"To do: {backlog}.{kept}"]
