"""The sweep that a deletion request stands for, whether it searches or steers."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lethe_ray.config.raw import RawConfig
from lethe_ray.config.settings import MAX_TRIALS
from lethe_ray.errors import InputError
from lethe_ray.storage.records import Phase, SweepFolder

EPOCHS, BATCH_SIZE, TRIALS = 5, 32, 8
STEERING_SEEDS: dict[Phase, list[int]] = {"search": [2], "final": [3]}
"""A search has others, so that it does not take steering's records for its own."""
_LEAST_IMPROVEMENT = 0.01
_RESERVED_KEYS = ("name", "storage", "matrix", "scenario.type", "search.objectives", "seeds")


@dataclass(frozen=True)
class Search:
    folder: Path
    scenario: dict[str, Any]
    trials: int | None
    max_accuracy_drop: float
    overrides: Mapping[str, Any] | Sequence[str]
    resources: Mapping[str, Any]

    def __post_init__(self) -> None:
        if self.trials is not None and not 1 <= self.trials <= MAX_TRIALS:
            raise InputError(f"--trials {self.trials}: use a number from 1 to {MAX_TRIALS:,}.")
        if not (math.isfinite(self.max_accuracy_drop) and 0 <= self.max_accuracy_drop <= 100):
            raise InputError(f"--max-accuracy-drop {self.max_accuracy_drop}: use points from 0 to 100, such as 2.")
        for key in self._keys:
            if any(f"{key}.".startswith(f"{fixed}.") or fixed.startswith(f"{key}.") for fixed in _RESERVED_KEYS):
                raise InputError(f"--set {key}: unlearn relies on it. To change it, use lethe-ray sweep on sweep.yaml.")

    @property
    def is_wanted(self) -> bool:
        """Whether the user asks for a search. Otherwise the request is steered."""
        defaults = {"resources": {"cpus_per_trial": 1, **self.resources}}
        given = self._config(defaults).apply(self._overrides_of("resources")).values.get("resources")
        resources = given if isinstance(given, dict) else {}
        if resources.get("runner", "auto") not in ("auto", "local") or resources.get("workers_per_trial", 1) != 1:
            return True  # only a search has Ray's workers
        sections = {key.partition(".")[0] for key in self._keys}
        return self.trials is not None or not sections.isdisjoint(("methods", "search", "metrics"))

    def without_methods(self) -> RawConfig:
        """Return the sweep's config without its methods, which depend on the model."""
        return self._config({}).apply(self._overrides_of("scenario"))

    def steered(self, methods: Mapping[str, Any]) -> RawConfig:
        """Return the config of a sweep that runs each of these methods once."""
        own = {"search": {"objectives": {"holdout_gap": "min"}}, "seeds": STEERING_SEEDS}
        resources = {"runner": "local", **self.resources}
        return self._config({"methods": methods, "resources": resources} | own).apply(self.overrides)

    def sweep(self, parameters: int, patches: int | None, cores: int, begun_with: Collection[str]) -> RawConfig:
        """Return the search's config.

        Args:
            parameters: The number of the model's parameters.
            patches: The number of patches that LetheViT can mask, if any.
            cores: The cores of each job.
            begun_with: The methods of the search that is in the folder already.
        """
        # A rule of thumb: larger models need a smaller lr. A fine-tuned DINOv2-S already collapses at 1e-4.
        max_lr = min(2e-2, max(1e-4, 2000 / parameters))
        lr, forget_lr = _lr_range(max_lr / 30, max_lr), _lr_range(max_lr / 300, max_lr / 3)
        common = {"optimizer": "adamw", "schedule": "cosine", "epochs": EPOCHS, "batch_size": BATCH_SIZE, "lr": lr}
        former = {"ft": common, "salun": common, "ga_ft": common | {"ga_epochs": 1, "ga_lr": forget_lr}}
        if patches is not None and patches > 1:
            ratio = max(0.05, math.ceil(10_000 / patches) / 10_000)
            former["lethevit"] = common | {"cl_epochs": 1, "cl_lr": forget_lr, "mask_ratio": ratio}
        shorter = common | {"search": "default", "epochs": 3}
        leading = {"mimic": {"search": "default"}, "neggrad_plus": shorter, "qmul": shorter}
        named = {key.split(".")[1] for key in self._keys if key.startswith("methods.")}
        # Earlier releases searched the former methods. Their folders, and command lines that name those, still do.
        is_former = former.keys() <= {*begun_with} or (named & former.keys() and not named & leading.keys())
        methods = (former if is_former else leading) | {
            name: one for name, one in (former | leading).items() if name in named
        }
        resources = {"cpus_per_trial": cores, **self.resources}
        return self._config({"methods": methods, "resources": resources}).apply(self.overrides)

    @property
    def _keys(self) -> list[str]:
        return [assignment.partition("=")[0].strip() for assignment in self.overrides]

    def _overrides_of(self, section: str) -> Mapping[str, Any] | list[str]:
        given = self.overrides
        own = [text for text, key in zip(given, self._keys, strict=True) if key.partition(".")[0] == section]
        return {key: given[key] for key in own} if isinstance(given, Mapping) else own

    def _config(self, more: dict[str, Any]) -> RawConfig:
        limits = {"accuracy_drop": {"max": self.max_accuracy_drop}, "improvement": {"min": _LEAST_IMPROVEMENT}}
        sweep = {
            "name": SweepFolder.IN_REQUEST,
            "storage": str(self.folder),
            "scenario": {"type": "deletion", **self.scenario},
            "search": {"trials": self.trials or TRIALS, "objectives": {"holdout_gap": "min"}, "require": limits},
            "seeds": {"search": [0], "final": [1]},
        }
        return RawConfig.read(sweep | more)


def _lr_range(low: float, high: float) -> dict[str, float]:
    return {"min": float(f"{low:.1g}"), "max": float(f"{high:.1g}"), "log": True}
