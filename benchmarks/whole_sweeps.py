"""The parts of `speed.py` that time a whole sweep against `baseline.py`, and show where its time goes."""

import json
from pathlib import Path
from statistics import median
from typing import Any

import baseline
import psutil
import timm
import torch
from workload import (
    DEIT,
    PRETRAINED_DEIT,
    PRETRAINED_RESNET,
    SMALL,
    fine_tuning_of,
    grid_of,
    sweep_of,
    timed,
    watched,
    written,
)

from lethe_ray import load_results


def sweep(npz: Path, folder: Path) -> None:
    _compare("sweep", sweep_of(npz, folder, SMALL), target=3.5)
    if torch.cuda.is_available():
        _compare("sweep, DeiT-T at 224 px", sweep_of(npz, folder / "deit", DEIT), target=3)


def grid(npz: Path, folder: Path) -> None:
    _compare("grid", grid_of(npz, folder), target=5)


def deit(npz: Path, folder: Path) -> None:
    timm.create_model(str(PRETRAINED_DEIT["name"]), pretrained=True)  # so that neither side waits for the download
    _compare("deit", fine_tuning_of(npz, folder, PRETRAINED_DEIT), target=2.5)


def resnet(npz: Path, folder: Path) -> None:
    timm.create_model(str(PRETRAINED_RESNET["name"]), pretrained=True)
    _compare("resnet", fine_tuning_of(npz, folder, PRETRAINED_RESNET), target=1.5)


def _compare(title: str, sweep: dict[str, Any], target: float) -> None:
    (storage := Path(sweep["storage"])).mkdir(exist_ok=True)
    used, workers = dict[int, float](), set[int]()

    def look(family: list[psutil.Process]) -> None:
        for one in family:
            used[one.pid] = sum(one.cpu_times()[:2])
            if one.name().startswith("ray::Implicit"):  # Tune's actors
                workers.add(one.pid)

    ours = watched(file := written(sweep, storage), look)
    theirs, printed = timed(baseline.__file__, file)
    print(f"{title}: {ours:.0f} s against {theirs:.0f} s, {theirs / ours:.2f}x (target {target}x)")
    runs, total = load_results(storage / "bench").trials, ours * len(psutil.Process().cpu_affinity())
    in_workers, in_driver = sum(used[pid] for pid in workers), next(iter(used.values()))  # the driver is seen first
    charged = runs.groupby(runs.trial.isna()).seconds.sum()
    print(
        f"  of {total:.0f} core-seconds the workers use {in_workers:.0f}, the driver {in_driver:.0f} and Ray's "
        f"services {sum(used.values()) - in_workers - in_driver:.0f}, and {total - sum(used.values()):.0f} are idle\n"
        f"  `seconds` adds up to {charged[False]:.0f} for the trials and {charged[True]:.0f} for the references"
    )
    trials = runs.dropna(subset="trial").to_dict("records")
    for name, rows in (("ours", trials), ("baseline", [*map(json.loads, printed.splitlines())])):
        gaps, retained = ([row[metric] for row in rows] for metric in ("avg_gap", "retain_acc"))
        print(
            f"  {name}: {len(rows)} trials, AG best {min(gaps):.2f}, median {median(gaps):.2f}, "
            f"RA median {median(retained):.1f}"
        )
