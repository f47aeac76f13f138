"""The sweeps that the speed benchmarks share, and ways to run them."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from lethe_ray.config.plan import Plan
from lethe_ray.config.raw import RawConfig
from lethe_ray.data.spec import DataSpec

SMALL_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 64, "depth": 3, "num_heads": 4, "mlp_ratio": 2}
SMALL = {"name": "vit_tiny_patch16_224", "args": SMALL_VIT}
DEIT = {"name": "deit_tiny_patch16_224", "args": {"img_size": 224}, "mean": 0.5, "std": 0.5}
PRETRAINED_DEIT = {"name": "deit_tiny_patch16_224", "pretrained": True, "args": {"img_size": 96}}
PRETRAINED_RESNET = {"name": "resnet18.a1_in1k", "pretrained": True, "input_size": 64}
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


def grid_of(npz: Path, storage: Path) -> dict[str, Any]:
    """deit.yaml's grid with two values of each option and all nine splits, on the small ViT and 1,500 images."""
    sweep = sweep_of(first_images(npz, 1500, storage), storage, SMALL)
    ft = {"optimizer": "sgd", "epochs": 10, "batch_size": 128, "lr": {"values": [1e-3, 1e-2]}}
    contrast = {"mask_ratio": [0.1, 0.3], "tau": [0.03, 0.2], "cl_epochs": list(range(1, 10))}
    methods = {"lethevit": ft | {name: {"values": values} for name, values in contrast.items()}, "ft": ft}
    return sweep | {"methods": methods, "search": {"sampler": "grid", "objectives": {"avg_gap": "min"}}}


def fine_tuning_of(npz: Path, storage: Path, model: dict[str, Any]) -> dict[str, Any]:
    """Twelve trials of 4 epochs on 500 images. A CNN has no attention for LetheViT, so it gets FT alone."""
    sweep, recipe = sweep_of(first_images(npz, 500, storage), storage, model), RECIPE | {"batch_size": 32}
    sweep["scenario"]["training"] |= recipe | {"epochs": 5, "lr": 2e-4 if model is PRETRAINED_DEIT else 1e-3}
    ft = recipe | {"epochs": 4, "lr": {"min": 2e-5, "max": 1e-3, "log": True}}
    contrast = {"cl_epochs": 1, "mask_ratio": 0.1, "cl_lr": {"min": 1e-6, "max": 1e-4, "log": True}}
    sweep["methods"] = {"ft": ft} | ({"lethevit": ft | contrast} if model is PRETRAINED_DEIT else {})
    sweep["search"]["trials"] = 12 // len(sweep["methods"])
    return sweep


def first_images(npz: Path, count: int, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    data = np.load(npz)
    parts: dict[str, Any] = {name: data[name][:count] for name in ("x_train", "y_train", "x_test", "y_test")}
    np.savez(folder / "images.npz", **parts)
    return folder / "images.npz"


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
            with suppress(psutil.TimeoutExpired):
                driver.wait(1)
    if driver.returncode:
        raise SystemExit(f"the sweep in {file} failed")
    return time.perf_counter() - began
