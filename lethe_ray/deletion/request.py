"""The options of `lethe-ray unlearn`, and the sweep that they stand for."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lethe_ray.config.raw import RawConfig
from lethe_ray.config.settings import MAX_TRIALS
from lethe_ray.errors import BadValue, InputError, Key
from lethe_ray.storage import local_path
from lethe_ray.storage.records import SweepFolder

EPOCHS, BATCH_SIZE = 5, 32
_LEAST_IMPROVEMENT = 0.01
_RESERVED_KEYS = ("name", "storage", "matrix", "scenario.type", "search.objectives", "seeds")


@dataclass(frozen=True)
class DeletionRequest:
    model: str
    checkpoint: str | None
    data: str
    forget: str
    out: str
    trials: int
    max_accuracy_drop: float
    set: Sequence[str]
    dry_run: bool

    def __post_init__(self) -> None:
        if not 1 <= self.trials <= MAX_TRIALS:
            raise InputError(f"--trials {self.trials}: use a number from 1 to {MAX_TRIALS:,}.")
        if not (math.isfinite(self.max_accuracy_drop) and 0 <= self.max_accuracy_drop <= 100):
            raise InputError(f"--max-accuracy-drop {self.max_accuracy_drop}: use points from 0 to 100, such as 2.")
        for name in ("model", "data", "forget", "out"):
            if not getattr(self, name) or "://" in getattr(self, name):
                raise InputError(f"--{name} {getattr(self, name)!a}: give a path on this machine.")
        for assignment in self.set:
            key = assignment.partition("=")[0].strip()
            if any(f"{key}.".startswith(f"{fixed}.") or fixed.startswith(f"{key}.") for fixed in _RESERVED_KEYS):
                raise InputError(f"--set {key}: unlearn relies on it. To change it, use lethe-ray sweep on sweep.yaml.")

    @property
    def folder(self) -> Path:
        return _path(self.out)

    def scenario(self) -> RawConfig:
        """Return the sweep's config without its methods, which depend on the model."""
        return self._raw_config({}, [text for text in self.set if text.strip().startswith("scenario.")])

    def sweep(self, parameters: int, patches: int | None, cores: int) -> RawConfig:
        """Return the sweep's full config. `patches` is the number of patches that LetheViT can mask, if any."""
        # A rule of thumb: larger models need a smaller lr. A fine-tuned DINOv2-S already collapses at 1e-4.
        max_lr = min(2e-2, max(1e-4, 2000 / parameters))
        lr, forget_lr = _lr_range(max_lr / 30, max_lr), _lr_range(max_lr / 300, max_lr / 3)
        common = {"optimizer": "adamw", "schedule": "cosine", "epochs": EPOCHS, "batch_size": BATCH_SIZE, "lr": lr}
        methods = {"ft": common, "salun": common, "ga_ft": common | {"ga_epochs": 1, "ga_lr": forget_lr}}
        if patches is not None and patches > 1:
            ratio = max(0.05, math.ceil(10_000 / patches) / 10_000)
            methods["lethevit"] = common | {"cl_epochs": 1, "cl_lr": forget_lr, "mask_ratio": ratio}
        return self._raw_config({"methods": methods, "resources": {"cpus_per_trial": cores}}, self.set)

    @contextmanager
    def with_source_location(self, raw: RawConfig) -> Iterator[None]:
        """Re-raise a `BadValue` as an `InputError` that names the flag that the value came from."""
        options: dict[Key, str] = {
            ("scenario", "model", "checkpoint"): f"--checkpoint {self.checkpoint}",
            ("scenario", "model", "name"): f"--model {self.model}",
            ("scenario", "data", "folder"): f"--data {self.data}",
            ("scenario", "forget", "file"): f"--forget {self.forget}",
        }
        try:
            yield
        except BadValue as error:
            option = options.get(error.key)
            raise InputError(f"{option}: {error.problem}" if option else raw.explain(error)) from error

    def _raw_config(self, more: dict[str, Any], assignments: Sequence[str]) -> RawConfig:
        model = {"name": self._model_name()} | ({"checkpoint": str(_path(self.checkpoint))} if self.checkpoint else {})
        paths = {"data": {"folder": str(_path(self.data))}, "forget": {"file": str(_path(self.forget))}}
        limits = {"accuracy_drop": {"max": self.max_accuracy_drop}, "improvement": {"min": _LEAST_IMPROVEMENT}}
        sweep = {
            "name": SweepFolder.IN_REQUEST,
            "storage": str(self.folder),
            "scenario": {"type": "deletion", "model": model, **paths},
            "search": {"trials": self.trials, "objectives": {"holdout_gap": "min"}, "require": limits},
            "seeds": {"search": [0], "final": [1]},
        }
        return RawConfig.read(sweep | more).apply(assignments)

    def _model_name(self) -> str:
        name, path = self.model, _path(self.model.removeprefix("local-dir:"))
        if name.startswith("hf-hub:"):
            return name
        if os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
            raise InputError(f"--model {name}: is a file. Give its folder, or a timm name and --checkpoint {name}.")
        if self.checkpoint and "/" not in name:
            return name
        if os.path.isdir(path):  # noqa: PTH112
            return f"local-dir:{path}"
        if name.count("/") == 1 and not name.startswith((".", "/", "~", "local-dir:")) and not path.parent.is_dir():
            return f"hf-hub:{name}"
        if "/" in name:
            advice = "For a model on the hub, write hf-hub:OWNER/NAME."
            raise InputError(f"--model {name}: there is no such folder. {advice}")
        return name


def _lr_range(low: float, high: float) -> dict[str, float]:
    return {"min": float(f"{low:.1g}"), "max": float(f"{high:.1g}"), "log": True}


def _path(text: str) -> Path:
    return local_path(text, Path.cwd())
