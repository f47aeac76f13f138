"""l1-sparse (Jia et al.): FT with a penalty on the absolute value of every parameter, which fades over the epochs.

As in its authors' code, biases and norms are penalised too, and nothing is pruned. LetheViT's appendix A.1 searches
`gamma` from 1e-6 to 1e-4, and `lr` from 1e-5 to 1e-3.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from pydantic import model_validator

from lethe_ray.errors import BadValue
from lethe_ray.lazy import Tensor
from lethe_ray.methods.lazy import ByEpoch, Classifier, Context, ImageLoss, ImageSet, cross_entropy, fit_images
from lethe_ray.methods.one_shot.base import FINE_TUNING, DataName, OneShotMethod, log_range
from lethe_ray.options import Positive, Whole
from lethe_ray.training.recipe import Recipe


class L1Sparse(OneShotMethod, Recipe):
    data_parallel = True
    default_search = FINE_TUNING | {"gamma": log_range(1e-6, 1e-3)}

    lr: Positive = 1e-4
    gamma: Positive = 1e-5
    plain_epochs: Whole = 0
    """The number of epochs at the end that have no penalty."""

    def data_needed(self) -> Sequence[DataName]:
        return ("retain",)

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        fit_images(model, retain, self, context, loss=ByEpoch(self._loss), curve="penalised")

    def _loss(self, epoch: int) -> ImageLoss:
        weight = self.gamma * max(0.0, 1 - epoch / (self.epochs - self.plain_epochs))
        return lambda model, batch: cross_entropy(model, batch) + weight * _l1_norm(model)

    @model_validator(mode="after")
    def _some_penalty(self) -> Self:
        if self.plain_epochs >= self.epochs:
            raise BadValue(("plain_epochs",), f"leaves none of the {self.epochs} epochs with a penalty. Lower it.")
        return self


def _l1_norm(model: Classifier) -> Tensor | int:
    return sum(parameter.abs().sum() for parameter in model.parameters())
