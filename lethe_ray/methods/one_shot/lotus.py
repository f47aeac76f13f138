"""LoTUS (Spartalis et al.): distil the Original's predictions, softened on the forget set and one-hot elsewhere.

The temperature grows with the forget set's lead in accuracy over unseen images, and training stops once it is a point
behind. The defaults are its authors' for a ViT. Their code rounds both accuracies to whole percent, and we do not.
"""

from __future__ import annotations

import copy
import math
from typing import Annotated

from pydantic import Field

from lethe_ray.lazy import F, Tensor, torch
from lethe_ray.methods.lazy import (
    ByEpoch,
    Classifier,
    ImageBatch,
    ImageLoss,
    ImageSet,
    OneShotContext,
    accuracy,
    fit_images,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, OneShotMethod, log_range
from lethe_ray.options import Count, Number, Portion, Positive, share_of
from lethe_ray.training.recipe import OptimizerName, Recipe

_STOP_AT_LEAD = -0.01


class LoTUS(OneShotMethod, Recipe):
    data_parallel = True
    default_search = FINE_TUNING | {
        "lr": log_range(3e-4, 1e-2),
        "epochs": 10,
        "alpha": log_range(2, 32),
        "retain_ratio": {"values": [0.3, 1]},
    }

    optimizer: OptimizerName = "adamw"
    lr: Positive = 1e-6
    epochs: Count = 3
    batch_size: Count = 32
    alpha: Annotated[Number, Field(gt=0, le=80)] = 2.0
    """The temperature is exp(alpha d), where d is the forget set's lead in accuracy over unseen images."""
    retain_ratio: Portion = 0.3
    """The share of the retain set that it trains on, drawn once."""

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        teacher = copy.deepcopy(model).eval()
        unseen = context.unseen_accuracy(teacher)

        def loss_of(epoch: int) -> ImageLoss | None:
            lead = accuracy(model, forget) - unseen

            def loss(model: Classifier, batch: ImageBatch) -> Tensor:
                with torch.no_grad():
                    wanted = targets(teacher(batch.images), forget.holds(batch), math.exp(self.alpha * lead))
                return F.cross_entropy(model(batch.images), wanted)

            return loss if lead > _STOP_AT_LEAD else None

        kept = retain.sample(max(1, share_of(self.retain_ratio, len(retain))))
        fit_images(model, forget + kept, self, context, loss=ByEpoch(loss_of), curve="distillation")


def targets(logits: Tensor, forgotten: Tensor, temperature: float) -> Tensor:
    """Return Gumbel-softmax targets for forget images, and for the others a class drawn from the teacher."""
    noisy = logits - torch.empty_like(logits).exponential_().clamp_min(1e-30).log()
    drawn = F.one_hot(noisy.argmax(dim=1), logits.shape[1])
    return torch.where(forgotten[:, None], (noisy / temperature).softmax(dim=1), drawn)
