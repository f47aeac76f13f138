"""Large linear layers as 1x1 convolutions, on the processors where that is quicker. Only the rounding differs.

torch gives a linear layer to MKL and a convolution to oneDNN. On AMD's Zen 5 MKL reaches half of oneDNN's speed.
Zen 4 has AVX-512 too, but runs it in two halves, and there the convolutions are no quicker.
"""

import re
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from lethe_ray.models.fast_paths import KernelSwap, is_recorded

_ZEN_5 = 26
"""The `cpu family` of Zen 5 in /proc/cpuinfo."""
_MIN_IMAGES = 16
"""Below this, torch does not give a 1x1 convolution to oneDNN."""
_MIN_TOKENS, _MIN_ROWS, _MIN_PRODUCTS = 8, 256, 6_000_000
"""Below these, rearranging the weights for oneDNN costs more than it saves."""


def fastest_linear(device: torch.device) -> AbstractContextManager[object]:
    """Return a context for one forward pass, in which linear layers use the faster kernel."""
    suits = device.type == "cpu" and not is_recorded() and onednn_is_quicker()
    return KernelSwap(F.linear, as_convolution, _is_worth_converting) if suits else nullcontext()


@cache
def onednn_is_quicker() -> bool:
    """Decide from the CPU's model and not from a timing, so that a machine always gives the same metrics."""
    cpu = Path("/proc/cpuinfo")
    both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return both and wide and cpu.exists() and is_zen_5_or_later(cpu.read_text())


def is_zen_5_or_later(cpuinfo: str) -> bool:
    family = re.search(r"^cpu family\s*: (\d+)$", cpuinfo, re.MULTILINE)
    return "AuthenticAMD" in cpuinfo and family is not None and int(family[1]) >= _ZEN_5


def as_convolution(tokens: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear` as a convolution. With the channels last in memory, the tokens are not copied."""
    images = tokens.contiguous().view(len(tokens), -1, 1, tokens.shape[-1]).permute(0, 3, 1, 2)
    return F.conv2d(images, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], -1)


def _is_worth_converting(tokens: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    rows = tokens.shape[:-1].numel()
    return (
        tokens.dtype is torch.float32
        and tokens.ndim > 2
        and (weight.ndim, weight.layout) == (2, torch.strided)
        and len(tokens) >= _MIN_IMAGES
        and rows >= max(_MIN_ROWS, _MIN_TOKENS * len(tokens))
        and rows * weight.numel() >= _MIN_PRODUCTS
    )
