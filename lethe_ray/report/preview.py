"""The plan in words, as it is printed before a sweep and by `--dry-run`."""

from collections.abc import Iterator

from lethe_ray.errors import counted
from lethe_ray.storage import display_path
from lethe_ray.tuning.session import Session


def preview(session: Session) -> list[str]:
    lines = _describe(session) + [f"Note: {note}" for note in (*session.notes, *_notes(session))]
    if session.history.set_aside and not session.absent:
        lines.append(
            f"{len(session.history.set_aside)} records in this folder are of another scenario, precision, seed, "
            "method, code or options. They stay in records/, and are left out of the search and the tables."
        )
    return lines


def _describe(session: Session) -> list[str]:
    plan, search = session.plan, session.plan.settings.search
    objectives = ", ".join(f"{name} ({way})" for name, way in plan.objectives.items())
    seeds = ", ".join(f"{phase} seeds {listed}" for phase, listed in plan.seeds.items())
    lines = [
        f"Sweep {plan.name}, in {display_path(plan.folder.root.location)}",
        f"  {search.sampler} search for {objectives}; {seeds}",
    ]
    if plan.settings.matrix:
        lines.append(f"  {counted(len(plan.cells), 'scenario')}: {'; '.join(cell.label for cell in plan.cells)}")
    for method_spec in plan.method_specs:
        lines.append(f"  {method_spec.label}: {counted(method_spec.budget, 'trial')}")
        lines += [f"    {name}: {values}" for name, values in method_spec.space.describe().items()]
    if session.absent:  # without the data, nothing can be looked up by content
        each = sum(one.budget * len(plan.seeds["search"]) + len(plan.seeds["final"]) for one in plan.method_specs)
        return [*lines, f"To do: up to {each * len(plan.cells)} runs, and their reference models."]
    reused = sum(record.trial is not None and record.status != "failed" for record in session.history.adopted)
    backlog = session.scheduler.backlog()
    kept = f" Kept: {counted(reused, 'finished run')}." if reused else ""
    if not backlog.epochs:
        return [*lines, f"Nothing is left to train.{kept}"]
    return [*lines, f"To do: {backlog}.{kept}"]


def _notes(session: Session) -> Iterator[str]:
    plan, scenarios = session.plan, session.scheduler.context.scenarios.values()
    references = [one for scenario in scenarios for one in scenario.references(plan.seeds["search"][0])]
    alone = sorted({one.name for one in references if not one.data_parallel})
    alone += [spec.label for spec in plan.method_specs if not spec.type.data_parallel]
    if plan.settings.resources.workers_per_trial > 1 and alone:
        yield f"these cannot split a batch, and run on one worker: {', '.join(alone)}."
    for label, count in session.history.carried_over.items():
        yield (
            f"{label}: its search space has changed, and its budget counts {counted(count, 'earlier trial')}. "
            "Raise search.trials to try more of the new space."
        )
    for spec in plan.method_specs:
        searches = [search for search in session.scheduler.searches.values() if search.method_spec is spec]
        if (done := max((len(search.configs) for search in searches), default=0)) > spec.budget:
            yield f"{spec.label} already has {done} trials, more than its budget. All of them count."
