"""Convolutions with an output of at most 2x2 as matrix products. Only the rounding differs.

With small images, a CNN's last layers have its largest weights and only a few pixels. oneDNN then spends most of a step
on rearranging those weights and on multiplying the padding.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lethe_ray.models.fast_paths import KernelSwap, is_recorded

Pair = tuple[int, int]
_MAX_PIXELS, _MAX_PIXELS_IN_EVALUATION, _MIN_CHANNELS = 4, 1, 128
"""With more pixels in the output, or fewer channels on either side, oneDNN is as quick."""


def fastest_convolution() -> AbstractContextManager[object]:
    """Return a context for one forward pass on the CPU, in which convolutions use the faster kernel."""
    suits = not is_recorded() and not torch.is_autocast_enabled("cpu") and products_are_quicker()
    return as_products() if suits else nullcontext()


def as_products() -> KernelSwap:
    """Return that context on any processor."""
    return KernelSwap(F.conv2d, lambda *args: as_product(*args[:5]), _is_worth_converting)


def products_are_quicker() -> bool:
    """Return whether the processor is of the kind on which the gain was measured. Others get other kernels."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def as_product(maps: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair) -> Tensor:
    """Compute `F.conv2d` as a matrix product. The result has its channels last in memory."""
    size = _output_size(maps, weight, stride, padding)
    if maps.shape[2:] == size == (1, 1) and padding[0] < weight.shape[2] and padding[1] < weight.shape[3]:
        # One weight of each kernel meets the pixel, and the others meet padding.
        return F.linear(maps.flatten(1), weight[:, :, padding[0], padding[1]], bias)[:, :, None, None]
    if weight.shape[2:] == (1, 1) and padding == (0, 0):
        pixels = maps[:, :, :: stride[0], :: stride[1]].permute(0, 2, 3, 1)
        return F.linear(pixels, weight.flatten(1), bias).permute(0, 3, 1, 2)
    patches = F.unfold(maps, weight.shape[2:], padding=padding, stride=stride).mT.flatten(0, 1)
    return F.linear(patches, weight.flatten(1), bias).view(len(maps), *size, len(weight)).permute(0, 3, 1, 2)


def _is_worth_converting(*args: Any) -> bool:
    match args:
        case (maps, weight, _, (int(), int()) as stride, (int(), int()) as padding, (1, 1), 1):  # no dilation or groups
            height, width = _output_size(maps, weight, stride, padding)
            most = _MAX_PIXELS if torch.is_grad_enabled() else _MAX_PIXELS_IN_EVALUATION
            return min(height, width) > 0 and height * width <= most and min(weight.shape[:2]) >= _MIN_CHANNELS
    return False


def _output_size(maps: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int]) -> tuple[int, ...]:
    sides = zip(maps.shape[-2:], weight.shape[2:], stride, padding, strict=True)
    return tuple((side + 2 * pad - kernel) // step + 1 for side, kernel, step, pad in sides)
