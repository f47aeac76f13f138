import math

import pytest
import torch
from support import build_model

from lethe_ray.models.attention import NoPatchAttention, PatchGrid, checked_patch_grid, logits_and_patch_scores
from lethe_ray.models.spec import ModelSpec

SHAPE = {"img_size": [8, 12], "depth": 2}


def explicit_attention(model, images):
    """softmax(Q K^T / sqrt(d)) of the last block, head by head, from the raw weights."""
    network = model.network
    tokens = network.norm_pre(network._pos_embed(network.patch_embed((images - model.mean) / model.std)))
    block = network.blocks[-1]
    tokens = block.norm1(network.blocks[:-1](tokens))
    queries, keys, _ = (tokens @ block.attn.qkv.weight.T + block.attn.qkv.bias).chunk(3, dim=2)
    heads = zip(queries.chunk(2, dim=2), keys.chunk(2, dim=2), strict=True)
    return [(query @ key.mT / math.sqrt(8)).softmax(dim=2) for query, key in heads]


def sharpened(name, **args):
    """At timm's initial weights attention is nearly uniform, and any row of it would pass."""
    model = build_model(name, **SHAPE, **args).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.4)
    return model


@pytest.mark.parametrize(
    ("name", "args", "prefix"),
    [
        ("vit_tiny_patch16_224", {}, 1),
        ("deit_tiny_patch16_224", {}, 1),
        ("deit_tiny_distilled_patch16_224", {}, 2),
        ("deit3_small_patch16_224", {}, 1),
        ("vit_tiny_patch16_224", {"reg_tokens": 3}, 4),
    ],
)
@torch.no_grad()
def test_scores_are_the_class_tokens_row_of_an_explicit_attention_matrix(name, args, prefix):
    model, images = sharpened(name, **args), torch.rand(5, 1, 8, 12)
    first, second = explicit_attention(model, images)
    logits, scores = logits_and_patch_scores(model, images)
    assert scores.shape == (5, 6)
    assert scores.std(dim=1).mean() > 0.003
    torch.testing.assert_close(scores, (first[:, 0, prefix:] + second[:, 0, prefix:]) / 2)
    torch.testing.assert_close(logits, model(images))


@torch.no_grad()
def test_without_a_class_token_a_patch_scores_the_attention_it_receives():
    model, images = sharpened("vit_tiny_patch16_224", class_token=False, global_pool="avg"), torch.rand(5, 1, 8, 12)
    first, second = explicit_attention(model, images)
    torch.testing.assert_close(logits_and_patch_scores(model, images)[1], (first + second).mean(dim=1) / 2)


def test_scoring_leaves_the_model_as_it_was():
    model = build_model()
    layer = model.network.blocks[-1].attn
    logits_and_patch_scores(model, torch.rand(1, 1, 8, 8))
    assert layer.fused_attn
    assert not layer.attn_drop._forward_pre_hooks


@pytest.mark.parametrize(
    ("name", "args", "grid"),
    [
        ("deit_tiny_patch16_224", {}, PatchGrid(14, 14, (16, 16))),
        ("vit_base_patch32_384", {}, PatchGrid(12, 12, (32, 32))),
        ("vit_tiny_patch16_224", {"img_size": [40, 70]}, PatchGrid(2, 4, (16, 16))),
        ("vit_tiny_r_s16_p8_224", {}, PatchGrid(7, 7, (32, 32))),
    ],
)
def test_grids(name, args, grid):
    assert checked_patch_grid(ModelSpec(name=name, args=args).skeleton()) == grid


@pytest.mark.parametrize("name", ["resnet18", "swin_tiny_patch4_window7_224", "mixer_s16_224"])
def test_other_architectures_are_refused(name):
    with pytest.raises(NoPatchAttention):
        checked_patch_grid(ModelSpec(name=name).skeleton())
