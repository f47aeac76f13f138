"""The sweep that the speed benchmarks share, and ways to run it."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from lethe_ray.config.plan import Plan
from lethe_ray.config.raw import RawConfig
from lethe_ray.data.spec import DataSpec

SMALL_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 64, "depth": 3, "num_heads": 4, "mlp_ratio": 2}
SMALL = {"name": "vit_tiny_patch16_224", "args": SMALL_VIT}
DEIT = {"name": "deit_tiny_patch16_224", "args": {"img_size": 224}, "mean": 0.5, "std": 0.5}
RECIPE = {"optimizer": "adamw", "schedule": "cosine", "batch_size": 128}


def cifar_sample(given: str | None, folder: Path) -> Path:
    """4,000 training and 1,000 test images of CIFAR-10, which is downloaded unless a sample is given."""
    if given:
        return Path(given).absolute()
    data = DataSpec(name="cifar10", train_size=4000, test_size=1000).open(download=True).decoded
    train, test = (part.pixels.transpose(0, 2, 3, 1) for part in (data.train, data.test))
    np.savez(folder / "cifar.npz", x_train=train, y_train=data.train.labels, x_test=test, y_test=data.test.labels)
    return folder / "cifar.npz"


def sweep_of(npz: Path, storage: Path, model: dict[str, Any]) -> dict[str, Any]:
    method = RECIPE | {"epochs": 10, "lr": {"min": 2e-4, "max": 5e-3, "log": True}}
    contrast = {"cl_epochs": 2, "mask_ratio": 0.0625, "cl_lr": {"min": 1e-5, "max": 1e-3, "log": True}}
    training = RECIPE | {"lr": 2e-3 if model is SMALL else 5e-4, "epochs": 20, "augment": True}
    return {
        "name": "bench",
        "storage": str(storage),
        "scenario": {"data": {"npz": str(npz)}, "model": model, "training": training, "forget": {"fraction": 0.1}},
        "methods": {"ft": method, "lethevit": method | contrast},
        "search": {"trials": 12, "objectives": {"avg_gap": "min"}},
        "seeds": {"final": []},
        "resources": {"runner": "actor"} | ({"gpus_per_trial": 0.25} if model is DEIT else {}),
    }


def written(sweep: dict[str, Any], folder: Path) -> Path:
    (folder / "sweep.json").write_text(json.dumps(sweep))
    return folder / "sweep.json"


def plan_of(sweep: Any, **changes: Any) -> Plan:
    return Plan.of(RawConfig.read(sweep).apply(changes))


def timed(*arguments: object, status: int = 0) -> tuple[float, str]:
    """The seconds that Python takes with these arguments, start-up included, and what it prints."""
    began = time.perf_counter()
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)
    if result.returncode != status:
        raise SystemExit(result.stderr)
    return time.perf_counter() - began, result.stdout


def watched(file: Path, look: Callable[[list[psutil.Process]], object]) -> float:
    """The seconds that the sweep takes. Once a second, `look` is shown its processes, the driver first."""
    began, line = time.perf_counter(), [sys.executable, "-m", "lethe_ray.sweep", file]
    with psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error):
                look([driver, *driver.children(recursive=True)])
            time.sleep(1)
    if driver.returncode:
        raise SystemExit(f"the sweep in {file} failed")
    return time.perf_counter() - began


def training_time(runs: pd.DataFrame) -> str:
    busy = runs.groupby(runs.trial.isna()).seconds.sum()
    return f"{busy[False]:.0f} s in trials and {busy[True]:.0f} s on references"
