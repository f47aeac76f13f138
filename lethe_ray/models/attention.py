"""How much a vision transformer's last block attends to each patch (LetheViT, equation 3)."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lethe_ray.models.classifier import Classifier


class NoPatchAttention(ValueError):
    """The model is not a transformer whose last block attends over one grid of patches."""


@dataclass(frozen=True)
class PatchGrid:
    rows: int
    columns: int
    patch: tuple[int, int]
    """A patch's height and width in pixels."""

    @property
    def patches(self) -> int:
        return self.rows * self.columns

    def to_pixels(self, values: Tensor, size: tuple[int, int]) -> Tensor:
        """Spreads (batch, patches) values over (batch, 1, height, width). Pixels outside every patch get zero."""
        cells = values.view(-1, 1, self.rows, self.columns)
        pixels = cells.repeat_interleave(self.patch[0], dim=2).repeat_interleave(self.patch[1], dim=3)
        return F.pad(pixels, (0, size[1] - pixels.shape[3], 0, size[0] - pixels.shape[2]))


def patch_grid(model: Classifier) -> PatchGrid:
    embedding: Any = getattr(model.network, "patch_embed", None)
    if not hasattr(embedding, "dynamic_feat_size") or not hasattr(model.network, "blocks"):
        raise NoPatchAttention("it has no stack of transformer blocks over one grid of patches")
    height, width = model.input_shape[1:]
    rows, columns = embedding.dynamic_feat_size((height, width))
    if hasattr(embedding, "backbone"):
        # A hybrid's patches are cells of a CNN's feature map, which together span the image.
        return PatchGrid(rows, columns, (math.ceil(height / rows), math.ceil(width / columns)))
    return PatchGrid(rows, columns, tuple(embedding.patch_size))


@lru_cache(maxsize=8)
def checked_patch_grid(skeleton: Classifier) -> PatchGrid:
    """The grid of a model on the meta device, after trying that its patches can be scored."""
    logits_and_patch_scores(skeleton, torch.zeros(1, *skeleton.input_shape, device="meta"))
    return patch_grid(skeleton)


def logits_and_patch_scores(model: Classifier, images: Tensor) -> tuple[Tensor, Tensor]:
    """One forward pass. The scores are the class token's attention to each patch, averaged over heads.

    Distillation and register tokens take part in the softmax and are then dropped. The paper does not cover a model
    without a class token; there a patch scores the attention that it receives, averaged over all queries.
    """
    patches = patch_grid(model).patches
    network: Any = model.network
    layers = [module for module in network.blocks[-1].modules() if hasattr(module, "attn_drop")]
    maps: list[Tensor] = []
    hooks = [layer.attn_drop.register_forward_pre_hook(lambda _, inputs: maps.append(inputs[0])) for layer in layers]
    # The fused kernel never builds the attention matrix, so this one block takes timm's explicit path.
    fused = [layer for layer in layers if getattr(layer, "fused_attn", False)]
    try:
        for layer in fused:
            layer.fused_attn = False
        logits = model(images)
    finally:
        for layer in fused:
            layer.fused_attn = True
        for hook in hooks:
            hook.remove()
    tokens = getattr(network, "num_prefix_tokens", 0) + patches
    if not maps or any(found.ndim != 4 or found.shape[2:] != (tokens, tokens) for found in maps):
        raise NoPatchAttention("its last block does not attend over all patches at once")
    attention = torch.cat(maps, dim=1)
    queries = attention[:, :, :1] if getattr(network, "cls_token", None) is not None else attention
    return logits, queries.mean(dim=(1, 2))[:, -patches:]
