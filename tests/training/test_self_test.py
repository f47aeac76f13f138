"""The self-test on a CPU, with stand-ins for the faults of a GPU's libraries."""

import pytest
import torch
from support import build_model, continual_sweep, scenario_of, weights_of

from lethe_ray.errors import SelfTestError
from lethe_ray.training.self_test import self_test
from lethe_ray.training.speed import SpeedSettings

CPU = torch.device("cpu")
CUDNN = "cuDNN error: CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED"


class Failing(torch.overrides.TorchFunctionMode):
    """Stands in for a library that is broken under one operation."""

    def __init__(self, when, message):
        super().__init__()
        self.when, self.message = when, message

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if self.when(func):
            raise RuntimeError(self.message)
        return func(*args, **(kwargs or {}))


def convolution(func):
    return func is torch.conv2d


def half_precision(func):
    return func is torch.nn.functional.linear and torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize(
    ("when", "message", "library_path", "step", "remedy"),
    [
        (convolution, CUDNN, "/usr/local/cuda/lib", "a full-precision pass", "(/usr/local/cuda/lib) may put other"),
        (convolution, CUDNN, "", "a full-precision pass", "nvidia-smi"),
        (convolution, "CUDA error: no kernel image is available", "", "a full-precision pass", "has no kernels for"),
        (half_precision, "not supported\n\nA page of advice", "", "a training step", "resources.precision to fp32"),
    ],
)
def test_a_failure_names_the_step_the_cause_and_the_remedy(monkeypatch, when, message, library_path, step, remedy):
    monkeypatch.setenv("LD_LIBRARY_PATH", library_path)
    model = build_model()
    with Failing(when, message), pytest.raises(SelfTestError) as refusal:
        self_test(model, model.input_shape, CPU, SpeedSettings("bf16"))
    assert f"failed its self-test at {step}" in str(refusal.value)
    assert f"({message.splitlines()[0]})" in str(refusal.value)
    assert remedy in str(refusal.value)


def test_each_model_of_a_scenario_takes_a_step():
    encoder = "scenario.encoder={name: supcon, training: {backbone: resnet10t}}"
    models = scenario_of(continual_sweep("unused", encoder)).sample_models()
    assert [shape for _, shape in models] == [(512,), (3, 8, 8)]
    for model, shape in models:
        before = weights_of(model)
        self_test(model, shape, CPU, SpeedSettings())
        assert not torch.equal(weights_of(model), before)


def test_divergence_is_left_to_the_job():
    model = build_model()
    model.network.head.bias.data.fill_(torch.nan)
    self_test(model, model.input_shape, CPU, SpeedSettings())
    assert model.network.head.weight.isnan().all()  # it went on to the training step
