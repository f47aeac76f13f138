"""The `scenario` section of a sweep file, for `type: one_shot`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from lethe_ray.data.arrays import Size
from lethe_ray.data.matching import ListSpec
from lethe_ray.data.spec import DataSpec
from lethe_ray.errors import BadValue, NotThereYet, under
from lethe_ray.evaluation.one_shot import CAME_BACK, ORIGINAL, RELEARNED, RETRAIN, RETRAIN_AGAIN, SEQUENCE
from lethe_ray.models.spec import ModelSpec, check_channels
from lethe_ray.options import Count, Seed
from lethe_ray.scenarios.base import InputCache, Request, UnlearningSpec
from lethe_ray.scenarios.partition import ForgetSpec, Partition
from lethe_ray.storage import hash_array
from lethe_ray.storage.records import Metric, ReferenceRoles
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
    other_lists: list[ListSpec] | None = None
    """The deletion lists of the other scenarios that share this Original. A matrix fills it in."""

    @property
    def metrics(self) -> dict[str, Metric]:
        return super().metrics | (SEQUENCE if self.forget.requests else {})

    def unmeasured(self) -> Mapping[str, str]:
        single = {} if self.forget.requests else {CAME_BACK: "there is only one request"}
        return single | {RELEARNED: "relearning is for the winners' final seeds, and not for the search"}

    def partition(self, inputs: InputCache) -> Partition:
        def divide() -> Partition:
            return Partition.of(inputs.selection(self.data), self.forget, inputs.notes, self.other_lists or ())

        return inputs.cached(divide, repr(self.data), repr(self.forget), repr(self.other_lists))

    def request(self, inputs: InputCache) -> Request | None:
        try:
            partition = self.partition(inputs)
        except NotThereYet:
            return None
        return Request(partition.whole_classes, len(partition.judged_validation), knows_start=True)

    def image_size(self, inputs: InputCache) -> Size | None:
        with suppress(NotThereYet, ValueError):  # the checks of the data report their own problems
            source = inputs.selection(self.data).source
            inputs.check_readable(source.files)
            height, width = source.train.read(np.arange(1)).shape[2:]
            return height, width
        return None

    def check(self, inputs: InputCache) -> None:
        self.partition(inputs)

    def prepare(self, inputs: InputCache) -> OneShot:
        from lethe_ray.scenarios.one_shot.difficulty import held_out_margins  # imports torch
        from lethe_ray.scenarios.one_shot.scenario import OneShot

        selection, partition = inputs.selection(self.data), self.partition(inputs)
        shape = self.meta_model(inputs).input_shape
        classes, size = len(selection.source.class_names), shape[1:]
        channels, model = inputs.channels(selection), self.sized_model(inputs)
        if model.is_function and not (model.size or model.image_size):
            raise BadValue(("model", "input_size"), "is missing, and the images differ in size. Add it.")
        with under("model"):
            check_channels(channels, shape[0])
            build = partial(model.factory, classes, download=inputs.download)
            factory = inputs.cached(build, repr(model), size, classes)
        dataset = inputs.decoded(inputs.cached(lambda: selection.for_model(size), repr(self.data), size))
        if self.forget.pick:
            score = partial(held_out_margins, dataset.train, partition.trained, factory)
            margins = inputs.cached(score, dataset.train_key, repr(self.model), hash_array(partition.trained))
            partition = partition.picked(dataset.train.labels, margins if self.forget.pick == "memorised" else -margins)
        return OneShot(dataset, factory, self.training, partition)
