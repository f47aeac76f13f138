"""Steers a request, and stores its attempts as the records of a sweep, which `audit` and `load_results` can read."""

import time
from collections.abc import Callable

from lethe_ray.config.plan import Plan
from lethe_ray.deletion.candidates import MimicRun
from lethe_ray.deletion.proposal import NoModel, Proposal
from lethe_ray.deletion.reading import Reading
from lethe_ray.deletion.search import STEERING_SEEDS
from lethe_ray.deletion.steering import Attempt, Steering
from lethe_ray.evaluation.one_shot import ORIGINAL
from lethe_ray.storage import digest
from lethe_ray.storage.records import PAGE, Metrics, Phase, Record, SweepFolder, Value
from lethe_ray.tuning.history import archive
from lethe_ray.tuning.jobs import record_id

_LOST_ACCURACY = (
    "Retraining without the images loses some accuracy too, and a loss within two standard errors can be chance. If "
    "you can accept it, raise --max-accuracy-drop."
)
_USED_VALIDATION = "Validation images were trained on, to keep the model's answers on them. Their labels were not used."
_GIVEN: tuple[str, str, dict[str, Value]] = ORIGINAL, ORIGINAL, {}
PlanOf = Callable[[dict[str, dict[str, Value]]], Plan]


def steer(steering: Steering, plan_of: PlanOf) -> Proposal | NoModel:
    """Run the steering. `plan_of` gives the plan of a sweep with these methods."""
    case, chosen = steering.case, steering.run()
    test, budget_notes = case.test.sample, list(filter(None, [steering.budget_note]))
    before = steering.given.metrics(test, None)
    if chosen is None or chosen.reading is None:
        _store(steering, plan_of, None, before, {})
        causes = [f"{one.label} {one.rejection}" for one in steering.attempts] + budget_notes
        lost = any("accuracy" in one.faults for one in steering.attempts)
        return NoModel(before, [*causes, _LOST_ACCURACY if lost else "--trials searches more widely."])
    after, candidate = chosen.reading.metrics(test, before, chosen.seconds), chosen.candidate
    record, paths = _store(steering, plan_of, chosen, before, after), test.paths
    warnings = budget_notes + [_USED_VALIDATION] * (
        not isinstance(candidate, MimicRun) and bool(case.validation.sample)
    )
    described = chosen.label, candidate.options, record, before, after, paths
    weights = chosen.reading.model.serialise()
    return Proposal(chosen.reading, weights, *described, warnings, candidate.repairs, steering.passes)


def _store(steering: Steering, plan_of: PlanOf, chosen: Attempt | None, before: Metrics, after: Metrics) -> str:
    """Store the runs of mimic, and return the ID of the chosen one's record on test, if it has one."""
    case, attempts = steering.case, [one for one in steering.attempts if isinstance(one.candidate, MimicRun)]
    if case.inventory.lacks or not attempts:
        return ""
    plan = plan_of({one.label: {"type": one.candidate.name, **one.candidate.options} for one in attempts})
    manifest, folder, key = plan.manifest({plan.cells[0].label: case.scenario}), plan.folder, case.scenario.key
    if folder.root.exists(PAGE):
        archive(folder)

    def save(attempt: Attempt | None, phase: Phase, metrics: Metrics) -> str:
        label, kind, params = (attempt.label, attempt.candidate.name, attempt.candidate.options) if attempt else _GIVEN
        trial, seed = digest([kind, params]) if attempt else None, STEERING_SEEDS[phase][0]
        record = Record(
            id=record_id(key, label, trial, phase, seed),
            manifest=manifest.id,
            scenario=key,
            method=label,
            type=kind,
            trial=trial,
            number=0 if attempt else None,
            params=params,
            phase=phase,
            seed=seed,
            status="ok" if metrics else "diverged",
            metrics=metrics,
            finished_at=time.time(),
            environment=case.runtime.describe(),
        )
        folder.save(record)
        return record.id

    def on_validation(reading: Reading | None, given: Metrics | None, seconds: float = 0) -> Metrics:
        return reading.metrics(case.validation.sample, given, seconds) if reading else {}

    save(None, "search", given := on_validation(steering.given, None))
    save(None, "final", before)
    for attempt in attempts:
        save(attempt, "search", on_validation(attempt.reading, given, attempt.seconds))
    record = save(chosen, "final", after) if chosen and isinstance(chosen.candidate, MimicRun) else ""
    manifest.save(folder.root, SweepFolder.MANIFEST)
    return record
