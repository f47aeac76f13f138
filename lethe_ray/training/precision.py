"""Which number format the training steps use on a device, and where TF32 is allowed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import fmean

import torch
from torch import nn

from lethe_ray.storage.records import Precision

DTYPES: dict[Precision, torch.dtype | None] = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}
_MIN_WEIGHTS_PER_LAYER = 25_000
"""Below this mean, the casts to bf16 cost more than the products save; see benchmarks/precision.py."""


def best_on_gpu(device: torch.device) -> Precision:
    major, _ = torch.cuda.get_device_capability(device)
    return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"


@cache
def cpu_has_bf16() -> bool:
    """Return whether this CPU has native bf16 products. Others emulate them, which is slower than fp32."""
    cpuinfo = Path("/proc/cpuinfo")
    usable = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return usable and cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text().split()


def gains_from_bf16(model: nn.Module) -> bool:
    """Return whether a CPU with native bf16 trains this model faster in it.

    The answer comes from the layers and not from a timing, so that one machine always gives the same metrics.
    """
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    grouped = any(isinstance(layer, nn.Conv2d) and layer.groups > 1 for layer in layers)
    return bool(layers) and not grouped and fmean(layer.weight.numel() for layer in layers) >= _MIN_WEIGHTS_PER_LAYER


@contextmanager
def tf32(*, allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 in matrix products and convolutions. By default, cuDNN uses it for convolutions."""
    products, convolutions = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    torch.backends.cudnn.allow_tf32 = allowed
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(products)
        torch.backends.cudnn.allow_tf32 = convolutions
