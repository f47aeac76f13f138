"""The parts of `speed.py` that time training steps: against the stock loop and the peak, and with other techniques."""

import copy
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import baseline
import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workload import DEIT, RECIPE, SMALL, plan_of, sweep_of

from lethe_ray.models import fast_vit, small_maps
from lethe_ray.models.onednn_linear import as_convolution
from lethe_ray.models.spec import ModelSpec
from lethe_ray.training.context import Context
from lethe_ray.training.loop import cross_entropy, fit_images
from lethe_ray.training.recipe import INFERENCE_BATCH, Recipe
from lethe_ray.training.runtime import WorkerRuntime

DEVICE = baseline.DEVICE


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def by_turns(works: Sequence[Callable[[], object]], rounds: int = 5) -> Any:
    """The median seconds of each, after a round to warm up."""
    return np.median([[seconds(work) for work in works] for _ in range(rounds + 1)][1:], axis=0)


def training(npz: Path, folder: Path) -> None:
    """On a CPU it uses one thread, as jobs do."""
    cores, on_cpu = torch.get_num_threads(), DEVICE.type == "cpu"
    torch.set_num_threads(1 if on_cpu else cores)
    _training(npz, folder, SMALL, 4000, 128)
    if on_cpu:
        _training(npz, folder, DEIT | {"args": {"img_size": 96}}, 128, 32)
    _training(npz, folder, DEIT, *((32, 32) if on_cpu else (4000, 128)))
    torch.set_num_threads(cores)


def _training(npz: Path, folder: Path, model: dict[str, Any], count: int, batch_size: int) -> None:
    (scenario,) = plan_of(sweep_of(npz, folder, model)).prepare(dry_run=False).scenarios.values()
    runtime, data = WorkerRuntime(DEVICE), np.load(npz)
    recipe = RECIPE | {"epochs": 1, "lr": 1e-3, "batch_size": batch_size}
    ours, images = scenario.factory.build().to(DEVICE), scenario.train(runtime)[:count]
    theirs = timm.create_model(model["name"], num_classes=10, **model["args"]).to(DEVICE)
    photos = baseline.Photos(data["x_train"][:count], data["y_train"][:count], model, augment=True)
    square = torch.rand(2 * [1024 if DEVICE.type == "cpu" else 8192], device=DEVICE)
    square = square if DEVICE.type == "cpu" else square.half()
    works = (
        lambda: fit_images(ours, images, Recipe(**recipe), Context(0, runtime, augment=True)),
        lambda: baseline.train(theirs, photos, recipe),
        lambda: [square @ square for _ in range(10)],
        lambda: [as_convolution(square.unflatten(0, (16, -1)), square) for _ in range(10)],
    )
    fast, slow, *products = by_turns(works)
    # The counter knows no formula for the CPU's fused attention, so that is counted as the matrix products it replaces.
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        # Without the counter's hooks on modules, which would send the model down timm's own pass.
        counter.mod_tracker.__exit__()
        cross_entropy(ours, images[:8].inputs(ours.input_shape)).backward()
    reached, peak = counter.get_total_flops() / 8 * count / fast, 20 * len(square) ** 3 / min(products)
    # The profiler's records grow the heap at first, and the page faults would be charged to the copies.
    times = min((_profile(works[0]) for _ in range(5)), key=Counter.total)
    print(
        f"training, {model['name']} at {model['args']['img_size']} px: {count / fast:.1f} images/s against "
        f"{count / slow:.1f}, {slow / fast:.2f}x; {reached / 1e9:.1f} of {peak / 1e9:.0f} GFLOP/s, "
        f"{reached / peak:.0%} of the peak (target 60% on DeiT-T)\n  a step:",
        ", ".join(f"{name} {taken / times.total():.0%}" for name, taken in times.most_common(14)),
    )


def _profile(work: Callable[[], object]) -> Counter[str]:
    with torch.profiler.profile() as seen:
        work()
    return Counter({event.key.removeprefix("aten::"): event.self_cpu_time_total for event in seen.key_averages()})


def techniques(npz: Path, folder: Path) -> None:
    """A forward and backward pass on one thread of a CPU, with and without each technique."""
    cores, os.environ["TORCHINDUCTOR_CACHE_DIR"] = torch.get_num_threads(), str(folder)
    torch.set_num_threads(1)
    _compiled(SMALL, 128)
    _compiled(DEIT | {"args": {"img_size": 96}}, 32)
    _batched(4)
    for name in ("resnet18", "resnet50", "mobilenetv3_large_100"):
        _channels_last(name)
    for name, size in (("resnet18", 32), ("resnet18", 64), ("resnet50", 32), ("resnet50", 64)):
        _small_maps(name, size)
    torch.set_num_threads(cores)


def _compiled(spec: dict[str, Any], batch_size: int) -> None:
    plain = ModelSpec.parse(spec).factory(10, download=False).build().train()
    compiled, images = copy.deepcopy(plain), torch.rand(batch_size, *plain.input_shape)
    torch.compiler.reset()
    compiled.training_block = torch.compile(fast_vit.run_block)
    works = [lambda model=model: model(images).sum().backward() for model in (plain, compiled)]
    first, (before, after) = seconds(works[1]), by_turns(works, 15)
    print(f"compiling {spec['name']} at {spec['args']['img_size']} px takes {first:.0f} s: {before / after:.2f}x")


def _batched(count: int) -> None:
    """Several trials of the small ViT as one model with stacked weights, against one after another."""
    models = [ModelSpec.parse(SMALL).factory(10, download=False).build().train() for _ in range(count)]
    weights, _ = torch.func.stack_module_state(models)
    images, labels = torch.rand(128, *models[0].input_shape), torch.randint(10, (128,))
    stacked = torch.vmap(lambda own: F.cross_entropy(torch.func.functional_call(models[0], own, (images,)), labels))
    works = (
        lambda: [F.cross_entropy(model(images), labels).backward() for model in models],
        lambda: stacked(weights).sum().backward(),
    )
    before, after = by_turns(works, 15)
    print(f"{count} trials as one batched model: {before / after:.2f}x")


def _channels_last(name: str) -> None:
    network = timm.create_model(name, num_classes=10)
    _gain(f"channels last, {name} at 64 px", network, 64, network, partial(_with_channels_last, network))


def _small_maps(name: str, size: int) -> None:
    network = timm.create_model(name, num_classes=10)

    def as_products(images: Tensor) -> Tensor:
        with small_maps.as_products():
            return _with_channels_last(network, images)

    title = f"small maps as matrix products, {name} at {size} px"
    _gain(title, network, size, partial(_with_channels_last, network), as_products)


def _with_channels_last(network: nn.Module, images: Tensor) -> Tensor:
    return network(images.contiguous(memory_format=torch.channels_last))


def _gain(title: str, network: nn.Module, size: int, *passes: Callable[[Tensor], Tensor]) -> None:
    """Print how much faster the second pass is, in training on 32 images and in evaluation on a whole batch."""
    images = torch.rand(INFERENCE_BATCH, 3, size, size)
    network.train()
    before, after = by_turns(
        [lambda run=run: (network.zero_grad(), run(images[:32]).sum().backward()) for run in passes]
    )
    network.eval()
    with torch.no_grad():
        slow, fast = by_turns([lambda run=run: run(images) for run in passes])
    print(f"{title}: {before / after:.2f}x in training and {slow / fast:.2f}x in evaluation")
