"""The methods that change or freeze weights directly."""

import numpy as np
import pytest
import timm
import torch
from linear import BEGAN, FRESH, METHODS, PLAIN, START, Linear, close
from support import build_model, descend, random_images, weights_of

from lethe_ray.methods.one_shot.context import Extras, OneShotContext
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.models.layers import blocks
from lethe_ray.training.loop import cross_entropy


def test_ssd_dampens_only_the_weights_that_matter_more_to_forget():
    case = Linear()
    squares = np.array([case.gradient(START, slice(row, row + 1)) ** 2 for row in range(8)])
    ratio = squares[case.f].mean(axis=0) / squares.mean(axis=0)
    assert 0 < (ratio > 1.05).sum() < 15
    found = case.after("ssd", alpha=1.05, dampening=0.5, batch_size=1)
    close(found, np.where(ratio > 1.05, START * 0.5 / ratio, START))
    assert np.allclose(Linear().after("ssd", alpha=1.05, dampening=100, batch_size=1), START)  # it never amplifies


def redrawn(scores):
    return np.where(np.abs(scores[:, :4]) <= np.sort(np.abs(scores[:, :4]), axis=None)[2], FRESH[:, :4], START[:, :4])


@pytest.mark.parametrize("kind", ["shrink", "negate", "small_weights", "small_gradients", "rewind"])
def test_perturb_damages_the_weights_and_then_fine_tunes(kind):
    case = Linear(forget=4, retain=4)
    weights = {
        "shrink": 0.75 * START[:, :4],
        "negate": -START[:, :4],
        "small_weights": redrawn(START),
        "small_gradients": redrawn(case.gradient(START, case.r) - case.gradient(START, case.f)),
    }
    w = 0.75 * START + 0.25 * BEGAN if kind == "rewind" else np.c_[weights[kind], START[:, 4]]
    found = case.after("perturb", kind=kind, strength=0.25, epochs=1, lr=0.1, **PLAIN)
    close(found, w - 0.1 * case.gradient(w, case.r))


def applied(name, model, start=None, **options):
    images = random_images(12, shape=model.input_shape)
    extras = Extras(None, lambda: build_model(seed=1, depth=3), start and (lambda: start))
    method = METHODS[name].parse(PLAIN | {"epochs": 1} | options)
    method.unlearn(model, images[:4], images[4:], OneShotContext(0, extras=extras))
    return model


@pytest.mark.parametrize("kind", ["noise", "shrink", "negate", "small_weights", "small_gradients"])
def test_perturb_reaches_every_linear_layer_of_a_vit(kind):
    before = build_model(depth=3).network.state_dict()
    after = applied("perturb", build_model(depth=3), kind=kind, strength=1, lr=1e-20).network.state_dict()
    changed = {name for name, value in before.items() if not torch.allclose(value, after[name])}
    assert changed == {name for name, value in before.items() if name.endswith("weight") and value.ndim > 1}
    assert len(changed) == 14


def test_perturbs_noise_is_a_share_of_each_layers_spread():
    name = "blocks.0.attn.qkv.weight"
    before = build_model().network.get_parameter(name)
    after = applied("perturb", build_model(), kind="noise", strength=0.5, lr=1e-20).network.get_parameter(name)
    assert ((after - before).std() / before.std()).item() == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize(("name", "start", "seed"), [("cf_k", None, 0), ("eu_k", None, 1), ("eu_k", 2, 2)])
def test_the_last_blocks_take_a_step_from_their_own_weights_or_from_fresh_ones(name, start, seed):
    expected, fresh = build_model(depth=3), build_model(depth=3, seed=seed).network
    for key, parameter in expected.network.named_parameters():
        if key.startswith(("blocks.1", "blocks.2", "norm", "head")):
            parameter.data = fresh.get_parameter(key).data
        else:
            parameter.register_hook(torch.zeros_like)
    descend(expected, cross_entropy(expected, random_images(12)[4:].inputs((1, 8, 8))), 0.5)
    found = applied(name, build_model(depth=3), start and build_model(depth=3, seed=start), k=2, lr=0.5)
    torch.testing.assert_close(weights_of(found), weights_of(expected))
    assert all(parameter.requires_grad for parameter in found.parameters())


def test_a_resnets_frozen_layers_keep_their_batch_norm_statistics():
    network = timm.create_model("resnet10t", num_classes=3, in_chans=1, channels=(4, 4, 4, 4), stem_width=4)
    model = Classifier(network, ModelFactory("resnet", {}, 3, (1, 16, 16), (0.0,), (1.0,)))
    before = {name: value.clone() for name, value in network.state_dict().items()}
    assert blocks(model) == [f"network.layer{number}.0" for number in (1, 2, 3, 4)]
    after = applied("cf_k", model, k=1, lr=0.1).network.state_dict()
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {"layer4", "fc"}
