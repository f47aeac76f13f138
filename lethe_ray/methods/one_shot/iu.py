"""IU (Koh and Liang; Izzo et al.): one Newton step, with the WoodFisher estimate in the code of SalUn and l1-sparse.

That recursion only rescales `o`, so the step is the gradient plus a multiple of one image's gradient. We keep it,
since it produced the paper's results. That code reads the first retained images, which in a class-sorted data set
cover only a few classes; we draw them at random.
"""

from __future__ import annotations

from collections.abc import Iterator

from lethe_ray.lazy import Tensor, torch
from lethe_ray.methods.lazy import Classifier, Context, ImageSet, batch_gradients, flat, mean_gradient, shaped_like
from lethe_ray.methods.one_shot.base import OneShotMethod, log_range
from lethe_ray.options import Count, Positive


class InfluenceUnlearning(OneShotMethod):
    default_search = {"alpha": log_range(0.3, 20)}

    alpha: Positive = 10.0
    """The length of the step. LetheViT's appendix A.1 searches from 1 to 20."""
    fisher_samples: Count = 1000
    """The N of the recursion, which reads at most N + 2 retained images."""
    batch_size: Count = 128
    """The batch size only bounds the memory, and does not change the step."""

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        step = context.cached(lambda: self._step(model, forget, retain), "iu", self.fisher_samples, self.batch_size)
        with torch.no_grad():
            for parameter, part in zip(model.parameters(), shaped_like(model, step), strict=True):
                parameter.add_(part, alpha=self.alpha)

    def _step(self, model: Classifier, forget: ImageSet, retain: ImageSet) -> Tensor:
        forgotten, retained = (mean_gradient(model, images, self.batch_size) for images in (forget, retain))
        direction = len(forget) / (len(forget) + len(retain)) * (forgotten - retained)
        singles = (flat(parts) for _, parts in batch_gradients(model, retain.sample(self.fisher_samples + 2), 1))
        return wood_fisher(direction, singles, self.fisher_samples)


def wood_fisher(k: Tensor, gradients: Iterator[Tensor], n: int) -> Tensor:
    o = next(gradients)
    for g in gradients:
        scale = n + o @ g
        k, o = k - o * (k @ g / scale), o * (n / scale)
    return k
