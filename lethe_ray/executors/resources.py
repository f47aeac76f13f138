"""Decides each job's resources and runner, and how many workers fit. It needs no running Ray."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lethe_ray.config.settings import Resources
from lethe_ray.errors import BadValue, counted
from lethe_ray.lazy import torch
from lethe_ray.storage.records import Precision


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float

    @classmethod
    def here(cls, *, count_gpus: bool = True) -> "Node":
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return cls(cores, torch.cuda.device_count() if count_gpus else 0)


@dataclass(frozen=True)
class ResourcePlan:
    """The `resources` section, resolved for the nodes at hand. `cpus` and `gpus` are per worker."""

    runner: Literal["actor", "train", "local"]
    cpus: int
    gpus: float
    workers: int = 1
    precision: Precision | Literal["auto"] = "auto"
    compile: bool | None = None

    @classmethod
    def of(cls, resources: Resources, nodes: Sequence[Node]) -> "ResourcePlan":
        most_gpus = max((node.gpus for node in nodes if node.cpus), default=0)
        gpus = min(1.0, most_gpus) if resources.gpus_per_trial is None else resources.gpus_per_trial
        workers = resources.workers_per_trial
        automatic: Literal["actor", "train"] = "train" if gpus == 1 or workers > 1 else "actor"
        runner = automatic if resources.runner == "auto" else resources.runner
        return cls(runner, resources.cpus_per_trial, gpus, workers, resources.precision, resources.compile)

    def check_fits(self, node: Node) -> None:
        """Raise `BadValue` if a job does not fit this single machine. Clusters are not checked, since they may grow."""
        if self.gpus > node.gpus:
            problem = f"asks for more GPUs than exist: this machine has {node.gpus:g}. Lower it, or use auto."
            raise BadValue(("resources", "gpus_per_trial"), problem)
        if self.cpus > node.cpus:
            problem = f"asks for more cores than exist: this machine has {node.cpus:g}. Lower it."
            raise BadValue(("resources", "cpus_per_trial"), problem)
        if self.workers > (max_workers := self.max_workers([node])):
            problem = f"this machine has room for {counted(max_workers, 'worker')} with {self._per_worker}. Lower it."
            raise BadValue(("resources", "workers_per_trial"), problem)

    @property
    def bundle(self) -> dict[str, float]:
        """The Ray resources that one worker reserves."""
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def max_workers(self, nodes: Sequence[Node]) -> int:
        """Return how many workers fit. A fractional GPU cannot span two GPUs, so each is counted on its own."""
        per_gpu = math.floor(1 / self.gpus + 1e-9) if self.gpus else 0
        return int(sum(min(node.cpus // self.cpus, node.gpus * per_gpu if self.gpus else math.inf) for node in nodes))

    def need(self, workers: int) -> str:
        return f"{counted(workers, 'worker')} with {self._per_worker}{' each' if workers > 1 else ''}"

    def describe(self, max_workers: int) -> str:
        runner = {"train": "on Ray Train", "actor": "on reused Tune actors", "local": "in this process"}[self.runner]
        each = self.need(self.workers) if self.workers > 1 else self._per_worker
        return f"{max_workers // self.workers} at a time {runner}, each with {each}"

    @property
    def _per_worker(self) -> str:
        return counted(self.cpus, "core") + (f" and {self.gpus:g} GPU" if self.gpus else "")


def check_fits_here(resources: Resources) -> None:
    """Raise `BadValue` if this machine is too small. Counting GPUs needs torch, so it is done only if it matters."""
    node = Node.here(count_gpus=bool(resources.gpus_per_trial) or resources.workers_per_trial > 1)
    ResourcePlan.of(resources, [node]).check_fits(node)
