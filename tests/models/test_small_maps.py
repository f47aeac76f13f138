"""The path for processors with AVX2, taken here on any."""

import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.profiler import profile

from lethe_ray.models import small_maps
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.models.plain import PlainClassifier

FACTORY = ModelFactory("resnet10t", {}, 3, (3, 32, 32), (0.5,) * 3, (0.25,) * 3)


@pytest.fixture(autouse=True)
def with_avx2(monkeypatch):
    monkeypatch.setattr(small_maps, "products_are_quicker", lambda: True)


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def converted(model, images):
    """How many of the model's convolutions run as something else."""
    with profile() as seen:
        model(images)
    layers = sum(isinstance(layer, nn.Conv2d) for layer in model.modules())
    return layers - sum(event.name == "aten::conv2d" for event in seen.events())


@given(
    size=pairs(1, 3) | st.just((1, 1)),
    kernel=pairs(1, 4) | st.just((1, 1)),
    stride=pairs(1, 4),
    padding=pairs(0, 2) | st.just((0, 0)),
    biased=st.booleans(),
)
def test_a_product_gives_a_convolutions_values_and_gradients(size, kernel, stride, padding, biased):
    assume(all(side + 2 * pad >= width for side, pad, width in zip(size, padding, kernel, strict=True)))
    torch.manual_seed(0)
    shapes = [(2, 3, *size), (4, 3, *kernel), (4,)][: 2 + biased]
    tensors = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]

    def outcome(convolve):
        made = convolve(*tensors[:2], tensors[2] if biased else None, stride, padding)
        return made, torch.autograd.grad(made.sin().sum(), tensors)

    torch.testing.assert_close(outcome(small_maps.as_product), outcome(F.conv2d))


@pytest.mark.parametrize("kind", [Classifier, PlainClassifier])
@pytest.mark.parametrize(("size", "in_training", "in_evaluation"), [(32, 6, 3), (64, 3, 0), (96, 0, 0)])
def test_a_resnet_has_the_logits_gradients_and_statistics_of_its_own_pass(kind, size, in_training, in_evaluation):
    def outcome(fast):
        torch.manual_seed(0)
        model = kind(timm.create_model("resnet10t", num_classes=3, zero_init_last=False), FACTORY).double().train()
        images = torch.rand(5, 3, size, size, dtype=torch.double)
        logits = model(images) if fast else model.network((images - model.mean) / model.std)
        logits.sin().sum().backward()
        return logits, [one.grad.view(-1) for one in model.parameters()], model.state_dict()

    torch.testing.assert_close(outcome(True), outcome(False))
    model, images = kind(timm.create_model("resnet10t"), FACTORY), torch.rand(2, 3, size, size)
    assert converted(model, images) == in_training
    with torch.no_grad():
        assert converted(model, images) == in_evaluation


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"padding": 1}, 1),
        ({"padding": 1, "padding_mode": "circular"}, 1),
        ({"padding": "same"}, 0),
        ({"padding": 2, "dilation": 2}, 0),
        ({"padding": 1, "groups": 2}, 0),
    ],
)
def test_other_kinds_of_convolution_keep_their_values(options, count):
    network = nn.Sequential(nn.Conv2d(3, 256, 1), nn.BatchNorm2d(256), nn.Conv2d(256, 128, 3, **options), nn.Flatten())
    model, images = PlainClassifier(network, FACTORY).double(), torch.rand(3, 3, 2, 2, dtype=torch.double)
    torch.testing.assert_close(model(images), network((images - model.mean) / model.std))
    assert converted(model, images) == count


def test_checkpointed_blocks_give_the_same_gradients():
    model, images = FACTORY.build().double().eval(), torch.rand(2, 3, 32, 32, dtype=torch.double)
    plain = torch.autograd.grad(model(images).sin().sum(), list(model.parameters()))
    model.network.set_grad_checkpointing()
    torch.testing.assert_close(torch.autograd.grad(model(images).sin().sum(), list(model.parameters())), plain)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
def test_a_trace_takes_images_of_another_size():
    model, larger = FACTORY.build().eval(), torch.rand(3, 3, 64, 64)
    traced = torch.jit.trace(model, torch.rand(2, 3, 32, 32), check_trace=False)
    torch.testing.assert_close(traced(larger), model(larger), rtol=1e-4, atol=1e-4)
