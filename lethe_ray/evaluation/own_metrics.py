"""A user's own metrics: functions of a finished run, which the `metrics` section of a sweep file names."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from lethe_ray.errors import BadValue
from lethe_ray.lazy import torch
from lethe_ray.storage import digest
from lethe_ray.storage.records import Metric, Metrics, Split
from lethe_ray.training.seeds import derive_seed
from lethe_ray.user_code.target import Target

if TYPE_CHECKING:
    from lethe_ray.data.images import ImageSet
    from lethe_ray.models.classifier import Classifier


class Run:
    """The argument of a user's metric. Its models are private copies in evaluation mode.

    Attributes:
        forget: The images to forget.
        retain: The other training images.
        held_out: Validation images in the search, and test images on the final seeds.
        seed: The run's seed.
        split: Which of the two `held_out` is.
    """

    def __init__(
        self, models: Callable[[str], Classifier | None], parts: Mapping[str, ImageSet], seed: int, split: Split
    ) -> None:
        self._models, self.seed, self.split = models, seed, split
        self.forget, self.retain, self.held_out = parts["forget"], parts["retain"], parts["test"]

    @cached_property
    def model(self) -> Classifier | None:
        """The model to measure, which may be a reference model."""
        return self._models("model")

    @cached_property
    def original(self) -> Classifier | None:
        return self._models("original")

    @cached_property
    def retrain(self) -> Classifier | None:
        """Retrain, or `None` in a deletion."""
        return self._models("retrain")


@dataclass(frozen=True)
class OwnMetrics:
    targets: dict[str, Target] = field(default_factory=dict)

    @property
    def key(self) -> str | None:
        """A digest of the names and the code, which becomes part of each scenario's key."""
        return (
            digest({name: [one.name.partition(":")[2], one.code.key] for name, one in self.targets.items()})
            if self.targets
            else None
        )

    @property
    def files(self) -> dict[str, bytes]:
        return {file: text for one in self.targets.values() for file, text in one.code.files.items()}

    def describe(self) -> dict[str, Metric]:
        texts = {name: inspect.getdoc(one.load()) or f"Computed by {one.name}." for name, one in self.targets.items()}
        return {
            name: Metric(description=text.splitlines()[0], headline=True, decimals=3) for name, text in texts.items()
        }

    def compute(self, run: Callable[[], Run]) -> Metrics:
        """Call each function on a run of its own, so that none sees what another did to a model."""
        values = {}
        for name, target in self.targets.items():
            given = run()
            torch.manual_seed(derive_seed(given.seed, "metric", name))
            value = target.load()(given)
            try:
                values[name] = float(value)
            except (TypeError, ValueError, RuntimeError):
                raise TypeError(f"the metric {name} returned a {type(value).__name__}. Return one number.") from None
            if not math.isfinite(values[name]):
                raise ValueError(f"the metric {name} returned {values[name]}. Return a finite number.")
        return values


def check_signature(target: Target) -> None:
    try:
        inspect.signature(target.load()).bind("run")
    except (TypeError, ValueError):
        raise BadValue((), f"{target.name} must be a function of one argument, the run.") from None
