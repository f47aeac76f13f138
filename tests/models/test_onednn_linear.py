"""The path for AMD's Zen 5, taken here on any processor."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import build_model
from torch.profiler import profile
from torch.utils.checkpoint import checkpoint

from lethe_ray.models import onednn_linear

VIT = {"img_size": 16, "patch_size": 4, "embed_dim": 64}


def outcome(model, images, monkeypatch, *, convolutions):
    """The logits and gradients, and how many convolutions made them."""
    monkeypatch.setattr(onednn_linear, "onednn_is_quicker", lambda: convolutions)
    with profile() as seen:
        logits = model(images)
    gradients = torch.autograd.grad(logits.sin().sum(), list(model.parameters()), materialize_grads=True)
    return (logits, gradients), sum(event.name == "aten::conv2d" for event in seen.events())


@pytest.mark.parametrize(
    ("name", "args", "count", "more"),
    [
        ("vit_tiny_patch16_224", VIT | {"depth": 3}, 128, 8),  # four in each whole block
        ("vit_tiny_patch16_224", VIT | {"depth": 2, "global_pool": "avg", "qkv_bias": False}, 128, 8),
        ("vit_tiny_patch16_224", VIT | {"depth": 3}, 15, 0),
    ],
)
def test_logits_and_gradients_are_those_of_linear_layers(monkeypatch, name, args, count, more):
    model = build_model(name, **args).train()
    images = torch.rand(count, *model.input_shape)
    plain, usual = outcome(model, images, monkeypatch, convolutions=False)
    quick, made = outcome(model, images, monkeypatch, convolutions=True)
    assert made - usual == more
    torch.testing.assert_close(quick, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(16, 9, 5), (16, 3, 4, 5), (2, 1, 5)])
def test_a_convolution_gives_a_linear_layers_values_and_layout(shape):
    weight, bias = torch.randn(7, 5), torch.randn(7)
    for tokens in (torch.randn(shape), torch.randn(shape).mT.contiguous().mT):
        made = onednn_linear.as_convolution(tokens, weight, bias)
        torch.testing.assert_close(made, F.linear(tokens, weight, bias))
        assert made.is_contiguous()


def checkpoint_every_block(network):
    network.set_grad_checkpointing()


def checkpoint_one_layer(network):
    layer = network.blocks[0].mlp
    layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)


@pytest.mark.parametrize("change", [checkpoint_every_block, checkpoint_one_layer])
def test_a_method_can_checkpoint_layers(monkeypatch, change):
    model = build_model("vit_tiny_patch16_224", **VIT).train()
    images = torch.rand(128, *model.input_shape)
    plain, _ = outcome(model, images, monkeypatch, convolutions=False)
    change(model.network)
    torch.testing.assert_close(outcome(model, images, monkeypatch, convolutions=True)[0], plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("vendor", "family", "taken"),
    [
        ("AuthenticAMD", "26", True),
        ("AuthenticAMD", "25", False),
        ("AuthenticAMD", "unknown", False),
        ("GenuineIntel", "26", False),
    ],
)
def test_only_processors_that_gain_take_the_path(vendor, family, taken):
    cpuinfo = f"processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: 27\n"
    assert onednn_linear.is_zen_5_or_later(cpuinfo) is taken
