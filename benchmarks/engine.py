"""The parts of `speed.py` that time the engine: its start, its cost for each trial, and how it grows with the data."""

import json
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from workload import RECIPE, SMALL, first_images, sweep_of, timed, watched, written

from lethe_ray import load_results

_IDLE = """
from lethe_ray.methods import OneShotMethod


class Idle(OneShotMethod):
    knob: float = 0

    def unlearn(self, model, forget, retain, context):
        pass
"""


def start(npz: Path, folder: Path) -> None:
    file = written(sweep_of(npz, folder, SMALL), folder)
    for title, line, status in (("--help", ["--help"], 0), ("a misspelt key", [file, "--set", "methods.ft.lrr=1"], 2)):
        taken = median(timed("-m", "lethe_ray.sweep", *line, status=status)[0] for _ in range(5))
        print(f"start, {title}: {taken:.2f} s (target under 1 s)")
    for runner, target in (("local", " (target 4 s)"), ("actor", " (target 8 s)"), ("train", "")):
        taken = median(_until_first_step(npz, folder / f"{runner}{attempt}", runner) for attempt in range(3))
        print(f"start, until the first training step is done, {runner}: {taken:.1f} s{target}")


def _until_first_step(npz: Path, folder: Path, runner: str) -> float:
    """The reference models train for a single step here, so this is the time until the first is stored."""
    sweep = sweep_of(first_images(npz, 140, folder), folder, SMALL)
    sweep["scenario"]["training"]["epochs"], sweep["search"]["trials"], sweep["resources"]["runner"] = 1, 1, runner
    began = time.time()
    timed("-m", "lethe_ray.sweep", written(sweep, folder))
    return min(path.stat().st_mtime for path in folder.glob("references/*/reference.json")) - began


def overhead(npz: Path, folder: Path) -> None:
    ends = _idle_trials(npz, folder / "actor", "actor", 1100)
    early, late = ((ends[middle + 90] - ends[middle - 90]) / 180 for middle in (100, 1000))
    print(f"overhead, actor: {early:.3f} s a trial around 100 records, and {late:.3f} s around 1,000 (target: flat)")
    ends = _idle_trials(npz, folder / "train", "train", 100)
    print(f"overhead, Ray Train: {(ends[-1] - ends[-100]) / 99:.3f} s for each further job (target under 3 s)")


def _idle_trials(npz: Path, folder: Path, runner: str, count: int) -> list[float]:
    """When trials end that do nothing, on a few images, so that their pace is the engine's. One runs at a time."""
    folder.mkdir()
    (folder / "idle.py").write_text(_IDLE)
    sweep = sweep_of(npz, folder, SMALL | {"args": SMALL["args"] | {"embed_dim": 8, "depth": 1}})
    sweep["scenario"]["data"] |= {"train_size": 100, "test_size": 10}
    sweep["methods"] = {"idle": {"type": "idle:Idle", "knob": {"min": 0, "max": 1}}}
    sweep["search"]["trials"] = count
    sweep["resources"] = {"runner": runner, "cpus_per_trial": len(psutil.Process().cpu_affinity())}
    timed("-m", "lethe_ray.sweep", written(sweep, folder))
    return sorted(json.loads(path.read_text())["finished_at"] for path in (folder / "bench/records").iterdir())


def scale(npz: Path, folder: Path) -> None:
    """One sweep with a single epoch for each model, on the sample repeated."""
    data, found = dict(np.load(npz)), []
    for times in (2, 20):
        larger = {name: np.concatenate([data[name]] * times) for name in ("x_train", "y_train", "x_test", "y_test")}
        np.savez(folder / "data.npz", **larger)
        sweep = sweep_of(folder / "data.npz", folder / str(times), SMALL)
        sweep["scenario"]["training"]["epochs"] = 1
        sweep["methods"] = {"ft": RECIPE | {"epochs": 1}}
        seconds, memory = _time_and_memory(written(sweep, folder))
        training = load_results(folder / str(times) / "bench").trials.seconds.sum()
        found.append((seconds, training, memory, larger["x_train"].nbytes + larger["x_test"].nbytes))
    (seconds, training, memory, pixels), more = found
    print(
        f"scale: {seconds:.0f} s to {more[0]:.0f} s, {more[0] / seconds:.1f}x, and {more[1] / training:.1f}x in "
        f"training (target 11x); peak memory +{(more[2] - memory) / 1e6:.0f} MB "
        f"for {(more[3] - pixels) / 1e6:.0f} MB more pixels"
    )


def _time_and_memory(file: Path) -> tuple[float, int]:
    """The seconds, and the peak memory of all its processes, with shared pages counted once."""
    sizes = [0]
    seconds = watched(file, lambda family: sizes.append(sum(one.memory_full_info().pss for one in family)))
    return seconds, max(sizes)
