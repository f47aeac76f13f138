"""The `scenario` section of a sweep file, for `type: one_shot`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from lethe_ray.data.spec import DataSpec
from lethe_ray.errors import under
from lethe_ray.evaluation.one_shot import ORIGINAL, RETRAIN, RETRAIN_AGAIN
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.models.spec import ModelSpec, check_channels
from lethe_ray.options import Count, Options, Seed
from lethe_ray.scenarios.base import InputCache, ScenarioSpec, checking_on
from lethe_ray.scenarios.partition import ForgetSpec, Partition
from lethe_ray.storage.records import ReferenceRoles
from lethe_ray.training.recipe import Recipe

if TYPE_CHECKING:
    from lethe_ray.models.classifier import Classifier
    from lethe_ray.scenarios.one_shot.scenario import OneShot


class ReferenceRecipe(Recipe):
    """How the Original and both Retrains are made."""

    epochs: Count = 45
    augment: bool = False
    """Also applies to the methods."""
    seed: Seed = 0


class OneShotSpec(ScenarioSpec):
    method_base = OneShotMethod
    default_objectives = {"avg_gap": "min", "seconds": "min"}
    roles = ReferenceRoles(untouched=ORIGINAL, target=RETRAIN, noise=RETRAIN_AGAIN)

    type: Literal["one_shot"] = "one_shot"
    data: DataSpec
    model: ModelSpec
    training: ReferenceRecipe = ReferenceRecipe()
    forget: ForgetSpec = ForgetSpec(fraction=0.1)

    def method_check(self, inputs: InputCache) -> Callable[[Options], str | None]:
        return checking_on(self._meta_model(inputs))

    def check(self, inputs: InputCache) -> None:
        self._partition(inputs)

    def prepare(self, inputs: InputCache) -> OneShot:
        from lethe_ray.scenarios.one_shot.scenario import OneShot  # imports torch

        selection, partition = inputs.selection(self.data), self._partition(inputs)
        meta_model = self._meta_model(inputs)
        classes = len(selection.source.class_names)
        with under("model"):
            check_channels(selection.source.train.channels, meta_model.input_shape[0])
            factory = inputs.cached(
                lambda: self.model.factory(classes, download=inputs.download), repr(self.model), classes
            )
        size = meta_model.input_shape[1:]
        with under("data"):
            dataset = inputs.cached(lambda: selection.for_model(size), repr(self.data), size).decoded
        return OneShot(dataset, factory, self.training, partition)

    def _meta_model(self, inputs: InputCache) -> Classifier:
        with under("model"):
            return inputs.cached(lambda: self.model.meta_model(download=inputs.download), repr(self.model))

    def _partition(self, inputs: InputCache) -> Partition:
        return Partition.of(inputs.selection(self.data), self.forget, inputs.notes)
