"""SSD (Foster et al., 2024): dampen the weights that matter far more to forget than to the whole training set.

A weight's importance is its squared gradient of a batch's mean cross-entropy, averaged over the batches. Where
I_forget > alpha I_all, the weight is multiplied by min(1, lambda I_all / I_forget). Nothing is trained. The importance
depends on what shares a batch, so we shuffle: in a class-sorted data set, each batch would hold one class.
"""

from __future__ import annotations

from lethe_ray.lazy import Tensor, torch
from lethe_ray.methods.lazy import (
    Classifier,
    ImageSet,
    OneShotContext,
    batch_gradients,
    flat,
    shaped_like,
)
from lethe_ray.methods.one_shot.base import OneShotMethod, log_range
from lethe_ray.options import Count, Positive


class SynapticDampening(OneShotMethod):
    suits = ("classes",)
    default_search = {"alpha": log_range(1, 30), "dampening": log_range(0.1, 5), "batch_size": 64}

    alpha: Positive = 10.0
    dampening: Positive = 1.0
    """The paper's lambda."""
    batch_size: Count = 128

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        def importances() -> Tensor:
            return torch.stack([self._importance(model, images) for images in (forget, forget + retain)])

        to_forget, to_all = context.cached(importances, "ssd", self.batch_size)
        factors = torch.where(to_forget > self.alpha * to_all, (self.dampening * to_all / to_forget).clamp(max=1), 1)
        with torch.no_grad():
            for parameter, factor in zip(model.parameters(), shaped_like(model, factors), strict=True):
                parameter.mul_(factor)

    def _importance(self, model: Classifier, images: ImageSet) -> Tensor:
        total = torch.zeros_like(flat(list(model.parameters())))
        for _, gradients in batch_gradients(model, images.sample(len(images)), self.batch_size):
            total += flat(gradients).square()
        return total / len(images.batches(self.batch_size))
