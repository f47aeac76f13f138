"""Lets a trial take over the first epochs of an earlier trial on the same worker, if both would train them alike."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from lethe_ray.storage.records import Curves
from lethe_ray.training.recipe import Recipe

_KEPT = 4
"""How many branch points a worker keeps. Each has a model and an optimizer's state."""


@dataclass(frozen=True)
class BranchPoint:
    """The state of a run after some epochs of its first `fit`."""

    recipe: Recipe
    stage: dict[str, Any]
    curves: Curves
    seconds: float

    def leads_to(self, recipe: Recipe, steps_per_epoch: int) -> bool:
        """Return whether a fit with `recipe` passes through this point. Most schedules depend on a fit's length."""
        done = self.stage["epochs"]
        if done > recipe.epochs or _settings(recipe) != _settings(self.recipe):
            return False
        ours, theirs = (one.epochs * steps_per_epoch for one in (self.recipe, recipe))
        return all(self.recipe.rate(step, ours) == recipe.rate(step, theirs) for step in range(done * steps_per_epoch))


@dataclass(frozen=True)
class Branches:
    """A worker's branch points, and the key of one run. Runs with equal keys differ at most in their first recipe."""

    points: dict[Hashable, BranchPoint]
    key: Hashable

    def find(self, recipe: Recipe, steps_per_epoch: int) -> BranchPoint | None:
        point = self.points.get(self.key)
        return point if point and point.leads_to(recipe, steps_per_epoch) else None

    def keep(self, point: BranchPoint) -> None:
        self.points.pop(self.key, None)
        self.points[self.key] = point
        if len(self.points) > _KEPT:
            del self.points[next(iter(self.points))]


def _settings(recipe: Recipe) -> dict[str, Any]:
    return recipe.model_dump(include=Recipe.model_fields.keys() - {"epochs"})
