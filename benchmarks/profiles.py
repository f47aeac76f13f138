"""The part of `speed.py` that shows where the sweep's time goes on a CPU: by process, and within a training step."""

from collections import Counter
from pathlib import Path

import psutil
import torch
from workload import RECIPE, SMALL, plan_of, sweep_of, training_time, watched, written

from lethe_ray import load_results
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit_images
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime


def profile(npz: Path, folder: Path) -> None:
    _processes(npz, folder)
    _steps(npz, folder)


def _processes(npz: Path, folder: Path) -> None:
    used, workers = dict[int, float](), set[int]()

    def look(family: list[psutil.Process]) -> None:
        for one in family:
            used[one.pid] = sum(one.cpu_times()[:2])
            if one.name().startswith("ray::Implicit"):  # Tune's actors
                workers.add(one.pid)

    total = watched(written(sweep_of(npz, folder, SMALL), folder), look) * len(psutil.Process().cpu_affinity())
    in_workers, in_driver = sum(used[pid] for pid in workers), next(iter(used.values()))  # the driver is seen first
    print(
        f"profile: of {total:.0f} core-seconds the workers use {in_workers:.0f}, the driver {in_driver:.0f} and Ray's "
        f"services {sum(used.values()) - in_workers - in_driver:.0f}; {total - sum(used.values()):.0f} are left\n"
        f"  by the clock, the workers train for {training_time(load_results(folder / 'bench').trials)}"
    )


def _steps(npz: Path, folder: Path) -> None:
    (scenario,) = plan_of(sweep_of(npz, folder, SMALL)).prepare(dry_run=False).scenarios.values()
    runtime, model, cores = WorkerRuntime(), scenario.factory.build(), torch.get_num_threads()
    images, recipe = scenario.train(runtime), Recipe(**RECIPE | {"epochs": 3, "lr": 1e-3})
    torch.set_num_threads(1)
    fit_images(model, images, recipe, Context(0, runtime, augment=True))  # to warm up
    with torch.profiler.profile() as seen:
        fit_images(model, images, recipe, Context(0, runtime, augment=True))
    torch.set_num_threads(cores)
    times = Counter({event.key: event.self_cpu_time_total for event in seen.key_averages()})
    print("  a step:", ", ".join(f"{name} {taken / times.total():.0%}" for name, taken in times.most_common(16)))
