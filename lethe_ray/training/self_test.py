"""A few training steps with a sweep's own model, which find a faulty worker before any long job starts."""

import copy
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import nn

from lethe_ray.data.images import Batch
from lethe_ray.data.mixture import Mixture
from lethe_ray.errors import Diverged, SelfTestError
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit, outputs
from lethe_ray.training.precision import tf32
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.speed import COMPILER_REMEDY, SpeedSettings, cause_of

_BATCH_SIZE = 4
_CHECK_THE_GPU = "Check the node with nvidia-smi, and that its driver suits the installed PyTorch."


def self_test(model: nn.Module, shape: tuple[int, ...], device: torch.device, speed: SpeedSettings) -> None:
    """Run `model` on inputs of `shape` in each mode that a job can use. This changes its weights.

    Raises:
        SelfTestError: A step failed. The message names the step, the cause and the remedy.
    """
    name, precision = getattr(model, "architecture", "the network"), speed.precision_on(device)
    with _step(f"moving {name} to the device", device, _CHECK_THE_GPU):
        batch = Batch(torch.rand(_BATCH_SIZE, *shape, device=device), torch.zeros(_BATCH_SIZE, device=device).long())
        model.to(device)
    # A hook turns off `fast_vit`, as LetheViT's attention maps do, so that a ViT's convolution is tested too.
    with _step(f"a full-precision pass through {name}", device, _CHECK_THE_GPU), tf32(allowed=False):
        hooked = copy.deepcopy(model).eval()
        (hooked.network if isinstance(hooked, Classifier) else hooked).register_forward_hook(lambda *_: None)
        hooked(batch.images).sum().backward()
        outputs(hooked, [batch.images])
    remedy = "Set resources.precision to fp32." if precision != "fp32" else _CHECK_THE_GPU
    with _step(f"a training step of {name} in {precision}", device, remedy):
        _train(model, batch, WorkerRuntime(device, speed=replace(speed, compile=False)))
    if speed.compile:
        with _step(f"a compiled training step of {name}", device, COMPILER_REMEDY):
            _train(model, batch, WorkerRuntime(device, speed=speed))


def _remedy_for(cause: str) -> str | None:
    """Return the remedy for an error message that we recognise."""
    words = cause.lower()
    if ("cudnn" in words or "cublas" in words) and (path := os.environ.get("LD_LIBRARY_PATH")):
        problem = f"Its LD_LIBRARY_PATH ({path}) may put other CUDA libraries ahead of PyTorch's own"
        return f"{problem}. Unset that variable before Ray starts."
    if "no kernel image" in words:
        return f"PyTorch {torch.__version__} has no kernels for this GPU. Install a build that has, or use another GPU."
    return None


def _train(model: nn.Module, batch: Batch, runtime: WorkerRuntime) -> None:
    fit(model, Mixture(batch, len(batch)), Recipe(lr=1e-6, epochs=1), Context(0, runtime))


@contextmanager
def _step(title: str, device: torch.device, usual_remedy: str) -> Iterator[None]:
    try:
        yield
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # kernels report their faults late
    except (Diverged, torch.OutOfMemoryError):
        return  # neither is a fault of the worker, and the job reports both with its own remedy
    except Exception as error:
        cause = cause_of(error)
        failure = f"the worker on {socket.gethostname()} failed its self-test at {title} ({cause})"
        raise SelfTestError(f"{failure}. {_remedy_for(cause) or usual_remedy}") from error
