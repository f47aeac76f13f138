"""A faster forward pass for a plain timm ViT. It differs from timm's only by rounding.

Patches are embedded by a matrix product, and the last block is computed for the head's tokens alone.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lethe_ray.models.fast_paths import is_stock

BlockRunner = Callable[[nn.Module, Tensor], Tensor]
_FEW_TOKENS = 32
"""Up to this many tokens, two matrix products beat the CPU's fused attention."""
_FEW_TOKENS_IN_BF16 = 256
"""The limit is higher in bf16, where the fused attention's backward pass is slow."""


def applies(network: Any) -> bool:
    """Return whether the fast pass suits the network now. A method may add hooks or swap layers at any time."""
    if not type(network).__module__.startswith("timm."):
        return False  # importing timm would add seconds to the first trial's time
    from timm.layers.attention import Attention
    from timm.layers.patch_embed import PatchEmbed
    from timm.models.deit import VisionTransformerDistilled
    from timm.models.vision_transformer import Block, VisionTransformer

    if type(network) not in (VisionTransformer, VisionTransformerDistilled) or network.grad_checkpointing:
        return False
    embedding = network.patch_embed
    return (
        network.global_pool == "token"
        and network.attn_pool is None
        and type(embedding) is PatchEmbed
        and type(embedding.proj) is nn.Conv2d
        and embedding.proj.stride == embedding.proj.kernel_size
        and not embedding.dynamic_img_pad
        and len(network.blocks) > 0
        and all(type(one) is Block and type(one.attn) is Attention and _is_plain(one.attn) for one in network.blocks)
        and all(type(layer) in _known_layers() for layer in (*network.blocks[-1].modules(), network.norm))
        and is_stock(network)
    )


def head_tokens(network: Any, images: Tensor, block_runner: BlockRunner | None = None) -> Tensor:
    """Return the first rows of `forward_features`: the class token, and a DeiT's distillation token."""
    tokens = network.norm_pre(network.patch_drop(network._pos_embed(_embed(network.patch_embed, images))))
    *blocks, last = network.blocks
    for block in blocks:
        tokens = (block_runner or run_block)(block, tokens)
    count = 2 if hasattr(network, "dist_token") else 1
    tokens = _finish_block(last, tokens[:, :count], _attend_from_first(last.attn, last.norm1(tokens), count))
    return cast(Tensor, network.norm(tokens))


def run_block(block: Any, tokens: Tensor) -> Tensor:
    few = _FEW_TOKENS_IN_BF16 if torch.is_autocast_enabled("cpu") else _FEW_TOKENS
    explicit = tokens.shape[1] <= few and tokens.device.type == "cpu"
    return cast(
        Tensor, _finish_block(block, tokens, _attend(block.attn, block.norm1(tokens))) if explicit else block(tokens)
    )


def _is_plain(attention: Any) -> bool:
    norms = attention.q_norm, attention.k_norm, attention.norm
    return type(attention.qkv) is nn.Linear and attention.gate is None and all(type(n) is nn.Identity for n in norms)


@cache
def _known_layers() -> set[type]:
    """Return the layers allowed in the last block. Of these, only the attention mixes tokens."""
    from timm.layers import activations, attention, drop, layer_scale, mlp, norm
    from timm.models.vision_transformer import Block

    plain = nn.Identity, nn.Linear, nn.Dropout, nn.LayerNorm, nn.GELU, nn.SiLU, nn.ReLU
    timms = drop.DropPath, layer_scale.LayerScale, norm.LayerNorm, norm.RmsNorm, mlp.Mlp, mlp.GluMlp, mlp.SwiGLU
    return {Block, attention.Attention, *plain, *timms, activations.GELU, activations.GELUTanh, activations.QuickGELU}


def _embed(embedding: Any, images: Tensor) -> Tensor:
    height, width = embedding.proj.kernel_size
    patches = images.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 1, 4, 5).flatten(3)
    tokens = F.linear(patches, embedding.proj.weight.flatten(1), embedding.proj.bias)
    return cast(Tensor, embedding.norm(tokens.flatten(1, 2) if embedding.flatten else tokens))


def _finish_block(block: Any, tokens: Tensor, attended: Tensor) -> Tensor:
    tokens = tokens + block.drop_path1(block.ls1(block.attn.proj(attended)))
    return cast(Tensor, tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens)))))


def _attend(layer: Any, tokens: Tensor) -> Tensor:
    parts = layer.qkv(tokens).unflatten(2, (3, layer.num_heads, -1)).unbind(2)
    queries, keys, values = (part.transpose(1, 2) for part in parts)
    weights = ((queries * layer.scale) @ keys.mT).softmax(dim=-1)
    return cast(Tensor, (weights @ values).transpose(1, 2).flatten(2))


def _attend_from_first(layer: Any, tokens: Tensor, count: int) -> Tensor:
    """Attend from the first `count` tokens, without computing any key or value.

    This works because q.(Kx) is (qK).x, and a weighted mean of values is the value of the weighted mean of tokens.
    A key's bias adds the same to every score of a query, which the softmax removes.
    """
    heads = layer.num_heads
    to_query, to_key, to_value = layer.qkv.weight.chunk(3)
    query_bias, _, value_bias = (None, None, 0) if layer.qkv.bias is None else layer.qkv.bias.chunk(3)
    queries = (F.linear(tokens[:, :count], to_query, query_bias) * layer.scale).unflatten(2, (heads, -1))
    probes = torch.einsum("bqhd,hdc->bqhc", queries, to_key.unflatten(0, (heads, -1))).flatten(1, 2)
    means = ((probes @ tokens.mT).softmax(dim=-1) @ tokens).unflatten(1, (count, heads))
    return torch.einsum("bqhc,hdc->bqhd", means, to_value.unflatten(0, (heads, -1))).flatten(2) + value_bias
