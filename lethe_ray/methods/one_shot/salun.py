"""SalUn (Fan et al.): RL on only those weights at which the Original's gradient on the forget set is largest.

The other weights are put back after each step, so that neither weight decay nor momentum moves them; the code behind
the paper's results let them drift. The gradient is of the mean loss, without the augmentation that code leaves on.
"""

from __future__ import annotations

from lethe_ray.errors import BadValue
from lethe_ray.lazy import torch
from lethe_ray.methods.lazy import (
    Classifier,
    Context,
    ImageSet,
    fit_images,
    fused_optimizer,
    mean_gradient,
    shaped_like,
)
from lethe_ray.methods.one_shot.base import (
    FINE_TUNING,
    OneShotMethod,
    OrderName,
    in_order,
    with_random_labels,
)
from lethe_ray.options import Portion, share_of
from lethe_ray.training.recipe import Recipe


class SalUn(OneShotMethod, Recipe):
    data_parallel = True
    default_search = FINE_TUNING | {"trainable_ratio": {"min": 0.1, "max": 0.9}}

    trainable_ratio: Portion = 0.5
    """The share of all parameters that may change, which LetheViT's appendix A.1 calls the sparsity ratio."""
    order: OrderName = "mixed"

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        saliency = context.cached(lambda: mean_gradient(model, forget, self.batch_size).abs(), "salun", self.batch_size)
        salient = saliency.topk(self._trainable(model), sorted=False).indices
        trainable = shaped_like(model, torch.zeros_like(saliency, dtype=torch.bool).index_fill(0, salient, True))
        parameters = list(model.parameters())
        original = [parameter.detach().clone() for parameter in parameters]

        @torch.no_grad()
        def put_back(*_: object) -> None:
            for parameter, mask, value in zip(parameters, trainable, original, strict=True):
                torch.where(mask, parameter, value, out=parameter)

        optimizer = fused_optimizer(self, parameters)
        optimizer.register_step_post_hook(put_back)
        sets = in_order(self.order, forget, retain)
        fit_images(model, sets, self, context, loss=with_random_labels(forget), optimizer=optimizer)

    def check(self, model: Classifier) -> str | None:
        if self._trainable(model) == 0:
            raise BadValue(("trainable_ratio",), "selects no weight of this model. Raise it.")
        return "with trainable_ratio = 1 it is plain RL." if self.trainable_ratio == 1 else None

    def _trainable(self, model: Classifier) -> int:
        return share_of(self.trainable_ratio, sum(parameter.numel() for parameter in model.parameters()))
