"""What a worker provides to the job that it runs."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

import torch

from lethe_ray.data.arrays import Images
from lethe_ray.data.images import ImageSet
from lethe_ray.storage.records import Curves, Scalar
from lethe_ray.training.distributed import DistributedContext
from lethe_ray.training.speed import SpeedSettings

T = TypeVar("T")


class WorkerCache:
    """Keeps expensive values from one job of a worker to the next. Each slot holds only its latest value."""

    def __init__(self) -> None:
        self.slots: dict[str, tuple[object, Any]] = {}

    def get(self, slot: str, key: object, make: Callable[[], T]) -> T:
        if slot not in self.slots or self.slots[slot][0] != key:
            self.slots.pop(slot, None)  # frees its memory first
            self.slots[slot] = key, make()
        return cast(T, self.slots[slot][1])


@dataclass(frozen=True)
class WorkerRuntime:
    """The device, process group, checkpoint hooks and cache of one job."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    on_epoch: Callable[[int, Curves, Callable[[], bytes]], None] = lambda epochs, curves, checkpoint: None
    """A hook that gets the number of finished epochs, the curves so far, and a function that makes a checkpoint."""
    checkpoint: bytes | None = None
    """The checkpoint to resume from."""
    distributed: DistributedContext = field(default_factory=DistributedContext)
    speed: SpeedSettings = field(default_factory=SpeedSettings)
    cache: WorkerCache = field(default_factory=WorkerCache)

    @classmethod
    def on_best_device(cls) -> Self:
        return cls(torch.device("cuda" if torch.cuda.is_available() else "cpu"))

    def describe(self) -> dict[str, Scalar]:
        """Return a record's `environment`."""
        device = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"
        environment: dict[str, Scalar] = {"device": device, "threads": torch.get_num_threads()}
        environment |= {"torch": str(torch.__version__), "workers": self.distributed.size, "node": socket.gethostname()}
        if (precision := self.speed.precision_on(self.device)) != "fp32":
            environment["precision"] = precision
        if gpus := os.environ.get("CUDA_VISIBLE_DEVICES"):
            environment["visible_gpus"] = gpus
        return environment

    def image_set(self, key: str, images: Images) -> ImageSet:
        """Return the images on the device, where they stay for later jobs with this key."""
        return self.cache.get("images", (key, self.device), lambda: ImageSet.on(self.device, images))
