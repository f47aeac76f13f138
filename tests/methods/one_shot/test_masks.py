import pytest
import torch
from support import build_model

from lethe_ray.methods.one_shot.masks import choose_patches, hide_patches
from lethe_ray.models.spec import ModelSpec
from lethe_ray.options import share_of


def test_the_highest_scoring_patches_of_each_image_turn_black():
    model = build_model(img_size=[5, 9], patch_size=[2, 3])
    scores = torch.tensor([[0.1, 0.5, 0.0, 0.0, 0.0, 0.4], [0.3, 0.0, 0.0, 0.6, 0.1, 0.0]])
    expected = torch.ones(2, 3, 5, 9)  # the fifth row of pixels is in no patch
    expected[0, :, 0:2, 3:6] = expected[0, :, 2:4, 6:9] = expected[1, :, 0:4, 0:3] = 0
    assert torch.equal(hide_patches(model, torch.ones(2, 3, 5, 9), choose_patches(scores, 2)), expected)


@pytest.mark.parametrize(
    ("ratio", "patches", "count"), [(0.05, 196, 9), (0.3, 196, 58), (0.29, 100, 29), (0.0625, 16, 1)]
)
def test_the_number_of_masked_patches_is_rounded_down(ratio, patches, count):
    assert share_of(ratio, patches) == count


def test_gaussian_fill_has_the_models_own_mean_and_spread_and_touches_nothing_else():
    args = {"img_size": 8, "patch_size": 4, "in_chans": 1, "embed_dim": 8, "depth": 1, "num_heads": 1}
    model = ModelSpec(name="vit_tiny_patch16_224", args=args, mean=0.4, std=0.1).factory(2, download=False).build()
    torch.manual_seed(0)
    masked = hide_patches(model, torch.ones(2000, 1, 8, 8), torch.full((2000, 1), 1), "gaussian")
    noise = masked[..., :4, 4:].clone()
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0.4, 0.1), abs=0.003)
    masked[..., :4, 4:] = 1
    assert masked.min() == 1


def hidden_share(count, mask, hints=None):
    """For each of 196 patches, from the most attended to the least, in how many images it is hidden."""
    torch.manual_seed(0)
    chosen = choose_patches(torch.arange(196.0, 0, -1).expand(4000, -1), count, mask, hints)
    hidden = torch.zeros(4000, 196).scatter(1, chosen, 1)
    return hidden.sum(dim=1).unique().tolist(), hidden.mean(dim=0).tolist()


@pytest.mark.parametrize(
    ("count", "hints", "shown", "pool"),
    [(58, None, 5, 19), (9, None, 1, 9), (58, 30, 30, 30), (20, 4, 4, 19)],  # the first is AttMask's own setting
)
def test_hints_are_drawn_evenly_from_the_most_attended_of_the_masked_patches(count, hints, shown, pool):
    counts, shares = hidden_share(count, "hint", hints)
    assert counts == [count - shown]
    assert shares[:pool] == pytest.approx([1 - shown / pool] * pool, abs=0.03)
    assert shares[pool:] == [1] * (count - pool) + [0] * (196 - count)


def test_a_random_mask_ignores_the_scores():
    counts, shares = hidden_share(49, "random")
    assert counts == [49]
    assert shares == pytest.approx([0.25] * 196, abs=0.03)
