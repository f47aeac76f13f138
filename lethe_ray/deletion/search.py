"""The sweep that a deletion request stands for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lethe_ray.config.raw import RawConfig
from lethe_ray.config.settings import MAX_TRIALS
from lethe_ray.errors import InputError
from lethe_ray.storage.records import SweepFolder

EPOCHS, BATCH_SIZE = 5, 32
_LEAST_IMPROVEMENT = 0.01
_RESERVED_KEYS = ("name", "storage", "matrix", "scenario.type", "search.objectives", "seeds")


@dataclass(frozen=True)
class Search:
    folder: Path
    scenario: dict[str, Any]
    trials: int
    max_accuracy_drop: float
    overrides: Mapping[str, Any] | Sequence[str]
    resources: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not 1 <= self.trials <= MAX_TRIALS:
            raise InputError(f"--trials {self.trials}: use a number from 1 to {MAX_TRIALS:,}.")
        if not (math.isfinite(self.max_accuracy_drop) and 0 <= self.max_accuracy_drop <= 100):
            raise InputError(f"--max-accuracy-drop {self.max_accuracy_drop}: use points from 0 to 100, such as 2.")
        for assignment in self.overrides:
            key = assignment.partition("=")[0].strip()
            if any(f"{key}.".startswith(f"{fixed}.") or fixed.startswith(f"{key}.") for fixed in _RESERVED_KEYS):
                raise InputError(f"--set {key}: unlearn relies on it. To change it, use lethe-ray sweep on sweep.yaml.")

    def without_methods(self) -> RawConfig:
        """Return the sweep's config without its methods, which depend on the model."""
        given = self.overrides
        keys = [text for text in given if text.strip().startswith("scenario.")]
        return self._config({}).apply({key: given[key] for key in keys} if isinstance(given, Mapping) else keys)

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
        resources = {"cpus_per_trial": cores, **self.resources}
        return self._config({"methods": methods, "resources": resources}).apply(self.overrides)

    def _config(self, more: dict[str, Any]) -> RawConfig:
        limits = {"accuracy_drop": {"max": self.max_accuracy_drop}, "improvement": {"min": _LEAST_IMPROVEMENT}}
        sweep = {
            "name": SweepFolder.IN_REQUEST,
            "storage": str(self.folder),
            "scenario": {"type": "deletion", **self.scenario},
            "search": {"trials": self.trials, "objectives": {"holdout_gap": "min"}, "require": limits},
            "seeds": {"search": [0], "final": [1]},
        }
        return RawConfig.read(sweep | more)


def _lr_range(low: float, high: float) -> dict[str, float]:
    return {"min": float(f"{low:.1g}"), "max": float(f"{high:.1g}"), "log": True}
