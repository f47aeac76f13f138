"""Mixed precision and compiling for the training steps of a classifier. Evaluation stays in full precision."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

from lethe_ray.models import fast_vit
from lethe_ray.models.classifier import Classifier
from lethe_ray.storage.records import Precision
from lethe_ray.training.precision import DTYPES, best_on_gpu, tf32

logger = logging.getLogger(__name__)
BatchT = TypeVar("BatchT")
STEPS_THAT_REPAY = 5000
"""This is a guess, not measured on a GPU: compiling takes half a minute, and saves milliseconds in each step."""
COMPILER_REMEDY = (
    "Compiling needs a C and C++ compiler and Python.h on every worker (on Debian or Ubuntu, the packages "
    "build-essential and python3-dev). Install them, or set resources.compile to false."
)


@cache
def compiler_problem(device: torch.device) -> str | None:
    """Return why `torch.compile` fails here, if it does. It needs tools that pip does not install."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # each missing tool has an error of its own
        return cause_of(error)
    return None


def cause_of(error: BaseException) -> str:
    """Return the first paragraph of a torch error, on one line. The rest is advice on debugging torch."""
    return " ".join(str(error).strip().partition("\n\n")[0].split())[:300].rstrip(".") or type(error).__name__


@dataclass(frozen=True)
class SpeedSettings:
    precision: Precision | Literal["auto"] = "auto"
    compile: bool | None = None
    """`None` stands for `auto` in a sweep file."""

    def precision_on(self, device: torch.device) -> Precision:
        """Resolve `auto`. On a CPU it is fp32: only the driver may choose bf16, which changes a scenario's keys."""
        if self.precision != "auto":
            return self.precision
        return best_on_gpu(device) if device.type == "cuda" else "fp32"


class AmpStepper:
    """Takes the optimizer's steps of one epoch. Its loss scale starts afresh, so a checkpoint need not hold it."""

    def __init__(self, dtype: torch.dtype | None, device: torch.device) -> None:
        self._scaler = torch.GradScaler(device.type, init_scale=2.0**10, enabled=dtype is torch.float16)

    def scaled(self, loss: Callable[[BatchT], Tensor]) -> Callable[[BatchT], Tensor]:
        return lambda batch: self._scaler.scale(loss(batch))

    def step(self, optimizer: torch.optim.Optimizer, scaled_loss: Tensor) -> Tensor:
        """Update the parameters, and return the unscaled loss."""
        scale = self._scaler.scale(torch.ones_like(scaled_loss)) if self._scaler.is_enabled() else 1
        for parameter in (one for group in optimizer.param_groups for one in group["params"]):
            if parameter.grad is not None and parameter.grad.stride() != parameter.stride():  # a loss may have set it
                parameter.grad = torch.empty_like(parameter).copy_(parameter.grad)
        self._scaler.step(optimizer)
        self._scaler.update()
        return scaled_loss / scale


class Accelerator:
    """Applies the speed settings in one job. Nothing in it depends on what the worker ran before."""

    def __init__(self, speed: SpeedSettings, device: torch.device) -> None:
        self._speed, self._device = speed, device
        self._compiled_for: set[tuple[str, int]] = set()

    def should_compile(self, model: nn.Module, steps: int) -> bool:
        """Return whether to compile a `fit` of this many steps. Where `auto` would and cannot, it logs why."""
        repays = self._device.type == "cuda" and steps >= STEPS_THAT_REPAY
        wanted = repays if self._speed.compile is None else self._speed.compile
        if not (wanted and isinstance(model, Classifier) and fast_vit.applies(model.network)):
            return False
        if self._speed.compile is None and (problem := compiler_problem(self._device)):
            logger.warning("A worker cannot compile (%s), so it trains more slowly. %s", problem, COMPILER_REMEDY)
            return False
        return True

    def will_compile(self, model: nn.Module, batch_size: int) -> bool:
        """Return whether the next step may be spent on compiling, which is no part of a method's time."""
        if not (isinstance(model, Classifier) and model.training_block):
            return False
        if not self._compiled_for:
            torch.compiler.reset()  # the batch sizes of earlier jobs would make torch choose slower code for any size
        new = (model.architecture, batch_size) not in self._compiled_for
        self._compiled_for.add((model.architecture, batch_size))
        return new

    @contextmanager
    def epoch(self, model: nn.Module, *, compiled: bool) -> Iterator[AmpStepper]:
        """Speed up a `Classifier`. The continual methods' models are small, and their losses need full precision."""
        if not isinstance(model, Classifier):
            yield AmpStepper(None, self._device)
            return
        dtype = DTYPES[self._speed.precision_on(self._device)]
        model.training_dtype, model.training_block = dtype, torch.compile(fast_vit.run_block) if compiled else None
        try:
            # TF32 is for what autocast leaves alone, and for a method's teacher.
            with tf32(allowed=dtype is not None and self._device.type == "cuda"):
                yield AmpStepper(dtype, self._device)
        finally:
            model.training_dtype = model.training_block = None
