import math

import pytest
import torch
from support import build_model

from lethe_ray.errors import BadValue
from lethe_ray.methods.one_shot.masks import maskable_grid
from lethe_ray.models.attention import PatchGrid, checked_patch_grid, outputs_and_patch_scores, patch_grid
from lethe_ray.models.spec import ModelSpec

SIZES = ("tiny", "small", "base")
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
    logits, scores = outputs_and_patch_scores(model, images)
    assert scores.shape == (5, 6)
    assert scores.std(dim=1).mean() > 0.003
    torch.testing.assert_close(scores, (first[:, 0, prefix:] + second[:, 0, prefix:]) / 2)
    torch.testing.assert_close(logits, model(images))


@pytest.mark.parametrize("token", [False, True])
@pytest.mark.parametrize("pool", ["avg", "map"])
@torch.no_grad()
def test_where_the_head_reads_no_class_token_a_patch_scores_the_attention_it_receives(token, pool):
    model, images = sharpened("vit_tiny_patch16_224", class_token=token, global_pool=pool), torch.rand(5, 1, 8, 12)
    first, second = explicit_attention(model, images)
    torch.testing.assert_close(outputs_and_patch_scores(model, images)[1], (first + second).mean(dim=1)[:, -6:] / 2)


def test_scoring_leaves_the_model_as_it_was():
    model = build_model()
    layer = model.network.blocks[-1].attn
    outputs_and_patch_scores(model, torch.rand(1, 1, 8, 8))
    assert layer.fused_attn
    assert not layer.attn_drop._forward_pre_hooks


@pytest.mark.parametrize(
    ("name", "args", "grid"),
    [
        ("deit_tiny_patch16_224", {}, PatchGrid(14, 14, (16, 16))),
        ("vit_base_patch32_384", {}, PatchGrid(12, 12, (32, 32))),
        ("vit_tiny_patch16_224", {"img_size": [40, 70]}, PatchGrid(2, 4, (16, 16))),
        ("vit_tiny_r_s16_p8_224", {}, PatchGrid(7, 7, (32, 32))),
        ("beit_base_patch16_224", {}, PatchGrid(14, 14, (16, 16))),
        ("eva02_tiny_patch14_224", {}, PatchGrid(16, 16, (14, 14))),
    ],
)
def test_grids(name, args, grid):
    assert checked_patch_grid(ModelSpec(name=name, args=args).meta_model()) == grid


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        *(
            (f"{family}_{size}_patch16_224", PatchGrid(14, 14, (16, 16)))
            for family in ("vit", "deit")
            for size in SIZES
        ),
        *((f"swin_{size}_patch4_window7_224", PatchGrid(7, 7, (32, 32))) for size in SIZES[:2]),
    ],
)
def test_the_papers_eight_backbones(name, grid):
    assert checked_patch_grid(ModelSpec(name=name).meta_model()) == grid


@pytest.mark.parametrize("name", ["resnet18", "mixer_s16_224", "cait_xxs24_224", "pit_ti_224"])
def test_other_architectures_are_refused_by_name(name):
    with pytest.raises(BadValue, match=f"the patches of {name} cannot be scored"):
        maskable_grid(ModelSpec(name=name).meta_model())


def small_swin(name, size):
    args = {"img_size": size, "patch_size": 2, "embed_dim": 8, "depths": [1, 2], "num_heads": [1, 2], "window_size": 3}
    torch.manual_seed(0)
    model = ModelSpec(name=name, args=args | {"in_chans": 1}).factory(3, download=False).build().eval()
    for parameter in model.parameters():
        parameter.detach().normal_(std=0.4)
    return model


def flows_between_cells(model, images):
    """The last block's attention as one matrix over all cells, without any knowledge of windows.

    Its values are replaced by each cell's identity, so what comes out at a cell is how much it took from each other.
    """
    block = model.network.layers[-1].blocks[-1]
    taken = []
    hook = block.register_forward_pre_hook(lambda _, given: taken.append(given[0]))
    model(images)
    hook.remove()
    tokens = taken[0] if "V2" in type(block).__name__ else block.norm1(taken[0])
    maps = []
    block.attn.fused_attn = False
    hook = block.attn.attn_drop.register_forward_pre_hook(lambda _, given: maps.append(given[0].mean(dim=1)))
    block._attn(tokens)
    hook.remove()
    count, rows, columns, _ = tokens.shape
    block.attn.forward = lambda identities, mask=None: maps[0] @ identities
    identities = torch.eye(rows * columns).view(1, rows, columns, -1).expand(count, -1, -1, -1)
    return block._attn(identities).flatten(1, 2)


@pytest.mark.parametrize(
    ("name", "size", "cells"),
    [
        ("swin_tiny_patch4_window7_224", 12, (3, 3)),  # one window, as at 224 px
        ("swin_tiny_patch4_window7_224", 8, (2, 2)),  # smaller than a window
        ("swin_small_patch4_window7_224", 24, (6, 6)),  # shifted windows
        ("swin_tiny_patch4_window7_224", [20, 28], (5, 7)),  # shifted and padded
        ("swin_tiny_patch4_window7_224", [18, 10], (5, 3)),  # an odd grid is padded before it is merged
        ("swinv2_tiny_window8_256", [20, 28], (5, 7)),
    ],
)
@torch.no_grad()
def test_a_swin_cell_scores_the_attention_that_it_receives(name, size, cells):
    model = small_swin(name, size)
    images = torch.rand(3, *model.input_shape)
    logits, scores = outputs_and_patch_scores(model, images)
    assert patch_grid(model) == PatchGrid(*cells, (4, 4))
    assert (scores.std(dim=1) / scores.mean(dim=1)).mean() > 0.05
    torch.testing.assert_close(logits, model(images))
    torch.testing.assert_close(scores, flows_between_cells(model, images).mean(dim=1))


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "deit_tiny_distilled_patch16_224"])
@torch.no_grad()
def test_features_are_what_the_head_reads_and_come_with_the_same_scores(name):
    model, images = sharpened(name), torch.rand(5, 1, 8, 12)
    features, scores = outputs_and_patch_scores(model, images, features=True)
    tokens = model.network.forward_features((images - model.mean) / model.std)
    torch.testing.assert_close(features, tokens[:, : model.network.num_prefix_tokens].mean(dim=1))
    torch.testing.assert_close(scores, outputs_and_patch_scores(model, images)[1])
