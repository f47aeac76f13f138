"""NegGrad+ (Kurmanji et al., 2023): descend on retain and climb on forget, in every step.

The loss is (1 - w) CE(retain batch) - w CE(forget batch), where `forget_weight` w is the paper's 1 - alpha. An epoch is
one pass over retain. The authors' code replays the forget batches of its first pass; we draw them anew.
"""

from __future__ import annotations

from lethe_ray.methods.lazy import (
    ByEpoch,
    Classifier,
    ImageLoss,
    ImageSet,
    OneShotContext,
    cross_entropy,
    endless_batches,
    fit_images,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, OneShotMethod, log_range
from lethe_ray.options import Share
from lethe_ray.training.recipe import Recipe


class NegGradPlus(OneShotMethod, Recipe):
    default_search = FINE_TUNING | {"forget_weight": log_range(0.01, 0.3)}

    forget_weight: Share = 0.05

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        def loss_of(epoch: int) -> ImageLoss:
            forgotten = endless_batches(forget, self.batch_size, model.input_shape, context.augment)
            return lambda model, batch: (
                (1 - self.forget_weight) * cross_entropy(model, batch)
                - self.forget_weight * cross_entropy(model, next(forgotten))
            )

        fit_images(model, retain, self, context, loss=ByEpoch(loss_of), curve="neggrad")
