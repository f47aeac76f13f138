"""How many jobs run at once, with which resources and on which runner. Needs no running Ray."""

import math
import os
from dataclasses import dataclass
from typing import Literal

from lethe_ray.errors import BadValue, counted
from lethe_ray.search.settings import Resources

RETRIES = 2
"""How often a job is started again after its worker dies or its storage fails."""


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
    slots: int

    @classmethod
    def of(cls, resources: Resources, nodes: list[Node]) -> "Layout":
        most_gpus = max(node.gpus for node in nodes)
        gpus = min(1.0, most_gpus) if resources.gpus_per_trial is None else resources.gpus_per_trial
        if gpus > most_gpus:
            raise BadValue(
                ("resources", "gpus_per_trial"),
                f"asks for more GPUs than exist: the most on one machine is {most_gpus:g}. Lower it, or use auto.",
            )
        if gpus > 1:
            raise BadValue(("resources", "gpus_per_trial"), "a trial computes on one GPU. Use 1 or a fraction.")
        cpus = resources.cpus_per_trial
        # A share of a GPU cannot span two cards, so each card is counted on its own.
        slots = sum(
            min(node.cpus // cpus, node.gpus * math.floor(1 / gpus + 1e-9) if gpus else math.inf) for node in nodes
        )
        if slots < 1:
            most_cpus = max(node.cpus for node in nodes if node.gpus >= gpus)
            raise BadValue(
                ("resources", "cpus_per_trial"),
                f"asks for more cores than exist: the most on one suitable machine is {most_cpus:g}. Lower it.",
            )
        automatic: Literal["actor", "train"] = "train" if gpus == 1 else "actor"
        return cls(automatic if resources.runner == "auto" else resources.runner, cpus, gpus, int(slots))

    def __str__(self) -> str:
        runner = "Ray Train" if self.runner == "train" else "reused Tune actors"
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        return f"{self.slots} at a time on {runner}, each with {counted(self.cpus, 'core')}{gpus}"
