"""The time that `exact`, ER, AR and DGR take for each task of a long sequence (Replay-To-Suppress, sections 6 and 8).

    python benchmarks/long_sequence.py

The data is scikit-learn's digits in four quarter turns, which makes 40 classes of one size. Each of 24 learn tasks
brings one class, after a first that brings two, and after every sixth the oldest class is suppressed.
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch

from lethe_ray.data.formats import read_digits
from lethe_ray.methods.continual.base import ContinualMethod
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.continual.spec import ContinualSpec
from lethe_ray.scenarios.continual.task_loop import COSTS
from lethe_ray.storage import Folder
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.runtime import WorkerRuntime

METHODS = built_in_methods(ContinualMethod)
SEEDS = (1, 2, 3)
OPTIONS = {
    "exact": {},
    "er": {"epochs": 20, "lr": 0.02, "momentum": 0.9},
    "ar": {"window": 20, "readout_lr": 1.0},
    "dgr": {"epochs": 5, "lr": 0.02, "momentum": 0.9, "generator_epochs": 10, "generator_lr": 2e-3},
}


def write_turned_digits(path: Path) -> None:
    source, arrays = read_digits(), {}
    for part, listing in (("train", source.train), ("test", source.test)):
        images = listing.read(np.arange(len(listing.labels)))[:, 0]
        arrays[f"x_{part}"] = np.concatenate([np.rot90(images, turns, axes=(1, 2)) for turns in range(4)])
        arrays[f"y_{part}"] = np.concatenate([listing.labels + 10 * turns for turns in range(4)])
    np.savez(path, **arrays)


def sequence() -> list[dict[str, list[int]]]:
    tasks = [{"learn": [0, 1]}]
    for number in range(24):
        tasks += [{"suppress": [number // 6 - 1]}] if number and number % 6 == 0 else []
        tasks.append({"learn": [number + 2]})
    return tasks


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        write_turned_digits(Path(folder, "turned.npz"))
        spec = ContinualSpec.parse({"type": "continual", "data": {"npz": f"{folder}/turned.npz"}, "tasks": sequence()})
        scenario, cache = spec.prepare(InputCache(download=False)), ReferenceCache(Folder.at(folder))
    tasks = scenario.tasks
    later = [place for place, task in enumerate(tasks) if place and task.kind == "learn"]
    kept = [sum(kind == "learn" for kind in tasks.states(place - 1).values()) for place in later]
    print(f"{len(tasks)} tasks. Seconds on one thread, as the median of seeds {SEEDS}.")
    print("task    ", *(f"{place + 1:5}" for place in later))
    print("retained", *(f"{count:5}" for count in kept))
    for name, options in OPTIONS.items():
        runs = [scenario.run(METHODS[name].parse(options), seed, "test", {}, cache, WorkerRuntime()) for seed in SEEDS]
        seconds = [statistics.median(run.grids[COSTS].values[0][place] for run in runs) for place in later]
        slope = statistics.linear_regression(kept, seconds).slope
        names = "retention", "suppressed_acc", "seconds", "stored_bytes"
        means = (f"{one} {statistics.fmean(run.metrics[one] for run in runs):,.3f}" for one in names)
        print(f"{name:8}", *(f"{value:5.2f}" for value in seconds))
        print(f"         {slope:+.3f} s for each retained class.", *means)


if __name__ == "__main__":
    main()
