"""How much a vision transformer's last block attends to each patch (LetheViT, equation 3)."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lethe_ray.data.arrays import Size
from lethe_ray.errors import NoPatchAttention
from lethe_ray.models.classifier import Classifier
from lethe_ray.models.from_transformers import WITH_PATCHES, TransformersClassifier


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
        """Spread (batch, patches) values over (batch, 1, height, width). Pixels outside every patch get zero."""
        cells = values.view(-1, 1, self.rows, self.columns)
        pixels = cells.repeat_interleave(self.patch[0], dim=2).repeat_interleave(self.patch[1], dim=3)
        return F.pad(pixels, (0, size[1] - pixels.shape[3], 0, size[0] - pixels.shape[2]))


def patch_grid(model: Classifier) -> PatchGrid:
    """Return the model's grid of patches. A Swin's patches are the cells of its last stage."""
    network: Any = model.network
    if isinstance(model, TransformersClassifier):
        return _transformers_grid(network.config, *model.input_shape[1:])
    embedding: Any = getattr(network, "patch_embed", None)
    if not hasattr(embedding, "dynamic_feat_size") or not (hasattr(network, "blocks") or _is_swin(model)):
        raise NoPatchAttention("it has no stack of transformer blocks over one grid of patches")
    height, width = model.input_shape[1:]
    rows, columns = embedding.dynamic_feat_size((height, width))
    if hasattr(embedding, "backbone"):
        # A hybrid's patches are cells of a CNN's feature map, which together span the image.
        return PatchGrid(rows, columns, (math.ceil(height / rows), math.ceil(width / columns)))
    merged = 2 ** (len(network.layers) - 1) if _is_swin(model) else 1
    patch = embedding.patch_size[0] * merged, embedding.patch_size[1] * merged
    return PatchGrid(math.ceil(rows / merged), math.ceil(columns / merged), patch)


@lru_cache(maxsize=8)
def checked_patch_grid(meta_model: Classifier) -> PatchGrid:
    """Return the grid of a model on the meta device, or raise `NoPatchAttention` if its patches cannot be scored."""
    outputs_and_patch_scores(meta_model, torch.zeros(1, *meta_model.input_shape, device="meta"))
    return patch_grid(meta_model)


def outputs_and_patch_scores(model: Classifier, images: Tensor, *, features: bool = False) -> tuple[Tensor, Tensor]:
    """Return the logits or features, and the class token's attention to each patch, averaged over the heads.

    Distillation and register tokens take part in the softmax and are then dropped. The paper has no rule for a model
    whose head reads no class token, such as Swin. Ours is the attention that a patch receives, averaged over queries.
    """
    grid = patch_grid(model)
    if isinstance(model, TransformersClassifier):
        return _from_transformers(model, images, grid, features)
    network: Any = model.network
    block = network.layers[-1].blocks[-1] if _is_swin(model) else network.blocks[-1]
    with _attention_maps(block) as maps:
        outputs = model.features(images) if features else model(images)
    if _is_swin(model):
        return outputs, _swin_scores(maps[0], grid, block.window_size, block.shift_size, shift_first=True)
    tokens = getattr(network, "num_prefix_tokens", 0) + grid.patches
    if not maps or any(found.ndim != 4 or found.shape[2:] != (tokens, tokens) for found in maps):
        raise NoPatchAttention("its last block does not attend over all patches at once")
    attention = torch.cat(maps, dim=1)
    # A head that pools the patches ignores the last block's class token, so nothing has trained that token's row.
    reads_token = getattr(network, "cls_token", None) is not None and network.global_pool == "token"
    queries = attention[:, :, :1] if reads_token else attention
    return outputs, queries.mean(dim=(1, 2))[:, -grid.patches :]


@contextmanager
def _attention_maps(block: Any) -> Iterator[list[Tensor]]:
    maps: list[Tensor] = []
    with ExitStack() as stack:
        for layer in block.modules():
            if isinstance(getattr(layer, "attn_drop", None), torch.nn.Module):
                stack.enter_context(layer.attn_drop.register_forward_pre_hook(lambda _, inputs: maps.append(inputs[0])))
                if getattr(layer, "fused_attn", False):  # the fused kernel never builds the attention matrix
                    layer.fused_attn = False
                    stack.callback(setattr, layer, "fused_attn", True)
        yield maps


def _is_swin(model: Classifier) -> bool:
    return type(model.network).__name__ in ("SwinTransformer", "SwinTransformerV2")


def _transformers_grid(config: Any, height: int, width: int) -> PatchGrid:
    if config.model_type not in WITH_PATCHES:
        raise NoPatchAttention(f"its type is {config.model_type}")
    down, across = (config.patch_size,) * 2 if isinstance(config.patch_size, int) else config.patch_size
    if config.model_type != "swin":
        return PatchGrid(height // down, width // across, (down, across))
    down, across = (side * 2 ** (len(config.depths) - 1) for side in (down, across))
    return PatchGrid(math.ceil(height / down), math.ceil(width / across), (down, across))


def _from_transformers(model: Classifier, images: Tensor, grid: PatchGrid, features: bool) -> tuple[Tensor, Tensor]:
    network: Any = model.network
    block: Any = [layer for layer in network.modules() if hasattr(layer, "attention")][-1]
    maps: list[Tensor] = []
    usual, network.config._attn_implementation = network.config._attn_implementation, "eager"
    try:
        with block.attention.register_forward_hook(lambda layer, inputs, output: maps.append(output[1])):
            outputs = model.features(images) if features else model(images)
    finally:
        network.config._attn_implementation = usual
    if network.config.model_type != "swin":
        return outputs, maps[0][:, :, 0].mean(dim=1)[:, -grid.patches :]
    window, shift = (int(block.window_size),) * 2, (int(block.shift_size),) * 2
    return outputs, _swin_scores(maps[0], grid, window, shift, shift_first=False)


def _swin_scores(attention: Tensor, grid: PatchGrid, window: Size, shift: Size, *, shift_first: bool) -> Tensor:
    """Return the attention that each patch receives, by shifting, padding and windowing indices as the block does."""
    height, width = window
    roll = partial(torch.roll, shifts=(-shift[0], -shift[1]), dims=(0, 1))
    pad = partial(F.pad, pad=(0, -grid.columns % width, 0, -grid.rows % height), value=grid.patches)
    cells = torch.arange(grid.patches).view(grid.rows, grid.columns)
    cells = pad(roll(cells)) if shift_first else roll(pad(cells))
    cells = cells.unfold(0, height, height).unfold(1, width, width).reshape(-1, height * width)
    cells = cells.to(attention.device, non_blocking=True)
    by_window = attention.mean(dim=1).view(-1, *cells.shape, height * width)
    received = (by_window * (cells < grid.patches)[:, :, None]).sum(dim=2)  # ignores the padding's queries
    return received.flatten(1)[:, cells.flatten().argsort()[: grid.patches]] / grid.patches
