"""Masked distillation (DELETE, CVPR 2025): on forget alone, distil the Original with the forgotten classes masked.

Their probability falls to zero, and the other classes keep their proportions. The authors mask each image's own class;
when whole classes go, we mask all of them. Batch norm is frozen, since a batch of one class would spoil its statistics.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

from lethe_ray.lazy import Tensor, torch
from lethe_ray.methods.lazy import (
    Classifier,
    ImageBatch,
    ImageSet,
    OneShotContext,
    distillation,
    fit_images,
    freeze_statistics,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, DataName, OneShotMethod, log_range
from lethe_ray.options import NonNegative
from lethe_ray.training.recipe import Recipe


class MaskedDistillation(OneShotMethod, Recipe):
    suits = ("classes",)
    default_search = FINE_TUNING | {"lr": log_range(2e-5, 1e-3)}

    weight_decay: NonNegative = 0.0

    def data_needed(self) -> Sequence[DataName]:
        return ("forget",)

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        teacher, classes = copy.deepcopy(model).eval(), forget.labels.unique()

        def loss(model: Classifier, batch: ImageBatch) -> Tensor:
            masked = classes.expand(len(batch), -1) if context.whole_classes else batch.labels[:, None]
            with torch.no_grad():
                wanted = teacher(batch.images).scatter(1, masked, -torch.inf)
            freeze_statistics(model.modules())
            return distillation(wanted, model(batch.images))

        fit_images(model, forget, self, context, loss=loss, curve="distillation")
