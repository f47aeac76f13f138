"""Chooses the patches of an image to hide, and fills them in (LetheViT, section 4.1 and Tables 3 and 5)."""

from __future__ import annotations

from typing import Literal

from lethe_ray.errors import BadValue, NoPatchAttention
from lethe_ray.lazy import Tensor, torch
from lethe_ray.methods.lazy import Classifier, PatchGrid, checked_patch_grid, patch_grid
from lethe_ray.options import share_of

MaskName = Literal["attention", "hint", "random"]
FillName = Literal["zero", "gaussian"]
_HINT_SHARE = 0.1


def masked_count(model: Classifier, ratio: float) -> int:
    return share_of(ratio, patch_grid(model).patches)


def choose_patches(scores: Tensor, count: int, mask: MaskName = "attention", hints: int | None = None) -> Tensor:
    """Return the indices of the patches to hide in each image.

    `hint` is AttMask-Hint: of the top `count`, a few stay visible, drawn from those in the top tenth of all patches.
    """
    top = (torch.rand_like(scores) if mask == "random" else scores).topk(count, dim=1).indices
    if mask != "hint":
        return top
    shown = hint_count(count, hints)
    pool = min(count, max(shown, share_of(_HINT_SHARE, scores.shape[1])))
    hidden = torch.rand_like(scores[:, :pool]).argsort(dim=1)[:, shown:]
    return torch.cat([top.gather(1, hidden), top[:, pool:]], dim=1)


def hint_count(count: int, hints: int | None) -> int:
    """Return how many masked patches are shown: a tenth, as in AttMask, but at least one, since 5% masks few."""
    return hints or max(1, share_of(_HINT_SHARE, count))


def hide_patches(model: Classifier, images: Tensor, patches: Tensor, fill: FillName = "zero") -> Tensor:
    """Fill the patches with black, or with Gaussian noise of the model's input mean and std, clamped to [0, 1]."""
    grid = patch_grid(model)
    chosen = images.new_zeros(len(images), grid.patches).scatter(1, patches, 1.0)
    hidden = grid.to_pixels(chosen, (images.shape[2], images.shape[3])).bool()
    if fill == "zero":
        return images.masked_fill(hidden, 0.0)
    noise = model.mean + model.std * torch.randn(images.shape, device=images.device)
    return torch.where(hidden, noise.clamp(0, 1), images)


def maskable_grid(meta_model: Classifier) -> PatchGrid:
    try:
        return checked_patch_grid(meta_model)
    except NoPatchAttention as error:
        raise BadValue(
            (), f"the patches of {meta_model.architecture} cannot be scored: {error}. Use a ViT, DeiT or Swin."
        ) from None


def check_ratio(ratio: float, grid: PatchGrid) -> None:
    if share_of(ratio, grid.patches) == 0:
        least = -(-10_000 // grid.patches) / 10_000
        raise BadValue((), f"{ratio} of the model's {grid.patches} patches selects no patch. Use {least} or more.")
