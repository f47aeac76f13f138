"""LetheViT: "Selective Machine Unlearning for Vision Transformers via Attention-Guided Contrastive Learning".

Equations 3 to 5 and Algorithm 1. Where the paper is silent: a masked pixel is black (zero before normalisation), the
mask is made from the augmented image, and each phase has an optimizer and a schedule of its own. `cl_lr` and
`cl_optimizer` are our additions; by default both phases share one setting, as in the paper.
"""

from __future__ import annotations

import copy
from typing import Literal, Self

from pydantic import Field, model_validator

from lethe_ray.errors import BadValue, under
from lethe_ray.lazy import F, Tensor, torch
from lethe_ray.methods.lazy import Classifier, Context, ImageBatch, ImageSet, fit_images, outputs_and_patch_scores
from lethe_ray.methods.one_shot import masks
from lethe_ray.methods.one_shot.base import (
    FINE_TUNING,
    OneShotMethod,
    check_first_phase,
    first_phase_warning,
    log_range,
)
from lethe_ray.options import Count, Portion, Positive, Whole, share_of
from lethe_ray.training.recipe import OptimizerName, Recipe


class LetheViT(OneShotMethod, Recipe):
    data_parallel = True
    later_options = "cl_epochs", "epochs", "lr", "optimizer"
    default_search = FINE_TUNING | {
        "cl_optimizer": "sgd",
        "cl_lr": log_range(1e-4, 3e-2),
        "mask_ratio": {"values": [0.1, 0.25]},
        "tau": log_range(0.03, 1),
    }

    cl_epochs: Whole = 2
    """The number of `epochs` that are contrastive. The rest fine-tune."""
    cl_lr: Positive = Field(default_factory=lambda given: given.get("lr"))
    cl_optimizer: OptimizerName = Field(default_factory=lambda given: given.get("optimizer"))
    mask_ratio: Portion = 0.05
    tau: Positive = 0.07
    fill: masks.FillName = "zero"
    mask: masks.MaskName = "attention"
    hints: Count | None = None
    """The number of masked patches that a `hint` mask shows again."""
    contrast: Literal["logits", "features"] = "logits"

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        original = copy.deepcopy(model).eval()
        count = masks.masked_count(original, self.mask_ratio)
        features = self.contrast == "features"

        def output(model: Classifier, images: Tensor) -> Tensor:
            return model.features(images) if features else model.forward(images)

        @torch.no_grad()
        def targets(images: Tensor) -> Tensor:  # equations 3 and 4
            negative, scores = outputs_and_patch_scores(original, images, features=features)
            patches = masks.choose_patches(scores, count, self.mask, self.hints)
            positive = output(original, masks.hide_patches(original, images, patches, self.fill))
            return torch.stack([positive, negative], dim=1)

        def all_targets() -> Tensor:
            batches = forget.batches(self.batch_size)
            return torch.cat([targets(batch.inputs(model.input_shape).images) for batch in batches])

        cacheable = self.cl_epochs and self.mask == "attention" and self.fill == "zero" and not context.augment
        known = context.cached(all_targets, "lethevit", count, features, self.batch_size) if cacheable else None

        def loss(model: Classifier, batch: ImageBatch) -> Tensor:
            positive, negative = (targets(batch.images) if known is None else known[forget.indices_of(batch)]).unbind(1)
            return contrastive_loss(output(model, batch.images), positive, negative, self.tau)

        first = self.model_copy(update={"epochs": self.cl_epochs, "lr": self.cl_lr, "optimizer": self.cl_optimizer})
        fit_images(model, forget, first, context, loss=loss, curve="contrastive")
        fit_images(model, retain, self.model_copy(update={"epochs": self.epochs - self.cl_epochs}), context)

    def check(self, model: Classifier) -> str | None:
        grid = masks.maskable_grid(model)
        with under("mask_ratio"):
            masks.check_ratio(self.mask_ratio, grid)
        count = share_of(self.mask_ratio, grid.patches)
        if self.mask == "hint" and (shown := masks.hint_count(count, self.hints)) >= count:
            raise BadValue(
                ("hints" if self.hints else "mask_ratio",),
                f"a hint mask shows {shown} of the {count} masked patches again, which leaves none. Raise mask_ratio.",
            )
        if self.hints and self.mask != "hint":
            return f"hints has no effect where mask is {self.mask}."
        return first_phase_warning("cl_epochs", self.cl_epochs, self.epochs)

    @model_validator(mode="after")
    def _contrast_fits(self) -> Self:
        check_first_phase("cl_epochs", self.cl_epochs, self.epochs)
        return self


def contrastive_loss(anchor: Tensor, positive: Tensor, negative: Tensor, tau: float) -> Tensor:
    """Return equation 5, averaged over the batch."""
    similarities = torch.stack([F.cosine_similarity(anchor, positive), F.cosine_similarity(anchor, negative)], dim=1)
    return -F.log_softmax(similarities / tau, dim=1)[:, 0].mean()
