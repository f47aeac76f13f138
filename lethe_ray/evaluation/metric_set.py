"""The type of an entry in the metric registry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from lethe_ray.storage.records import Metric, Metrics

Run = TypeVar("Run")


@dataclass(frozen=True)
class MetricSet(Generic[Run]):
    """Metrics that one function computes together. It leaves out any that a run does not have."""

    descriptions: Mapping[str, Metric]
    compute: Callable[[Run], Metrics]
