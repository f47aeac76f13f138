"""Finds the best trials of the earlier sweeps in `search.start_from`, which a search then tries first."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from lethe_ray.config.plan import MethodSearchSpec, Plan
from lethe_ray.config.space import Point
from lethe_ray.errors import BadValue, InputError
from lethe_ray.storage import digest
from lethe_ray.tuning.results import SweepResults, as_costs, open_sweep

POINTS = 3
"""How many of a method's trials may come from earlier sweeps."""


@dataclass(frozen=True)
class Borrowed:
    point: Point
    trial: str
    """The ID that it gets in this sweep."""
    sweep: str


def borrowed_points(plan: Plan) -> dict[str, list[Borrowed]]:
    """Return each label's points, taken from the earlier searches in turn. No metric is carried over."""
    with plan.cells[0].raw.with_source_location():
        earlier = {name: _read(plan, name, index) for index, name in enumerate(plan.settings.search.start_from)}
    found = {}
    for spec in plan.method_specs:
        ranked = [points for name, results in earlier.items() for points in _ranked(plan, spec, name, results)]
        distinct: dict[str, Borrowed] = {}
        for one in filter(None, itertools.chain(*itertools.zip_longest(*ranked))):
            distinct.setdefault(one.trial, one)
        found[spec.label] = list(distinct.values())[:POINTS] if spec.space.searched else []
    return found


def _read(plan: Plan, name: str, index: int) -> SweepResults:
    key = "search", "start_from", index
    if name == plan.name:
        raise BadValue(key, "is this sweep, which keeps its own trials anyway. Remove it.")
    try:
        _, results = open_sweep(plan.storage.path(name))
    except InputError as error:
        raise BadValue(key, f"must name a sweep in the same storage: {str(error).partition('. ')[0]}.") from error
    if used := sorted(set(results.manifest.seeds["search"]) & set(plan.seeds["final"])):
        raise BadValue(key, f"searched on seed {used[0]}, so that is no fresh seed here. Change seeds.final.")
    return results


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
    return Borrowed({name: options[name] for name in spec.space.searched}, digest([spec.type.key, options]), sweep)
