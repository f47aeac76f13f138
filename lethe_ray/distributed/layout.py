"""With which resources and on which runner jobs run, and how many workers fit. Needs no running Ray."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from lethe_ray.errors import BadValue, counted
from lethe_ray.search.jobs import Job
from lethe_ray.search.settings import Resources
from lethe_ray.training.speed import Speed


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float

    @classmethod
    def here(cls) -> "Node":
        import torch

        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return cls(cores, torch.cuda.device_count())


@dataclass(frozen=True)
class Layout:
    runner: Literal["actor", "train"]
    cpus: int
    gpus: float
    """Like `cpus`, for each worker."""
    workers: int = 1
    speed: Speed = field(default_factory=Speed)

    @classmethod
    def of(cls, resources: Resources, nodes: Sequence[Node]) -> "Layout":
        most_gpus = max((node.gpus for node in nodes if node.cpus), default=0)
        gpus = min(1.0, most_gpus) if resources.gpus_per_trial is None else resources.gpus_per_trial
        workers = resources.workers_per_trial
        automatic: Literal["actor", "train"] = "train" if gpus == 1 or workers > 1 else "actor"
        runner = automatic if resources.runner == "auto" else resources.runner
        return cls(runner, resources.cpus_per_trial, gpus, workers, Speed(resources.precision, resources.compile))

    def check_fits(self, node: Node) -> None:
        """For a machine on its own. A cluster may still grow."""
        if self.gpus > node.gpus:
            raise BadValue(
                ("resources", "gpus_per_trial"),
                f"asks for more GPUs than exist: this machine has {node.gpus:g}. Lower it, or use auto.",
            )
        if self.cpus > node.cpus:
            raise BadValue(
                ("resources", "cpus_per_trial"),
                f"asks for more cores than exist: this machine has {node.cpus:g}. Lower it.",
            )
        if self.workers > (places := self.places([node])):
            raise BadValue(
                ("resources", "workers_per_trial"),
                f"this machine has room for {counted(places, 'worker')} with {self._each}. Lower it.",
            )

    @property
    def bundle(self) -> dict[str, float]:
        """What one worker reserves."""
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    @property
    def tests_workers(self) -> bool:
        """Whether jobs depend on more of a node than pip installs: a GPU's driver and libraries, or a compiler."""
        return self.gpus > 0 or bool(self.speed.compile)

    def places(self, nodes: Sequence[Node]) -> int:
        """How many workers fit. A share of a GPU cannot span two cards, so each card is counted on its own."""
        on_a_card = math.floor(1 / self.gpus + 1e-9) if self.gpus else 0
        return int(sum(min(node.cpus // self.cpus, node.gpus * on_a_card if self.gpus else math.inf) for node in nodes))

    def workers_of(self, job: Job) -> int:
        return self.workers if job.data_parallel else 1

    def need(self, workers: int) -> str:
        return f"{counted(workers, 'worker')} with {self._each}{' each' if workers > 1 else ''}"

    def describe(self, places: int) -> str:
        runner = "Ray Train" if self.runner == "train" else "reused Tune actors"
        each = self.need(self.workers) if self.workers > 1 else self._each
        return f"{places // self.workers} at a time on {runner}, each with {each}"

    @property
    def _each(self) -> str:
        return counted(self.cpus, "core") + (f" and {self.gpus:g} GPU" if self.gpus else "")
