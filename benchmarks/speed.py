"""lethe_ray against `baseline.py`, and against its own targets. docs/performance.md explains each part.

    python benchmarks/speed.py [PART ...] [--npz CIFAR10_SAMPLE]

`training`, `mia`, `search` and `start` need no Ray. With a GPU, `sweep` and `training` also run DeiT-T at 224 px.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import baseline
import engine
import numpy as np
import profiles
import search_quality
import timm
import torch
from sklearn.svm import SVC
from torch.utils.flop_counter import FlopCounterMode
from workload import DEIT, RECIPE, SMALL, cifar_sample, plan_of, sweep_of, timed, training_time, written

from lethe_ray import load_results
from lethe_ray.evaluation.mia import Attack
from lethe_ray.models.onednn_linear import as_convolution
from lethe_ray.training.context import Context
from lethe_ray.training.loop import cross_entropy, fit_images
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime

MODELS = [SMALL, DEIT] if torch.cuda.is_available() else [SMALL]
DEVICE = baseline.DEVICE


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def sweep(npz: Path, folder: Path) -> None:
    for model in MODELS:
        file = written(sweep_of(npz, storage := folder / model["name"], model), folder)
        ours = timed("-m", "lethe_ray.sweep", file)[0]
        theirs, printed = timed(baseline.__file__, file)
        print(f"sweep, {model['name']}: {ours:.0f} s against {theirs:.0f} s, {theirs / ours:.2f}x (target 3x)")
        runs = load_results(storage / "bench").trials
        print(f"  our workers trained for {training_time(runs)}")
        trials = runs.dropna(subset="trial")
        for name, rows in (("ours", trials.to_dict("records")), ("baseline", [*map(json.loads, printed.splitlines())])):
            gaps, retained = ([row[metric] for row in rows] for metric in ("avg_gap", "retain_acc"))
            print(
                f"  {name}: {len(rows)} trials, AG best {min(gaps):.2f}, median {median(gaps):.2f}, "
                f"RA median {median(retained):.1f}"
            )


def training(npz: Path, folder: Path) -> None:
    cores = torch.get_num_threads()
    for model in MODELS:
        for threads in dict.fromkeys([cores, 1] if DEVICE.type == "cpu" else [cores]):
            torch.set_num_threads(threads)
            _training(npz, folder, model)
    torch.set_num_threads(cores)


def _training(npz: Path, folder: Path, model: dict[str, Any]) -> None:
    (scenario,) = plan_of(sweep_of(npz, folder, model)).prepare(dry_run=False).scenarios.values()
    runtime, recipe, data = WorkerRuntime(DEVICE), RECIPE | {"epochs": 1, "lr": 1e-3}, np.load(npz)
    ours, images = scenario.factory.build().to(DEVICE), scenario.train(runtime)
    theirs = timm.create_model(model["name"], num_classes=10, **model["args"]).to(DEVICE)
    photos = baseline.Photos(data["x_train"], data["y_train"], model["args"]["img_size"], augment=True)
    square = torch.rand(2 * [1024 if DEVICE.type == "cpu" else 8192], device=DEVICE)
    square = square if DEVICE.type == "cpu" else square.half()
    works = (
        lambda: fit_images(ours, images, Recipe(**recipe), Context(0, runtime, augment=True)),
        lambda: baseline.train(theirs, photos, recipe),
        lambda: [square @ square for _ in range(10)],
        lambda: [as_convolution(square.unflatten(0, (16, -1)), square) for _ in range(10)],
    )
    fast, slow, *products = np.median([[seconds(work) for work in works] for _ in range(8)][1:], axis=0)  # by turns
    with FlopCounterMode(display=False) as counter:
        # Without the counter's hooks on modules, which would send the model down timm's own pass.
        counter.mod_tracker.__exit__()
        cross_entropy(ours, images[:128].inputs(ours.input_shape)).backward()
    reached, peak = counter.get_total_flops() / 128 * len(images) / fast, 20 * len(square) ** 3 / min(products)
    print(
        f"training, {model['name']}, {torch.get_num_threads()} thread(s): {len(images) / fast:.0f} images/s against "
        f"{len(images) / slow:.0f}, {slow / fast:.2f}x (target 2x); {reached / 1e9:.1f} of {peak / 1e9:.0f} GFLOP/s, "
        f"{reached / peak:.0%} of the peak"
    )


def mia(npz: Path, folder: Path) -> None:
    """Confidences shaped like those of an overfitted, a middling and a weak model."""
    for shapes in ((30, 0.1, 1, 0.2), (8, 1, 2, 1), (1.3, 2, 1, 2)):
        _mia(shapes)


def _mia(shapes: tuple[float, ...]) -> None:
    draw, found = np.random.RandomState(0), []
    members, others = draw.beta(*shapes[:2], 10_000), draw.beta(*shapes[2:], 10_000)
    forget, exact = draw.beta(*shapes[2:], 10_000), SVC(C=3, gamma="auto")
    fast = seconds(lambda: found.append(Attack(members, others, 0).calls_unseen(forget)))
    points, labels = np.r_[members, others][:, None], np.repeat([1, 0], 10_000)
    slow = seconds(lambda: found.append(exact.fit(points, labels).predict(forget[:, None]) == 0))
    ours, theirs = (100 * called.mean() for called in found)
    print(f"mia: {fast:.3f} s against {slow:.1f} s, {slow / fast:.0f}x (target 20x); {ours:.2f} against {theirs:.2f}")


def start(npz: Path, folder: Path) -> None:
    file = written(sweep_of(npz, folder, SMALL), folder)
    for title, line, status in (("--help", ["--help"], 0), ("a misspelt key", [file, "--set", "methods.ft.lrr=1"], 2)):
        taken = median(timed("-m", "lethe_ray.sweep", *line, status=status)[0] for _ in range(5))
        print(f"start, {title}: {taken:.2f} s (target under 1 s)")


def main() -> None:
    parts = {
        part.__name__: part
        for part in (
            start,
            mia,
            training,
            sweep,
            profiles.profile,
            engine.overhead,
            engine.scale,
            search_quality.search,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--npz", help="4,000 and 1,000 images of CIFAR-10, in place of downloading it")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}")
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](cifar_sample(arguments.npz, Path(folder)), Path(folder))


if __name__ == "__main__":
    main()
