"""Bad Teacher (Chundawat et al., 2023): distil an untrained model on forget, and the Original on a share of retain.

The defaults are those of the port in SSD's repository. That code also averages the divergence over the classes, which
only rescales the loss, and so makes almost no difference to Adam.
"""

from __future__ import annotations

import copy

from lethe_ray.lazy import Tensor, torch
from lethe_ray.methods.lazy import (
    Classifier,
    ImageBatch,
    ImageSet,
    OneShotContext,
    distillation,
    fit_images,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, OneShotMethod, log_range
from lethe_ray.options import Count, NonNegative, Portion, Positive, share_of
from lethe_ray.training.recipe import OptimizerName, Recipe


class BadTeacher(OneShotMethod, Recipe):
    data_parallel = True
    default_search = FINE_TUNING | {
        "lr": log_range(3e-4, 1e-2),
        "epochs": 10,
        "temperature": {"min": 1, "max": 4},
        "retain_ratio": {"values": [0.3, 1]},
    }

    optimizer: OptimizerName = "adam"
    lr: Positive = 1e-4
    weight_decay: NonNegative = 0.0
    epochs: Count = 1
    batch_size: Count = 256
    temperature: Positive = 1.0
    retain_ratio: Portion = 0.3

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        good, bad = copy.deepcopy(model).eval(), context.random_model()

        def loss(model: Classifier, batch: ImageBatch) -> Tensor:
            with torch.no_grad():
                wanted = torch.where(forget.holds(batch)[:, None], bad(batch.images), good(batch.images))
            return distillation(wanted, model(batch.images), self.temperature) / self.temperature**2

        kept = retain.sample(max(1, share_of(self.retain_ratio, len(retain))))
        fit_images(model, forget + kept, self, context, loss=loss, curve="distillation")
