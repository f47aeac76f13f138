import pytest
import torch
from linear import START, model_of
from support import build_model, random_images
from torch import nn

from lethe_ray.data.images import ImageSet
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.training import leave_out
from lethe_ray.training.leave_out import KernelRidge, ease_levels, levels


def test_left_out_logits_are_those_of_a_fit_without_the_row():
    features, labels = torch.randn(12, 5, generator=torch.Generator().manual_seed(0)), torch.arange(12) % 3
    rows = nn.functional.normalize(features - features.mean(dim=0)).double()
    kernel, wanted = (2 * (rows @ rows.T - 1)).exp() + 1, 10 * torch.eye(3).double()[labels]
    ridge = KernelRidge(features, labels, 3)
    for row in range(12):
        rest = torch.arange(12) != row
        expected = kernel[row, rest] @ torch.linalg.solve(kernel[rest][:, rest] + 0.1 * torch.eye(11), wanted[rest])
        torch.testing.assert_close(ridge.left_out[row], expected.float(), atol=1e-3, rtol=0)
    fitted = kernel @ torch.linalg.solve(kernel + 0.1 * torch.eye(12), wanted)
    torch.testing.assert_close(ridge.logits(features), fitted.float(), atol=1e-3, rtol=0)


def test_levels_count_ties_half_and_never_reach_an_end():
    found = levels(torch.tensor([1.0, 2, 2, 3, -5, 9]), among=torch.arange(4))
    assert found.tolist() == pytest.approx([0.2, 0.5, 0.5, 0.8, 0.1, 0.9])


class Tokens(nn.Module):
    """A block that returns a tuple, with the batch on the first axis or on the second."""

    def __init__(self, axis):
        super().__init__()
        self.axis, self.first, self.second = axis, nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, images):
        return self.second(self.first(images[:, 0].movedim(0, self.axis))), None


class WithTokens(nn.Module):
    def __init__(self, axis):
        super().__init__()
        self.blocks, self.head = nn.ModuleList([Tokens(axis)]), nn.Linear(64, 3)

    def forward(self, images):
        return self.head(self.blocks[0](images)[0].movedim(self.blocks[0].axis, 0).flatten(1))


def patterned(count, side):
    """Each class lights its own pixels. Every tenth image has a wrong label."""
    plain = random_images(count, shape=(1, side, side))
    patterns = (torch.arange(side * side) % 3 == torch.arange(3)[:, None]).view(3, 1, side, side)
    wrong = torch.arange(count) % 10 == 0
    pixels = plain.pixels // 4 + 190 * patterns[plain.labels].to(torch.uint8)
    return ImageSet(pixels, (plain.labels + wrong) % 3, plain.rows), wrong


@pytest.mark.parametrize("sample", [2048, 150])
@pytest.mark.parametrize("kind", ["vit", "linear", 0, 1])
def test_mislabelled_images_are_the_hardest_on_any_network_and_from_a_sample(monkeypatch, kind, sample):
    monkeypatch.setattr(leave_out, "_SAMPLE", sample)
    torch.manual_seed(0)
    if isinstance(kind, int):
        model = Classifier(WithTokens(kind), ModelFactory("own", {}, 3, (1, 8, 8), (0.0,), (1.0,)))
    else:
        model = build_model() if kind == "vit" else model_of(0 * START)
    images, wrong = patterned(600, model.input_shape[1])
    found = ease_levels(model, images[:300], images[300:])
    assert found[wrong[:300]].mean() < 0.2
    assert float(found.mean()) == pytest.approx(0.5, abs=0.06)
    assert ease_levels(model, images[wrong], images[~wrong]).mean() < 0.2  # a hard set is not taken for a typical one


def test_narrowing_keeps_inner_products():
    features = torch.rand(4, 30_000, generator=torch.Generator().manual_seed(0))
    narrow = leave_out._narrowed(features)
    assert narrow.shape == (4, 8192)
    torch.testing.assert_close(narrow @ narrow.T, features @ features.T, rtol=0.1, atol=0)
