"""The training state of one job: its seed, clock, curves and checkpoints."""

import copy
import io
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from lethe_ray.storage import digest
from lethe_ray.storage.records import FORMAT_VERSION, Curves
from lethe_ray.training.branches import Branches, BranchPoint
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed
from lethe_ray.training.speed import Accelerator

_CPU = torch.device("cpu")
_MEMO_SIZE = 4


class Context:
    """The state that the `fit` calls of one run share. A method passes it to each, and may read `seed` and `device`."""

    def __init__(
        self,
        seed: int,
        runtime: WorkerRuntime | None = None,
        *,
        augment: bool = False,
        monitor: Callable[[], dict[str, float]] = dict,
        memo: dict[str, Any] | None = None,
        branches: Branches | None = None,
    ) -> None:
        torch.optim.SGD([torch.zeros(1)])  # a process's first optimizer spends seconds on imports, which are not timed
        self.seed = seed
        self.augment = augment
        self.curves: Curves = {}
        self._runtime = runtime or WorkerRuntime()
        self.device, self.distributed = self._runtime.device, self._runtime.distributed
        self.accelerator = Accelerator(self._runtime.speed, self.device)
        self._monitor = monitor
        self._memo = memo
        self._branches = None if self._runtime.checkpoint else branches
        self._shared_fit: tuple[Recipe, float] | None = None
        self.result: dict[str, Any] | None = None
        """What `final_checkpoint` was given, if the run goes on from that checkpoint."""
        self._epochs = 0
        self._earlier_seconds = 0.0
        self._stages: list[dict[str, Any]] = []
        self._last_fit: tuple[torch.optim.Optimizer | None, int] = None, -1
        self._task_checkpoint: tuple[int, dict[str, Any]] | None = None
        saved = self._runtime.checkpoint and _load(self._runtime.checkpoint, _CPU)
        if saved and saved.get("format_version", 1) <= FORMAT_VERSION:
            self._stages, self.curves = saved["stages"], saved["curves"]
            self._epochs, self._earlier_seconds = saved["epochs"], saved["seconds"]
            self._task_checkpoint, self.result = saved.get("settled"), saved.get("result")
        _seed_everything(derive_seed(seed, "start"))
        self._stage = self._task_checkpoint[0] if self._task_checkpoint else -1
        self._started: float | None = self._now()

    @property
    def seconds(self) -> float:
        """The time spent so far, without that of monitoring, reporting and checkpoints."""
        return self._earlier_seconds + (0 if self._started is None else self._now() - self._started)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock inside the block."""
        self._earlier_seconds, self._started = self.seconds, None
        try:
            yield
        finally:
            self._started = self._now()

    def cached(self, compute: Callable[[], torch.Tensor], *key: Any) -> torch.Tensor:
        """Return `compute()`, which may depend only on the Original, the data, the seed and `key`. Do not modify it.

        A worker's later trials reuse the value but are charged its time, so `seconds` stays a method's whole cost.
        """
        if self._memo is None:
            return compute()
        if (name := digest(key)) in self._memo:
            value, seconds = self._memo[name] = self._memo.pop(name)
            self._earlier_seconds += seconds
        else:
            began, value = self.seconds, compute().cpu()
            self._memo[name] = value, self.seconds - began
            if len(self._memo) > _MEMO_SIZE:
                del self._memo[next(iter(self._memo))]
        return cast(torch.Tensor, value.to(self.device))

    def reseed(self, purpose: str) -> None:
        """Seed the global generators. Call it before any draw between two fits, so that a resumed run draws the same.

        Args:
            purpose: Any word. Different words give unrelated random streams.
        """
        _seed_everything(derive_seed(self.seed, self._stage, purpose))

    def branch(self, recipe: Recipe, steps_per_epoch: int) -> None:
        """Before a run's first `fit`, take over the epochs that an earlier trial shares with it, and their time."""
        if self._branches is None or self._stages:
            return
        with self.paused():
            self._shared_fit = recipe, self.seconds
            if point := self._branches.find(recipe, steps_per_epoch):
                self._stages, self.curves = [_snapshot(point.stage)], copy.deepcopy(point.curves)
                self._epochs = point.stage["epochs"]
                self._earlier_seconds += point.seconds

    def begin_stage(self, model: nn.Module, optimizer: torch.optim.Optimizer | None = None) -> int:
        """Start the next `fit`, restore its state from the checkpoint, and return the number of finished epochs."""
        self._stage += 1
        if self._stage == len(self._stages):
            self._stages.append({"epochs": 0})
        saved = self._stages[self._stage]
        if saved["epochs"]:
            model.load_state_dict(saved["model"])
            if optimizer is not None and saved["optimizer"]:
                optimizer.load_state_dict(saved["optimizer"])
        return int(saved["epochs"])

    def begin_epoch(self, epoch: int) -> torch.Generator:
        """Seed an epoch from its index, so that a checkpoint needs no random state. Return the data's generator."""
        _seed_everything(derive_seed(self.seed, self._stage, epoch, "model"))
        return torch.Generator().manual_seed(derive_seed(self.seed, self._stage, epoch, "data"))

    def end_epoch(self, model: nn.Module, optimizer: torch.optim.Optimizer | None, values: dict[str, float]) -> None:
        with self.paused():
            # Every stage keeps its last weights, so what a method computes between two fits comes out the same.
            # This cannot wait for a checkpoint, since a worker may skip the one at the end of a stage.
            state = {"model": model.state_dict(), "optimizer": optimizer and optimizer.state_dict()}
            self._stages[self._stage] |= _snapshot(state)
            if optimizer is self._last_fit[0] and self._stage != self._last_fit[1] >= 0:
                self._stages[self._last_fit[1]]["optimizer"] = None  # this stage's state has replaced it
            self._last_fit = optimizer, self._stage
            self._epochs += 1
            self._stages[self._stage]["epochs"] += 1
            for name, value in (values | self._monitor()).items():
                if math.isfinite(value):
                    self.curves.setdefault(name, []).append((self._epochs, float(f"{value:.6g}")))
            if self._branches and self._shared_fit and self._stage == 0:
                (recipe, began), stage = self._shared_fit, dict(self._stages[0])
                self._branches.keep(BranchPoint(recipe, stage, copy.deepcopy(self.curves), self.seconds - began))
            self._runtime.on_epoch(self._epochs, self.curves, self._checkpoint)

    def save_task_checkpoint(self, state: dict[str, Any]) -> None:
        """Offer the worker a checkpoint in which `state` replaces all the stages so far. Later ones keep it too."""
        with self.paused():
            self._task_checkpoint = self._stage, _copy(state, _CPU)
            self._stages[: self._stage + 1] = [{"epochs": 0} for _ in range(self._stage + 1)]
            self._runtime.on_epoch(self._epochs, self.curves, self._checkpoint)

    def task_checkpoint(self) -> dict[str, Any] | None:
        """Return the state last given to `save_task_checkpoint`, if any. The caller must resume from it."""
        with self.paused():
            return _copy(self._task_checkpoint[1], self.device) if self._task_checkpoint else None

    def final_checkpoint(self, result: dict[str, Any]) -> bytes:
        """Return the checkpoint of a run that has trained to its end, with `result` in place of the stages."""
        return self._checkpoint(stages=[], result=result)

    def _checkpoint(self, **changes: Any) -> bytes:
        state = {"stages": self._stages, "curves": self.curves, "epochs": self._epochs, "seconds": self.seconds}
        return _save(state | {"settled": self._task_checkpoint, "format_version": FORMAT_VERSION} | changes)

    def _now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()


def _seed_everything(seed: int) -> None:
    """Seed torch, and also NumPy and `random`, which a user's method may draw from."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def _save(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def _load(content: bytes, device: torch.device) -> dict[str, Any]:
    return cast(dict[str, Any], torch.load(io.BytesIO(content), map_location=device, weights_only=True))


def _copy(state: dict[str, Any], device: torch.device) -> dict[str, Any]:
    return _load(_save(state), device)


def _snapshot(state: Any) -> Any:
    """Copy a state dict to the CPU. This is much faster than `_copy`."""
    if isinstance(state, dict):
        return {key: _snapshot(value) for key, value in state.items()}
    return state.detach().to(_CPU, copy=True) if isinstance(state, torch.Tensor) else state
