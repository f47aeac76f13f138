"""CF-k (Goel et al., 2022): fine-tune only the last k blocks and the head, on retain.

The frozen layers keep their batch norm statistics too. They learned from forget, and nothing changes that.
"""

from __future__ import annotations

from collections.abc import Sequence

from lethe_ray.errors import counted
from lethe_ray.lazy import Tensor
from lethe_ray.methods.lazy import (
    Classifier,
    ImageBatch,
    ImageSet,
    OneShotContext,
    blocks,
    cross_entropy,
    fit_images,
    freeze_statistics,
    fused_optimizer,
    last_blocks,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, DataName, OneShotMethod
from lethe_ray.options import Count
from lethe_ray.training.recipe import Recipe


class CatastrophicForgetting(OneShotMethod, Recipe):
    default_search = FINE_TUNING | {"k": {"min": 1, "max": 3}}

    k: Count = 1

    def data_needed(self) -> Sequence[DataName]:
        return ("retain",)

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        fit_last_blocks(model, self.k, retain, self, context)

    def check(self, model: Classifier) -> str | None:
        return depth_warning(model, self.k)


def fit_last_blocks(model: Classifier, k: int, images: ImageSet, recipe: Recipe, context: OneShotContext) -> None:
    trained = set(last_blocks(model, k).values())
    frozen = [module for module in model.modules() if module not in trained]
    fixed = [one for module in frozen for one in module.parameters(recurse=False) if one.requires_grad]

    def loss(model: Classifier, batch: ImageBatch) -> Tensor:
        freeze_statistics(frozen)
        return cross_entropy(model, batch)

    for parameter in fixed:
        parameter.requires_grad_(False)
    optimizer = fused_optimizer(recipe, [one for one in model.parameters() if one.requires_grad])
    fit_images(model, images, recipe, context, loss=loss, optimizer=optimizer)
    for parameter in fixed:
        parameter.requires_grad_(True)


def depth_warning(model: Classifier, k: int) -> str | None:
    depth = len(blocks(model))
    return f"the model has {counted(depth, 'block')}, so a larger k is the same as {depth}." if k > depth else None
