"""Mixed precision and compilation for the training steps of a classifier. Measuring always stays in full precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

from lethe_ray.models import lean
from lethe_ray.models.classifier import Classifier
from lethe_ray.records import Precision
from lethe_ray.training.compiler import COMPILER_REMEDY, compiler_problem
from lethe_ray.training.precision import DTYPES, best_on_gpu, tf32

Given = TypeVar("Given")
STEPS_THAT_REPAY = 5000
"""A guess that no GPU has checked: half a minute to compile, against some milliseconds saved in each step."""


@dataclass(frozen=True)
class Speed:
    precision: Precision | Literal["auto"] = "auto"
    compile: bool | None = None
    """`None` is `auto`."""

    def fixed_to(self, precision: Precision | None) -> "Speed":
        """With a scenario's own precision, if it has one."""
        return replace(self, precision=precision or self.precision)

    def precision_on(self, device: torch.device) -> Precision:
        """On a CPU, `auto` is fp32 here. Only the driver may choose bf16, since that changes a scenario's keys."""
        if self.precision != "auto":
            return self.precision
        return best_on_gpu(device) if device.type == "cuda" else "fp32"


class _Worker:
    """What this process has done so far."""

    steps = 0
    compiled_for: set[tuple[object, ...]] = set()


class Stepper:
    """Takes the optimizer's steps of one epoch. Its loss scale starts afresh, so a checkpoint need not hold it."""

    def __init__(self, model: nn.Module, dtype: torch.dtype | None, compiled: bool, device: torch.device) -> None:
        self._model, self._dtype, self._compiled = model, dtype, compiled
        self._scaler = torch.GradScaler(device.type, init_scale=2.0**10, enabled=dtype is torch.float16)

    def scaled(self, loss: Callable[[Given], Tensor]) -> Callable[[Given], Tensor]:
        return lambda batch: self._scaler.scale(loss(batch))

    def will_compile(self, batch_size: int) -> bool:
        """Whether this step may be spent on compiling, which is no part of a method's time."""
        if not self._compiled:
            return False
        key = getattr(self._model, "architecture", None), self._dtype, batch_size
        new = key not in _Worker.compiled_for
        _Worker.compiled_for.add(key)
        return new

    def step(self, optimizer: torch.optim.Optimizer, scaled_loss: Tensor) -> Tensor:
        """Returns the loss without its scale."""
        loss = (
            scaled_loss / self._scaler.scale(torch.ones_like(scaled_loss)) if self._scaler.is_enabled() else scaled_loss
        )
        for parameter in (one for group in optimizer.param_groups for one in group["params"]):
            if parameter.grad is not None and parameter.grad.stride() != parameter.stride():  # a loss may have set it
                parameter.grad = torch.empty_like(parameter).copy_(parameter.grad)
        self._scaler.step(optimizer)
        self._scaler.update()
        _Worker.steps += 1
        return loss


def should_compile(
    model: nn.Module, speed: Speed, device: torch.device, steps_left: int, note: Callable[[str], None]
) -> bool:
    """For a job with one worker. Where `auto` would compile and cannot, it goes on without, and says so to `note`."""
    repays = device.type == "cuda" and _Worker.steps + steps_left >= STEPS_THAT_REPAY
    wanted = repays if speed.compile is None else speed.compile
    if not (wanted and isinstance(model, Classifier) and lean.applies(model.network)):
        return False
    if speed.compile is None and (problem := compiler_problem(device)):
        note(f"A worker cannot compile ({problem}), so it trains more slowly. {COMPILER_REMEDY}")
        return False
    return True


@contextmanager
def accelerated(model: nn.Module, speed: Speed, device: torch.device, *, compiled: bool) -> Iterator[Stepper]:
    """Other models are left alone. Those of the continual methods are small, and their losses need full precision."""
    if not isinstance(model, Classifier):
        yield Stepper(model, None, False, device)
        return
    dtype = DTYPES[speed.precision_on(device)]
    model.training_dtype, model.training_block = dtype, _compiled_block() if compiled else None
    try:
        # TF32 is for what autocast leaves alone, and for a method's teacher.
        with tf32(allowed=dtype is not None and device.type == "cuda"):
            yield Stepper(model, dtype, compiled, device)
    finally:
        model.training_dtype = model.training_block = None


def forget_compiled_code() -> None:
    """Makes the next compiled step start afresh, as in a new process."""
    torch.compiler.reset()
    _Worker.compiled_for.clear()


@cache
def _compiled_block() -> Callable[[nn.Module, Tensor], Tensor]:
    """One graph serves every block of every model of that shape, so a worker compiles once for all its trials."""
    return torch.compile(lean.run_block)
