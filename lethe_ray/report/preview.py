"""Describes a sweep's plan. The text is logged before the sweep starts, and by `--dry-run`."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from lethe_ray.errors import counted, show
from lethe_ray.storage import display_path
from lethe_ray.storage.records import SweepFolder
from lethe_ray.tuning.session import Session


def preview(session: Session) -> list[str]:
    lines = _describe(session) + [f"Note: {note}" for note in (*session.notes, *_notes(session))]
    if session.history.set_aside and not session.absent:
        lines.append(
            f"{len(session.history.set_aside)} records in this folder are of another scenario, precision, seed, "
            "method, code or options. They stay in records/, and are left out of the search and the tables."
        )
    return lines


def tensorboard_command(folder: SweepFolder) -> str:
    beside = Path(sys.executable).with_name("tensorboard")
    needs_path = beside.exists() and shutil.which("tensorboard") != str(beside)
    program = display_path(str(beside)) if needs_path else "tensorboard"
    return shlex.join([program, "--logdir", display_path(folder.tensorboard.location)])


def _describe(session: Session) -> list[str]:
    plan, search = session.plan, session.plan.settings.search
    objectives = ", ".join(f"{name} ({direction})" for name, direction in plan.objectives.items())
    seeds = ", ".join(f"{phase} seeds {listed}" for phase, listed in plan.seeds.items())
    searched = any(spec.space.searched for spec in plan.method_specs)
    goal = f"{search.sampler} search for" if searched else "No options are searched. Runs are judged by"
    lines = [
        f"Sweep {plan.name}, in {display_path(plan.folder.root.location)}",
        f"  {goal} {objectives}; {seeds}",
    ]
    if plan.settings.matrix:
        lines.append(f"  {counted(len(plan.cells), 'scenario')}: {'; '.join(cell.label for cell in plan.cells)}")
    for method_spec in plan.method_specs:
        lines.append(f"  {method_spec.label}: {counted(method_spec.budget, 'trial')}")
        lines += [f"    {name}: {values}" for name, values in method_spec.space.describe().items()]
    if session.absent:  # without the data, nothing can be looked up by content
        runs = sum(spec.budget * len(plan.seeds["search"]) + len(plan.seeds["final"]) for spec in plan.method_specs)
        return [*lines, f"To do: up to {runs * len(plan.cells)} runs, and their reference models."]
    reused = sum(record.trial is not None and record.status != "failed" for record in session.history.adopted)
    backlog = session.scheduler.backlog()
    kept = f" Kept: {counted(reused, 'finished run')}." if reused else ""
    return [*lines, f"To do: {backlog}.{kept}" if backlog.epochs else f"Nothing is left to train.{kept}"]


def _notes(session: Session) -> Iterator[str]:
    plan, scenarios = session.plan, session.scheduler.context.scenarios.values()
    references = [model for scenario in scenarios for model in scenario.references(plan.seeds["search"][0])]
    unsplit = sorted({model.name for model in references if not model.data_parallel})
    unsplit += [spec.label for spec in plan.method_specs if not spec.type.data_parallel]
    if plan.settings.resources.workers_per_trial > 1 and unsplit:
        yield f"these cannot split a batch, and run on one worker: {', '.join(unsplit)}."
    if plan.settings.search.start_from:
        yield from session.missing_sources() or _starts(session)
    for label, count in session.history.carried_over.items():
        yield (
            f"{label}: its search space has changed, and its budget counts {counted(count, 'earlier trial')}. "
            "Raise search.trials to try more of the new space."
        )
    for spec in plan.method_specs:
        searches = [search for search in session.scheduler.searches.values() if search.method_spec is spec]
        if (done := max((len(search.configs) for search in searches), default=0)) > spec.budget:
            yield f"{spec.label} already has {done} trials, more than its budget. All of them count."


def _starts(session: Session) -> Iterator[str]:
    """Say what each method that has trials left takes from other sweeps."""
    left = {label for (_, label), search in session.scheduler.searches.items() if search.unproposed}
    for spec in (spec for spec in session.plan.method_specs if spec.label in left and spec.space.searched):
        if points := session.warm_start.points[spec.label]:
            lines = "".join(f"\n    from {one.sweep}: {show(one.point, 200)}" for one in points)
            yield f"{spec.label} spends {counted(len(points), 'trial')} of its budget on earlier options:{lines}"
        elif not session.warm_start.absent:
            kind = spec.type.name
            yield f"{spec.label} starts afresh: no earlier trial of the type {kind} fits its ranges and budget."
