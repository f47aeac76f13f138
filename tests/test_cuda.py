"""The CUDA path against the CPU's. `make test-gpu` runs these, and they need no Ray."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from exact_models import fitted, path_of
from support import QUICK, build_model, continual_sweep, random_images, run_here, scenario_of, tiny_sweep, weights_of

from lethe_ray import load_results
from lethe_ray.data.images import Batch
from lethe_ray.data.mixture import Mixture
from lethe_ray.methods.continual.base import ContinualMethod
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.models.gmm import GridMixture
from lethe_ray.models.networks import build_network
from lethe_ray.models.spec import ModelSpec
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit, fit_images, predict
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.speed import SpeedSettings

pytestmark = pytest.mark.skipif(not os.environ.get("LETHE_RAY_TEST_GPU"), reason="needs a GPU: make test-gpu")
METHODS = built_in_methods(ContinualMethod)
CPU, GPU = torch.device("cpu"), torch.device("cuda")


def samples_on(device):
    images = torch.rand(200, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    return Batch(images.to(device), (torch.arange(200) % 3).to(device))


@pytest.mark.parametrize(("optimizer", "lr"), [("sgd", 0.01), ("adam", 1e-4), ("adamw", 1e-4)])
def test_fit_moves_the_weights_as_the_cpu_does(optimizer, lr):
    recipe = Recipe(optimizer=optimizer, lr=lr, schedule="one_cycle", epochs=2)

    def movement(device):
        context = Context(0, WorkerRuntime(device))
        model = build_network("dnn1", (1, 8, 8), 3).to(device)
        start, carried = weights_of(model), recipe.make_optimizer(model.parameters())
        for _ in range(2):
            fit(model, Mixture(samples_on(device), 32), recipe, context, optimizer=carried)
        return (weights_of(model) - start).cpu(), [value for _, value in context.curves["loss/cross_entropy"]]

    (expected, expected_losses), (found, losses) = movement(CPU), movement(GPU)
    assert (found - expected).norm() < 0.01 * expected.norm()
    assert losses == pytest.approx(expected_losses, rel=1e-3)


def test_the_mixtures_step_follows_the_cpu_as_sigma_shrinks():
    def trained(device):
        torch.manual_seed(0)
        mixture = GridMixture(64, 16, 3, 20).to(device)
        for sigma in (1.0, 0.3):
            mixture.smooth(sigma)
            for batch in samples_on(device).split(20):
                mixture.step(batch.images, batch.labels, 0.011, 0.05)
        return mixture.cpu().state_dict()

    torch.testing.assert_close(trained(GPU), trained(CPU), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", METHODS)
def test_each_method_learns_suppresses_and_goes_on_from_a_checkpoint(name):
    tasks = "scenario.tasks=[{learn: [0, 1, 2]}, {suppress: [1]}, {learn: [3, 4]}, {suppress: [4]}]"
    scenario, method, made = scenario_of(continual_sweep("unused", tasks)), METHODS[name].parse(QUICK[name]), []
    whole = scenario.run(
        method, 0, "test", {}, None, WorkerRuntime(GPU, lambda epochs, curves, make: made.append(make()))
    )
    if name not in ("ewc", "sft"):
        assert whole.metrics["retention"] > 0.85
        assert whole.metrics["suppression"] > 0.5
    resumed = scenario.run(method, 0, "test", {}, None, WorkerRuntime(GPU, checkpoint=made[len(made) // 2]))
    assert resumed.metrics | {"seconds": 0} == pytest.approx(whole.metrics | {"seconds": 0}, abs=0.05)


def test_the_contrastive_encoder_gives_features_that_can_be_learned(tmp_path):
    encoder = "scenario.encoder={name: supcon, training: {backbone: resnet10t, epochs: 30, batch_size: 32}}"
    run_here(continual_sweep(tmp_path, encoder), use_gpu=True)
    assert load_results(tmp_path / "tiny").summary.set_index("method").retention["joint"] > 0.7


def test_a_one_shot_sweep_gives_the_cpus_accuracies(tmp_path):
    fixed = ("methods.lethevit.lr=0.001", "methods.ft.lr=0.001", "scenario.training.augment=true")
    for use_gpu in (False, True):
        session, _ = run_here(tiny_sweep(tmp_path / str(use_gpu), *fixed), use_gpu=use_gpu)
    assert {record.environment["device"] for record in session.scheduler.records.values()} == {
        torch.cuda.get_device_name()
    }
    cpu, gpu = (load_results(tmp_path / side / "tiny").summary.retain_acc.tolist() for side in ("False", "True"))
    assert gpu == pytest.approx(cpu, abs=3)


@pytest.mark.parametrize(
    "speed",
    [
        SpeedSettings("bf16", False),
        SpeedSettings("fp16", False),
        SpeedSettings("fp32", True),
        SpeedSettings("auto", True),
    ],
)
def test_each_fast_path_moves_a_vit_as_the_cpu_does(speed):
    def movement(runtime):
        model, images = build_model(depth=2).to(runtime.device), random_images(64)
        # The pool stays on the host, as one does that is too large for the card.
        images = replace(images, pool_labels=images.pool_labels.to(runtime.device), rows=images.rows.to(runtime.device))
        start = weights_of(model)
        fit_images(model, images, Recipe(lr=0.01, epochs=3, batch_size=16), Context(0, runtime, augment=True))
        return (weights_of(model) - start).cpu()

    expected = movement(WorkerRuntime(CPU))
    assert (movement(WorkerRuntime(GPU, speed=speed)) - expected).norm() < 0.05 * expected.norm()


def test_a_convolutional_network_is_measured_in_full_precision():
    if torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("this GPU has no TF32")
    torch.manual_seed(0)
    model = ModelSpec(name="resnet10t").factory(3, download=False).build()
    images = random_images(16, shape=(3, 224, 224))
    expected = predict(model, images)
    moved = replace(images, pool=images.pool.to(GPU), pool_labels=images.pool_labels.to(GPU), rows=images.rows.to(GPU))
    with torch.no_grad():
        left_to_cudnn = model.to(GPU)(moved.inputs(model.input_shape).images).cpu()
    assert (predict(model, moved) - expected).norm() < 0.1 * (left_to_cudnn - expected).norm()


IN_A_NEW_WORKER = """
import logging
import sys

import torch
from support import build_model, random_images
from lethe_ray.errors import SelfTestError
from lethe_ray.training import speed
from lethe_ray.training.self_test import self_test

logging.basicConfig(stream=sys.stdout, format="%(message)s")
model, gpu = build_model(depth=2), torch.device("cuda")
try:
    self_test(model, model.input_shape, gpu, speed.SpeedSettings(compile={compile}))
    print("passed, and compiles:", speed.Accelerator(speed.SpeedSettings(), gpu).should_compile(model, 10**6))
except SelfTestError as error:
    print(error)
"""


def in_a_new_worker(tmp_path, compile, **variables):
    """What a process says that has these variables, and no compiled code from an earlier one."""
    caches = {name: str(tmp_path / name) for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")}
    line = [sys.executable, "-c", IN_A_NEW_WORKER.format(compile=compile)]
    environment = os.environ | caches | variables
    done = subprocess.run(line, cwd=Path(__file__).parent, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def test_a_sound_worker_passes_its_self_test(tmp_path):
    assert in_a_new_worker(tmp_path, compile=True) == "passed, and compiles: True\n"


def test_without_a_c_compiler_auto_goes_on_and_true_names_the_remedy(tmp_path):
    left_to_auto, asked = (in_a_new_worker(tmp_path, compile, CC="/no/cc") for compile in (None, True))
    assert left_to_auto.startswith("A worker cannot compile (")
    assert left_to_auto.endswith("passed, and compiles: False\n")
    assert "failed its self-test at a compiled training step" in asked
    assert all("/no/cc" in said and "resources.compile" in said for said in (left_to_auto, asked))


@pytest.mark.parametrize("keep_features", [True, False])
def test_an_exact_model_from_the_gpu_forgets_and_is_verified_on_the_cpu(tmp_path, keep_features):
    model = fitted(tmp_path, range(60), keep_features=keep_features)
    (tmp_path / "delete.txt").write_text("\n".join(map(path_of, range(9))))
    command, data = (
        [sys.executable, "-c", "import sys, lethe_ray.cli; sys.exit(lethe_ray.cli.main())"],
        f"--data={tmp_path}/out_images",
    )
    request = ["unlearn", f"--model={model.folder}", f"--forget={tmp_path}/delete.txt", f"--out={model.folder}", data]
    for line in (request, ["verify", str(model.folder), data]):
        subprocess.run([*command, *line], check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert model.receipt["retained"]["count"] == 51
