"""One Optuna study, kept in memory only: it is rebuilt from the records at every start."""

import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from functools import partial

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from lethe_ray.config.space import MAX_GRID, Choice, Point, Range, Space
from lethe_ray.storage import digest
from lethe_ray.storage.records import Limit, Objectives, Status, Value, as_scalar
from lethe_ray.tuning.grid import GridOrder

_REPEATS_BEFORE_LISTING = 10
_REPEATS_BEFORE_GIVING_UP = 1000


class Study:
    """Proposes points, none of them twice, starting with the method's defaults and those of `try_first`."""

    def __init__(
        self, space: Space, sampler: str, budget: int, objectives: Objectives, require: Mapping[str, Limit], seed: int
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space = space
        self._objectives = objectives
        self._require = require
        self._is_grid, self._budget = sampler == "grid", budget
        self._sampler = partial(_sampler, sampler, budget, len(space.searched), seed)
        self._first = [] if (default := space.default_point()) is None else [default]
        self._grid_order: GridOrder | None = None
        self._running: dict[str, Point] = {}
        self._grid = iter(space.grid() if space.size <= MAX_GRID else ())
        self._distributions = {name: _distribution(dimension) for name, dimension in space.searched.items()}
        self._asked: dict[str, optuna.Trial | None] = {}
        self.optuna = optuna.create_study(
            sampler=self._sampler(warm=False),
            directions=["minimize" if direction == "min" else "maximize" for direction in objectives.values()],
        )

    def try_first(self, points: Sequence[Point]) -> None:
        """Before the first `ask`, add points that are known to be good. TPE then needs fewer random ones."""
        self._first += points
        if points and isinstance(self.optuna.sampler, TPESampler):
            self.optuna.sampler = self._sampler(warm=True)

    def ask(self) -> Point | None:
        """Return a new point, or `None` once the space is exhausted."""
        for first in self._first:
            if digest(first) not in self._asked:
                return self.add(first)
        unasked = (point for point in self._grid if digest(point) not in self._asked)
        if self._is_grid:
            if self._grid_order is None:
                self._grid_order = GridOrder(self._space, itertools.islice(unasked, self._budget - len(self._asked)))
            found = self._grid_order.take(self._running.values())
            return None if found is None else self.add(found)
        listable = self._space.size <= MAX_GRID
        for _ in range(_REPEATS_BEFORE_LISTING if listable else _REPEATS_BEFORE_GIVING_UP):
            trial = self.optuna.ask(self._distributions)
            if digest(point := self._point(trial)) not in self._asked:
                self._asked[digest(point)] = trial
                return point
            self.optuna.tell(trial, state=TrialState.FAIL)
        return next(map(self.add, unasked), None)

    def _point(self, trial: optuna.Trial) -> Point:
        return {name: _from_optuna(self._space.searched[name], value) for name, value in trial.params.items()}

    def add(self, point: Point) -> Point:
        """Register a point that the sampler did not choose, such as one from an earlier start."""
        trial = None
        if not self._is_grid:
            self.optuna.enqueue_trial({name: as_scalar(value) for name, value in point.items()})
            trial = self.optuna.ask(self._distributions)
            if isinstance(self.optuna.sampler, NSGAIISampler):
                # Without a generation, NSGA-II would not breed from this trial.
                self.optuna.sampler.get_trial_generation(self.optuna, self.optuna.get_trials(deepcopy=False)[-1])
        self._asked[digest(point)], self._running[digest(point)] = trial, point
        return point

    def tell(self, point: Point, status: Status, metrics: Mapping[str, float]) -> None:
        trial = self._asked[digest(point)]
        self._running.pop(digest(point), None)
        if trial is None:
            return
        if status == "failed":
            self.optuna.tell(trial, state=TrialState.FAIL)
            return
        # A diverged trial is told as the worst possible, so that the sampler learns to avoid it.
        for name, limit in self._require.items():
            trial.set_constraint(name, limit.excess(metrics[name]) if name in metrics else math.inf)
        worst = {"min": math.inf, "max": -math.inf}
        self.optuna.tell(trial, [metrics.get(name, worst[direction]) for name, direction in self._objectives.items()])


def _sampler(name: str, budget: int, dimensions: int, seed: int, *, warm: bool) -> BaseSampler:
    # Optuna's own 10 random trials and population of 50 would make a small budget a purely random search.
    if name == "tpe":
        return TPESampler(seed=seed, n_startup_trials=min(10, max(4, budget // (6 if warm else 3))))
    if name == "nsga2":
        # With its default crossover and mutation, NSGA-II over a single option is exactly random search.
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return NSGAIISampler(
                seed=seed,
                population_size=min(50, max(4, budget // 4)),
                crossover=optuna.samplers.nsgaii.BLXAlphaCrossover(),
                mutation_prob=1 / max(4, dimensions),
            )
    return RandomSampler(seed=seed)


def _distribution(dimension: Choice | Range) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution([as_scalar(value) for value in dimension])
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, dimension.log, dimension.step)


def _from_optuna(dimension: Choice | Range, value: float) -> Value:
    """Return the option's value for Optuna's. Stepped values lose their rounding error, and others are clipped."""
    if isinstance(dimension, Choice):
        return next(choice for choice in dimension if as_scalar(choice) == value)
    if dimension.step is not None:
        return dimension.at(round(dimension.steps_to(value)))
    return min(max(float(value), dimension.low), dimension.high)
