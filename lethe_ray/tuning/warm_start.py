"""Finds the best trials of the earlier sweeps in `search.start_from`, which a search then runs first."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lethe_ray.config.plan import MethodSearchSpec, Plan
from lethe_ray.config.space import Point
from lethe_ray.errors import BadValue, InputError, suggest, under
from lethe_ray.storage.records import SweepFolder
from lethe_ray.tuning.results import SweepResults, as_costs, open_sweep

POINTS = 3
"""How many of a method's trials may come from earlier sweeps."""


@dataclass(frozen=True)
class Borrowed:
    point: Point
    trial: str
    """The ID that it gets in this sweep."""
    sweep: str


@dataclass(frozen=True)
class WarmStart:
    points: dict[str, list[Borrowed]]
    """For each label, the points that it tries first."""
    absent: dict[str, str]
    """For each name that is no sweep, the error. Only a sweep that has yet to take its points must raise it."""

    @classmethod
    def of(cls, plan: Plan) -> "WarmStart":
        earlier, absent, raw = {}, {}, plan.cells[0].raw
        for index, name in enumerate(plan.settings.search.start_from):
            key = "search", "start_from", index
            try:
                _, earlier[name] = open_sweep(plan.storage.path(name))
            except InputError as error:
                absent[name] = raw.explain(BadValue(key, _no_sweep(plan, name, error)))
            with raw.with_source_location(), under(*key):
                _check(plan, name, earlier.get(name))
        return cls({spec.label: _best(plan, spec, earlier) for spec in plan.method_specs}, absent)


def _no_sweep(plan: Plan, name: str, error: InputError) -> str:
    found = Path(plan.storage.location).glob(f"*/{SweepFolder.MANIFEST}") if plan.storage.is_local else ()
    others = sorted({path.parent.name for path in found} - {plan.name, name})
    advice = suggest(Path(name).stem, others) if others else "Run that sweep first."
    return f"must name a sweep in the same storage: {str(error).partition('. ')[0]}. {advice}"


def _check(plan: Plan, name: str, results: SweepResults | None) -> None:
    if name == plan.name:
        raise BadValue((), "is this sweep, which keeps its own trials anyway. Remove it.")
    if results and (used := sorted(set(results.manifest.seeds["search"]) & set(plan.seeds["final"]))):
        raise BadValue((), f"searched on seed {used[0]}, so that is no fresh seed here. Change seeds.final.")


def _best(plan: Plan, spec: MethodSearchSpec, earlier: dict[str, SweepResults]) -> list[Borrowed]:
    """Return the points that fit the budget after the method's defaults, from each earlier search in turn."""
    ranked = [points for name, results in earlier.items() for points in _ranked(plan, spec, name, results)]
    default, distinct = spec.space.default_point(), dict[str, Borrowed]()
    for one in itertools.chain(*itertools.zip_longest(*ranked)):
        if one and one.point != default:
            distinct.setdefault(one.trial, one)
    return list(distinct.values())[: min(POINTS, spec.budget - (default is not None))]


def _ranked(plan: Plan, spec: MethodSearchSpec, name: str, results: SweepResults) -> Iterator[list[Borrowed]]:
    """Yield the points of each earlier search of this method that fit the space, best on validation first."""
    manifest = results.manifest
    objectives = {metric: aim for metric, aim in plan.objectives.items() if metric in manifest.metrics}
    for scenario, method in itertools.product(manifest.scenarios, manifest.methods):
        if objectives and method.type == spec.type.name:
            trials = results.trials(scenario.key, method.label)
            usable = [one for one in trials if one.may_win(manifest) and objectives.keys() <= one.metrics.keys()]
            usable.sort(key=lambda trial: as_costs(trial.metrics, objectives))
            yield [one for trial in usable if (one := _fitted(spec, trial.runs[0].params, name))]


def _fitted(spec: MethodSearchSpec, params: Point, sweep: str) -> Borrowed | None:
    """Return the searched options of `params` as a point, if each lies in its range. The fixed ones stay ours."""
    if not all(name in params and params[name] in values for name, values in spec.space.searched.items()):
        return None
    try:
        options = spec.space.build({name: params[name] for name in spec.space.searched}).model_dump()
    except BadValue:
        return None
    return Borrowed({name: options[name] for name in spec.space.searched}, spec.trial_id(options), sweep)
