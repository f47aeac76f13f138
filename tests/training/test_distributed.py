"""Workers in processes of their own, joined by gloo, against one worker."""

import multiprocessing
import os
import re
from pathlib import Path
from unittest.mock import patch

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from support import QUICK, TINY_VIT, continual_sweep, random_images, scenario_of

from lethe_ray.methods.continual.base import ContinualMethod
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.one_shot.context import Extras, OneShotContext
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.models.spec import ModelSpec
from lethe_ray.training.distributed import DistributedContext
from lethe_ray.training.runtime import WorkerRuntime

ONE_SHOT, CONTINUAL = built_in_methods(OneShotMethod), built_in_methods(ContinualMethod)
WORKERS = 3
SWIN = {"img_size": 8, "patch_size": 1, "in_chans": 1, "embed_dim": 8, "depths": [1, 2], "num_heads": [1, 2]}
MODELS = {
    "vit": ("vit_tiny_patch16_224", TINY_VIT | {"depth": 2, "drop_path_rate": 0.3, "proj_drop_rate": 0.2}),
    "swin": ("swin_tiny_patch4_window7_224", SWIN | {"window_size": 2, "attn_drop_rate": 0, "drop_path_rate": 0.3}),
    "cnn": ("test_efficientnet", {"in_chans": 1}),
}
CASES = {name: ("vit", name, {}) for name, method in ONE_SHOT.items() if method.data_parallel}
CASES |= {
    "lethevit": ("vit", "lethevit", {"mask_ratio": 0.5, "mask": "hint", "fill": "gaussian"}),
    "random masks on swin": ("swin", "lethevit", {"mask_ratio": 0.5, "mask": "random", "contrast": "features"}),
    "batch norm": ("cnn", "rl", {"lr": 0.001, "batch_size": 11}),
}
CASES |= {name: (None, name, {}) for name, method in CONTINUAL.items() if method.data_parallel}


def outcome(case, distributed):
    """The weights and curves. Batches of 8 split unevenly, and the last of the forget set is smaller than the team."""
    backbone, name, options = CASES[case]
    if backbone is None:
        short = {"epochs": 1, "dropout": 0.2, "optimizer": "sgd", "lr": 0.01}
        short |= {"generator_epochs": 1} if name in ("dgr", "sa") else {}
        scenario = scenario_of(continual_sweep("unused", "scenario.data.train_size=200"))
        # A VAE has Adam, which makes whole steps of gradients that are zero but for rounding.
        with patch(
            "lethe_ray.methods.continual.generative.fused_optimizer",
            lambda recipe, parameters: torch.optim.SGD(parameters, recipe.lr),
        ):
            result = scenario.run(
                CONTINUAL[name].parse(QUICK[name] | short), 0, "test", {}, None, WorkerRuntime(distributed=distributed)
            )
        curves = {name: points for name, points in result.curves.items() if "seconds" not in name}
        return safetensors.torch.load(result.weights()), curves
    torch.manual_seed(0)
    architecture, args = MODELS[backbone]
    factory = ModelSpec(name=architecture, args=args).factory(3, download=False)
    model = factory.build()
    model.double()  # so that rounding, which batch norm amplifies, cannot hide a fault
    extras = Extras(random_model=lambda: factory.build().double())
    context = OneShotContext(0, WorkerRuntime(distributed=distributed), augment=True, extras=extras)
    images = random_images(33)
    model.input_shape = (1, 16, 16) if backbone == "cnn" else model.input_shape
    method = ONE_SHOT[name].parse({"epochs": 3, "batch_size": 8, "optimizer": "sgd", "lr": 0.02} | options)
    method.unlearn(model, images[:10], images[10:], context)
    return model.state_dict(), context.curves


def member(rank, meeting):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=WORKERS)
    results = {case: outcome(case, DistributedContext(rank, WORKERS)) for case in CASES}
    torch.save(results, f"{meeting}-{rank}")
    os._exit(0)


@pytest.fixture(scope="module")
def by_rank(tmp_path_factory):
    meeting = tmp_path_factory.mktemp("team") / "meeting"
    outcome("ft", DistributedContext())  # what is imported now, the members need not import
    members = [
        multiprocessing.get_context("fork").Process(target=member, args=(rank, meeting)) for rank in range(WORKERS)
    ]
    try:
        for process in members:
            process.start()
        for process in members:
            process.join(300)
        assert [process.exitcode for process in members] == [0] * WORKERS
    finally:
        for process in members:
            process.kill()
    return [torch.load(f"{meeting}-{rank}") for rank in range(WORKERS)]


@pytest.mark.parametrize("case", CASES)
def test_several_workers_take_the_steps_of_one(by_rank, case):
    weights, curves = outcome(case, DistributedContext())
    (led, led_curves), *followers = (results[case] for results in by_rank)
    # An L1 penalty takes the sign of weights that are zero but for rounding.
    torch.testing.assert_close(led, weights, atol=2e-6 if CASES[case][0] else 2e-5, rtol=0)
    assert led_curves.keys() == curves.keys()
    for name in curves:
        torch.testing.assert_close(torch.tensor(led_curves[name]), torch.tensor(curves[name]), atol=1e-4, rtol=1e-3)
    for followed, _ in followers:
        torch.testing.assert_close(followed, led, atol=0, rtol=0)


def test_the_manual_lists_the_methods_that_stay_on_one_worker():
    alone = {name for name, method in (ONE_SHOT | CONTINUAL).items() if not method.data_parallel}
    manual = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
    assert set(re.findall(r"`(\w+)`", re.search(r"These use one worker:[^.]*", manual)[0])) == alone
