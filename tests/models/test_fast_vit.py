import subprocess
import sys

import pytest
import torch
from support import build_model

from lethe_ray.models import fast_vit


def sharpened(name="vit_tiny_patch16_224", **args):
    model = build_model(name, **{"img_size": [8, 12], "depth": 3} | args).double()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.4)
    return model


@pytest.mark.parametrize(
    ("name", "args", "short"),
    [
        ("vit_tiny_patch16_224", {}, True),
        ("vit_tiny_patch16_224", {"depth": 1, "qkv_bias": False}, True),
        ("vit_tiny_patch16_224", {"img_size": [30, 27]}, True),  # many tokens, and pixels outside every patch
        ("vit_tiny_patch16_224", {"reg_tokens": 2, "drop_path_rate": 0.5, "patch_drop_rate": 0.3}, True),
        ("vit_tiny_patch16_224", {"dynamic_img_size": True, "pre_norm": True}, True),
        ("deit_tiny_distilled_patch16_224", {}, True),
        ("deit3_small_patch16_224", {}, True),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, False),
        ("vit_tiny_patch16_224", {"qk_norm": True}, False),
        ("vit_tiny_patch16_224", {"attn_drop_rate": 0.2}, False),
    ],
)
def test_logits_features_and_gradients_are_those_of_timms_own_pass(name, args, short):
    model = sharpened(name, **args).train()
    images, network = torch.rand(5, *model.input_shape, dtype=torch.double), model.network
    inputs = (images - model.mean) / model.std
    assert fast_vit.applies(network) == short

    def outcome(run):
        torch.manual_seed(0)
        values = run()
        return values, torch.autograd.grad(values.sin().sum(), list(model.parameters()), materialize_grads=True)

    torch.testing.assert_close(outcome(lambda: model(images)), outcome(lambda: network(inputs)))
    torch.testing.assert_close(
        outcome(lambda: model.features(images)),
        outcome(lambda: network.forward_head(network.forward_features(inputs), pre_logits=True)),
    )


def test_a_hook_or_a_layer_that_a_method_puts_in_sees_every_token():
    model, shapes = sharpened(), []
    images, attention = torch.rand(5, 1, 8, 12, dtype=torch.double), model.network.blocks[-1].attn
    before = model(images)
    with attention.qkv.register_forward_hook(lambda layer, given, made: shapes.append(made.shape)):
        model(images)
    assert shapes == [(5, 7, 48)]
    attention.qkv = torch.nn.Sequential(attention.qkv, torch.nn.Tanh())
    assert not torch.allclose(model(images), before)


class Mixing(torch.nn.Module):
    def forward(self, tokens):
        return tokens.roll(1, dims=1)


@pytest.mark.parametrize(
    "change",
    [
        lambda network: setattr(network.blocks[-1].mlp, "act", Mixing()),
        lambda network: setattr(network, "norm", Mixing()),
        lambda network: setattr(network, "forward_features", lambda images, **_: network.patch_embed(images)),
    ],
)
def test_a_change_that_mixes_tokens_is_followed(change):
    model, images = sharpened(), torch.rand(5, 1, 8, 12, dtype=torch.double)
    change(model.network)
    torch.testing.assert_close(model(images), model.network((images - model.mean) / model.std))


def test_a_global_hook_sees_every_layer():
    model, seen = sharpened(), []
    with torch.nn.modules.module.register_module_forward_hook(lambda layer, given, made: seen.append(layer)):
        model(torch.rand(5, 1, 8, 12, dtype=torch.double))
    assert {layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)} <= set(seen)


@pytest.mark.parametrize(("side", "fused"), [(40, False), (64, True)])
def test_bf16_on_a_cpu_avoids_the_fused_attention_up_to_a_limit_and_takes_the_same_step(side, fused):
    model, images = build_model(img_size=side, depth=2).train(), torch.rand(4, 1, side, side)

    def gradient():
        parts = torch.autograd.grad(model(images).sin().sum(), list(model.parameters()))
        return torch.cat([part.flatten() for part in parts])

    expected, model.training_dtype = gradient(), torch.bfloat16
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = gradient()
    assert any("scaled_dot_product" in event.key for event in profile.key_averages()) == fused
    assert 0 < (found - expected).norm() < 0.03 * expected.norm()


def test_another_network_does_not_import_timm_within_a_trials_time():
    code = "import sys, torch; from lethe_ray.models import fast_vit; print(fast_vit.applies(torch.nn.Flatten()))"
    line = [sys.executable, "-c", f"{code}; print('timm' in sys.modules)"]
    assert subprocess.run(line, capture_output=True, text=True, check=True).stdout.split() == ["False", "False"]
