"""A control that the paper lacks: LetheViT's two phases, with gradient ascent in place of the contrastive loss.

What LetheViT gains over this is due to its masks and its loss, and not to damaging the model and then repairing it.
"""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

from lethe_ray.methods.lazy import Classifier, Context, ImageSet, fit_images
from lethe_ray.methods.one_shot.base import (
    FINE_TUNING,
    OneShotMethod,
    ascent,
    check_first_phase,
    first_phase_warning,
    log_range,
)
from lethe_ray.options import Positive, Whole
from lethe_ray.training.recipe import OptimizerName, Recipe


class AscentThenFineTune(OneShotMethod, Recipe):
    data_parallel = True
    later_options = "ga_epochs", "epochs", "lr", "optimizer"
    default_search = FINE_TUNING | {"ga_optimizer": "sgd", "ga_lr": log_range(1e-4, 3e-2)}

    ga_epochs: Whole = 2
    """The number of `epochs` that do gradient ascent. The rest fine-tune."""
    ga_lr: Positive = Field(default_factory=lambda given: given.get("lr"))
    ga_optimizer: OptimizerName = Field(default_factory=lambda given: given.get("optimizer"))

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        first = self.model_copy(update={"epochs": self.ga_epochs, "lr": self.ga_lr, "optimizer": self.ga_optimizer})
        fit_images(model, forget, first, context, loss=ascent, curve="ascent")
        fit_images(model, retain, self.model_copy(update={"epochs": self.epochs - self.ga_epochs}), context)

    def check(self, model: Classifier) -> str | None:
        return first_phase_warning("ga_epochs", self.ga_epochs, self.epochs)

    @model_validator(mode="after")
    def _ascent_fits(self) -> Self:
        check_first_phase("ga_epochs", self.ga_epochs, self.epochs)
        return self
