"""LetheViT: "Selective Machine Unlearning for Vision Transformers via Attention-Guided Contrastive Learning".

Equations 3 to 5 and Algorithm 1. Where the paper is silent: a masked pixel is black (zero before normalisation), the
mask is made from the augmented image, and each phase has an optimizer and a schedule of its own. `cl_lr` and
`cl_optimizer` are our additions; left alone, both phases share one setting, as in the paper.
"""

import copy
import math
from fractions import Fraction
from typing import Annotated, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor

from lethe_ray.data.images import Batch, ImageSet
from lethe_ray.errors import BadValue
from lethe_ray.models.attention import (
    NoPatchAttention,
    PatchGrid,
    checked_patch_grid,
    logits_and_patch_scores,
    patch_grid,
)
from lethe_ray.models.classifier import Classifier
from lethe_ray.one_shot.methods.base import Method
from lethe_ray.options import Integer, Number, Positive
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit_images
from lethe_ray.training.recipe import OptimizerName, Recipe


class LetheViT(Method, Recipe):
    cl_epochs: Annotated[Integer, Field(ge=0)] = 2
    """How many of `epochs` are contrastive. The rest fine-tune."""
    cl_lr: Positive = Field(default_factory=lambda given: given.get("lr"))
    cl_optimizer: OptimizerName = Field(default_factory=lambda given: given.get("optimizer"))
    mask_ratio: Annotated[Number, Field(gt=0, le=1)] = 0.05
    tau: Positive = 0.07

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        original = copy.deepcopy(model).eval()
        grid = patch_grid(original)

        def loss(model: Classifier, batch: Batch) -> Tensor:
            with torch.no_grad():  # equations 3 and 4
                negative, scores = logits_and_patch_scores(original, batch.images)
                positive = original(mask_top_patches(batch.images, scores, grid, self.masked_patches(grid)))
            return contrastive_loss(model(batch.images), positive, negative, self.tau)

        contrast = self.model_copy(update={"epochs": self.cl_epochs, "lr": self.cl_lr, "optimizer": self.cl_optimizer})
        fit_images(model, forget, contrast, context, loss=loss, curve="contrastive")
        fit_images(model, retain, self.model_copy(update={"epochs": self.epochs - self.cl_epochs}), context)

    def masked_patches(self, grid: PatchGrid) -> int:
        """k = floor(rho N), in exact arithmetic: as floats, 0.29 * 100 falls short of 29."""
        return math.floor(Fraction(str(self.mask_ratio)) * grid.patches)

    def check(self, model: Classifier) -> str | None:
        try:
            grid = checked_patch_grid(model)
        except NoPatchAttention as error:
            name = type(model.network).__name__
            raise BadValue((), f"LetheViT cannot score the patches of a {name}: {error}. Use a ViT or DeiT.") from None
        if self.masked_patches(grid) == 0:
            least = math.ceil(10_000 / grid.patches) / 10_000
            raise BadValue(
                ("mask_ratio",),
                f"{self.mask_ratio} of the model's {grid.patches} patches selects no patch. Use {least} or more.",
            )
        if self.cl_epochs == self.epochs:
            return "with cl_epochs equal to epochs nothing fine-tunes, and accuracy stays near chance."
        return "with cl_epochs = 0 it is plain FT." if self.cl_epochs == 0 else None

    @model_validator(mode="after")
    def _contrast_fits(self) -> Self:
        if self.cl_epochs > self.epochs:
            raise BadValue(
                ("cl_epochs",),
                f"{self.cl_epochs} contrastive epochs do not fit in epochs = {self.epochs}, which counts both phases. "
                "Lower cl_epochs or raise epochs.",
            )
        return self


def mask_top_patches(images: Tensor, scores: Tensor, grid: PatchGrid, count: int) -> Tensor:
    """Sets the pixels of each image's `count` highest-scoring patches to zero."""
    chosen = torch.zeros_like(scores).scatter(1, scores.topk(count, dim=1).indices, 1.0)
    return images.masked_fill(grid.to_pixels(chosen, (images.shape[2], images.shape[3])).bool(), 0.0)


def contrastive_loss(anchor: Tensor, positive: Tensor, negative: Tensor, tau: float) -> Tensor:
    """Equation 5, averaged over the batch."""
    similarities = torch.stack([F.cosine_similarity(anchor, positive), F.cosine_similarity(anchor, negative)], dim=1)
    return -F.log_softmax(similarities / tau, dim=1)[:, 0].mean()
