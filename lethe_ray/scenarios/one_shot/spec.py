"""The `scenario` section of a sweep file, for `type: one_shot`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal

from lethe_ray.data.spec import DataSpec
from lethe_ray.errors import under
from lethe_ray.evaluation.one_shot import ORIGINAL, RETRAIN, RETRAIN_AGAIN
from lethe_ray.models.spec import ModelSpec, check_channels
from lethe_ray.options import Count, Seed
from lethe_ray.scenarios.base import InputCache, UnlearningSpec
from lethe_ray.scenarios.partition import ForgetSpec, Partition
from lethe_ray.storage.records import ReferenceRoles
from lethe_ray.training.recipe import Recipe

if TYPE_CHECKING:
    from lethe_ray.scenarios.one_shot.scenario import OneShot


class ReferenceRecipe(Recipe):
    """The training options of the Original and both Retrains. `augment` also applies to the methods."""

    epochs: Count = 45
    augment: bool = False
    seed: Seed = 0


class OneShotSpec(UnlearningSpec):
    default_objectives = {"avg_gap": "min", "seconds": "min"}
    roles = ReferenceRoles(untouched=ORIGINAL, target=RETRAIN, noise=RETRAIN_AGAIN)

    type: Literal["one_shot"] = "one_shot"
    data: DataSpec
    model: ModelSpec
    training: ReferenceRecipe = ReferenceRecipe()
    forget: ForgetSpec = ForgetSpec(fraction=0.1)

    def check(self, inputs: InputCache) -> None:
        self._partition(inputs)

    def prepare(self, inputs: InputCache) -> OneShot:
        from lethe_ray.scenarios.one_shot.scenario import OneShot  # imports torch

        selection, partition = inputs.selection(self.data), self._partition(inputs)
        shape = self.meta_model(inputs).input_shape
        classes, size = len(selection.source.class_names), shape[1:]
        with under("model"):
            check_channels(selection.source.train.channels, shape[0])
            build = partial(self.model.factory, classes, download=inputs.download)
            factory = inputs.cached(build, repr(self.model), classes)
        with under("data"):
            dataset = inputs.cached(lambda: selection.for_model(size), repr(self.data), size).decoded
        return OneShot(dataset, factory, self.training, partition)

    def _partition(self, inputs: InputCache) -> Partition:
        return Partition.of(inputs.selection(self.data), self.forget, inputs.notes)
