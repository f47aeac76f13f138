"""A control that games the average gap. It is not a way to forget.

It deals the Original's margins on unseen images to the forget images at random, and distils those, with the Original's
own logits on retain. Accuracy and MIA then look like Retrain's, though it knows nothing of which images a retrained
model gets right. A method that is no nearer to Retrain than this, image by image, has shown nothing by its AG.
"""

from __future__ import annotations

from collections.abc import Sequence

from lethe_ray.lazy import F, Tensor, torch
from lethe_ray.methods.lazy import (
    Classifier,
    ImageBatch,
    ImageSet,
    OneShotContext,
    distillation,
    fit_images,
    margins,
    predict,
    with_margins,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, DataName, OneShotMethod, log_range
from lethe_ray.options import Count
from lethe_ray.training.recipe import OptimizerName, Recipe, ScheduleName

_MARGIN_WEIGHT = 0.1


class ShuffleControl(OneShotMethod, Recipe):
    suits = ("images",)
    default_search = FINE_TUNING | {"lr": log_range(1e-3, 1e-2)}

    optimizer: OptimizerName = "adamw"
    schedule: ScheduleName = "cosine"
    repeats: Count = 3
    """How often an epoch shows each forget image."""

    def data_needed(self) -> Sequence[DataName]:
        return "forget", "retain", "unseen"

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        unseen, images = context.unseen, forget + retain
        levels = (torch.randperm(len(forget)) + 0.5) / len(forget)
        dealt = margins(predict(model, unseen), unseen.labels).sort().values[(levels * len(unseen)).long()]
        shuffled = with_margins(predict(model, forget), forget.labels, dealt)
        targets = torch.cat([shuffled, predict(model, retain)]).to(context.device)

        def loss(model: Classifier, batch: ImageBatch) -> Tensor:
            wanted, logits = targets[images.indices_of(batch)], model(batch.images)
            distance = F.huber_loss(margins(logits, batch.labels), margins(wanted, batch.labels))
            return distillation(wanted, logits) + _MARGIN_WEIGHT * distance

        fit_images(model, sum([forget] * self.repeats, retain), self, context, loss=loss, curve="distillation")
