"""Checkpoints as training scripts leave them, for timm's, torchvision's and a user's own networks."""

import io

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from support import TINY_VIT, build_model, run_here, tiny_sweep
from torch.nn.utils import prune

from lethe_ray import load_results
from lethe_ray.errors import BadValue
from lethe_ray.models.spec import ModelSpec

NETWORK = """
from torch import nn

def build(num_classes):
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(144, num_classes))

def with_softmax(num_classes):
    return build(num_classes).append(nn.Softmax(1))
"""


def opened(path, content, name="vit_tiny_patch16_224", args=TINY_VIT, **options):
    torch.save(content, path / "w.pt")
    return ModelSpec(name=name, args=args, checkpoint=str(path / "w.pt"), **options).trained(download=False)


def exported(found, change=0):
    tensors = safetensors.torch.load(found.factory.build().serialise())
    changed = {name: value + change * value.is_floating_point() for name, value in tensors.items()}
    return torch.load(io.BytesIO(found.pack(found.as_stored(changed))["w.pt"]), weights_only=True)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def state_of(seed=0, prefix=""):
    return {prefix + name: value for name, value in build_model(seed=seed).network.state_dict().items()}


@pytest.mark.parametrize("prefix", ["model.", "net.backbone.", "learner.module._orig_mod."])
def test_any_prefix_and_harmless_extras_come_back_and_the_optimizer_does_not(tmp_path, prefix):
    state = state_of(prefix=prefix) | {"criterion.weight": torch.ones(3)}
    rest = {"optimizer_states": [{"exp_avg": torch.ones(2)}], "best": np.float64(0.9)}
    found = opened(tmp_path, {"state_dict": state, "epoch": 3} | rest)
    assert_same(found.factory.build().network.state_dict(), state_of())
    assert_same(exported(found), {"state_dict": state, "epoch": 3})


def test_a_second_head_is_refused_until_it_is_ignored(tmp_path):
    state = state_of(prefix="net.") | {"projector.weight": torch.ones(2, 16)}
    with pytest.raises(BadValue, match=r"a spare 'projector\.weight'.*scenario\.model\.ignore"):
        opened(tmp_path, state)
    assert_same(exported(opened(tmp_path, state, ignore="projector")), state)


@pytest.mark.parametrize(("weights", "seed"), [(None, 1), ("plain", 0), ("averaged", 1), ("state_dict", 0)])
def test_no_set_of_old_weights_survives_in_an_export(tmp_path, weights, seed):
    found = opened(tmp_path, {"state_dict": state_of(0), "state_dict_ema": state_of(1, "module.")}, weights=weights)
    assert_same(exported(found), {"state_dict": state_of(seed), "state_dict_ema": state_of(seed, "module.")})


def test_pruned_weights_stay_zero_and_keep_their_masks(tmp_path):
    model, images = build_model().eval(), torch.rand(2, 1, 8, 8)
    prune.l1_unstructured(model.network.head, "weight", 0.5)
    found, mask = opened(tmp_path, model.network.state_dict()), model.network.head.weight_mask
    torch.testing.assert_close((ours := found.build().eval())(images), model(images))
    ours(images).sum().backward()
    assert_same(ours.network.head.weight.grad != 0, mask != 0)
    back = exported(found, change=1)
    assert_same((back["head.weight_mask"], back["head.weight_orig"]), (mask, (model.network.head.weight + 1) * mask))
    model.network.load_state_dict(back)


def test_an_older_timm_layout_is_converted_and_written_back(tmp_path):
    name = "swin_tiny_patch4_window7_224"
    args = {"img_size": 16, "patch_size": 2, "window_size": 4, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1]}
    state = timm.create_model(name, num_classes=3, **args).state_dict()
    old = {key.replace("layers.1.down", "layers.0.down").replace("head.fc", "head"): one for key, one in state.items()}
    found = opened(tmp_path, old, name, args)
    assert_same(found.factory.build().network.state_dict(), state)
    assert_same(exported(found), old)


def test_a_torchvision_model_gives_its_own_logits(tmp_path):
    network, inputs = torchvision.models.shufflenet_v2_x0_5(num_classes=4).eval(), torch.rand(2, 3, 32, 32)
    found = opened(tmp_path, network.state_dict(), "torchvision:shufflenet_v2_x0_5", {}, input_size=32, mean=0, std=1)
    model = found.factory.build().eval()
    torch.testing.assert_close(model(inputs), network(inputs))
    torch.testing.assert_close(network.fc(model.features(inputs)), network(inputs))


def test_a_cifar_resnet_is_recognised_in_the_refusal(tmp_path):
    state = timm.create_model("resnet18", num_classes=3).state_dict() | {"conv1.weight": torch.ones(64, 3, 3, 3)}
    with pytest.raises(BadValue, match=r"This is a CIFAR ResNet.*my_module:function"):
        opened(tmp_path, state, "resnet18", {})


def test_a_function_builds_the_network_and_the_checkpoint_gives_its_normalisation(tmp_path):
    (tmp_path / "nets.py").write_text(NETWORK)
    exec(NETWORK, defined := {})
    network, inputs = defined["build"](7).eval(), torch.rand(2, 1, 8, 8)
    state = network.state_dict() | {"normalize.mean": torch.tensor([0.25]), "normalize.std": torch.tensor([2.0])}
    found = opened(tmp_path, state, "nets:build", {}, code=str(tmp_path), input_size=8)
    torch.testing.assert_close(found.factory.build().eval()(inputs), network((inputs - 0.25) / 2))
    assert_same(exported(found), state)
    with pytest.raises(BadValue, match="returns probabilities"):
        opened(tmp_path, state, "nets:with_softmax", {}, code=str(tmp_path), input_size=8)


def test_a_sweep_trains_a_functions_network_and_exports_its_code(tmp_path, monkeypatch):
    (tmp_path / "nets.py").write_text(NETWORK)
    monkeypatch.chdir(tmp_path)
    run_here(tiny_sweep(tmp_path, "scenario.model={name: 'nets:build'}", "methods={cf_k: {epochs: 1}}"))
    results, best = load_results(tmp_path / "tiny"), tmp_path / "tiny/best/cf_k"
    exec((best / "nets.py").read_text(), defined := {})
    (network := defined["build"](10).eval()).load_state_dict(safetensors.torch.load_file(best / "model.safetensors"))
    right = network(results.inputs()).argmax(1).numpy() == results.split().query("part == 'held_out'").label
    assert 100 * right.mean() == pytest.approx(results.summary.set_index("method").test_acc["cf_k"])
    assert right.mean() > 0.7
