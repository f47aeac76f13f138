"""What the stretches of training in one job share: its seed, clock, curves and checkpoints."""

import io
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from lethe_ray.records import Curves
from lethe_ray.storage import digest


@dataclass(frozen=True)
class Host:
    """What a runner lends to a job."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    on_epoch: Callable[[int, Curves, Callable[[], bytes]], None] = lambda epochs, curves, checkpoint: None
    """Gets the epochs done, the curves so far, and a function that makes a checkpoint if the runner wants one."""
    checkpoint: bytes | None = None
    """One of those checkpoints, to go on from."""


def derive_seed(*parts: int | str) -> int:
    """Unrelated seeds for the different uses of one seed."""
    return int(digest(parts)[:8], 16)


class Context:
    """A method passes this to each `fit`. Its clock starts when it is made."""

    def __init__(
        self,
        seed: int,
        host: Host | None = None,
        *,
        augment: bool = False,
        monitor: Callable[[], dict[str, float]] = dict,
    ) -> None:
        self.seed = seed
        self.augment = augment
        self.curves: Curves = {}
        self._host = host or Host()
        self._monitor = monitor
        self._epochs = 0
        self._earlier_seconds = 0.0
        self._stage = -1
        self._stages: list[dict[str, Any]] = []
        if self._host.checkpoint is not None:
            saved = torch.load(io.BytesIO(self._host.checkpoint), map_location="cpu", weights_only=True)
            self._stages, self.curves = saved["stages"], saved["curves"]
            self._epochs, self._earlier_seconds = saved["epochs"], saved["seconds"]
        torch.manual_seed(derive_seed(seed, "start"))
        self._started = self._now()

    @property
    def seconds(self) -> float:
        """Time spent so far, less that of monitoring, reporting and checkpoints."""
        return self._earlier_seconds + self._now() - self._started

    def begin_stage(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Starts the next `fit`, and returns how many of its epochs a checkpoint has already done."""
        self._stage += 1
        if self._stage == len(self._stages):
            self._stages.append({"epochs": 0})
        saved = self._stages[self._stage]
        if saved["epochs"]:
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
        return int(saved["epochs"])

    def begin_epoch(self, epoch: int) -> torch.Generator:
        """Seeds an epoch from its place alone, so a checkpoint needs no random state. Returns the data's generator."""
        torch.manual_seed(derive_seed(self.seed, self._stage, epoch, "model"))
        return torch.Generator().manual_seed(derive_seed(self.seed, self._stage, epoch, "data"))

    def end_epoch(self, model: nn.Module, optimizer: torch.optim.Optimizer, values: dict[str, float]) -> None:
        self._earlier_seconds = self.seconds
        self._epochs += 1
        self._stages[self._stage]["epochs"] += 1
        for name, value in (values | self._monitor()).items():
            if math.isfinite(value):
                self.curves.setdefault(name, []).append((self._epochs, float(f"{value:.6g}")))
        self._host.on_epoch(self._epochs, self.curves, lambda: self._checkpoint(model, optimizer))
        self._started = self._now()

    def _checkpoint(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> bytes:
        # Earlier stages keep their last weights, so what a method computes between two fits comes out the same.
        weights = {name: value.detach().to("cpu", copy=True) for name, value in model.state_dict().items()}
        self._stages[self._stage] |= {"model": weights, "optimizer": optimizer.state_dict()}
        state = {"stages": self._stages, "curves": self.curves, "epochs": self._epochs}
        buffer = io.BytesIO()
        torch.save(state | {"seconds": self._earlier_seconds}, buffer)
        return buffer.getvalue()

    def _now(self) -> float:
        if self._host.device.type == "cuda":
            torch.cuda.synchronize(self._host.device)
        return time.perf_counter()
