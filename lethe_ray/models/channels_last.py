"""Runs a CNN on the CPU with the channels last in memory, as oneDNN's kernels want them. Only the rounding differs.

The weights keep their layout, so a method can still take a flat view of them.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from lethe_ray.models import small_maps
from lethe_ray.models.fast_paths import is_stock

_LIBRARIES = "torch.nn.", "timm.", "torchvision.models.resnet"
"""Their layers take either layout. Other code may call `view` on an activation, which would fail."""


def applies(network: nn.Module) -> bool:
    """Return whether the layout suits the network now. Networks without batch norm, such as ConvNeXt, gain nothing."""
    kinds = {type(module) for module in network.modules()}
    return (
        any(issubclass(kind, nn.BatchNorm2d) for kind in kinds)
        and all(kind.__module__.startswith(_LIBRARIES) for kind in kinds)
        and is_stock(network)
    )


@contextmanager
def laid_out_for(network: nn.Module, images: Tensor) -> Iterator[Tensor]:
    """Yield the input for one forward pass of the network, which must run inside the block."""
    suits = images.device.type == "cpu" and images.ndim == 4 and not images.requires_grad and applies(network)
    with small_maps.fastest_convolution() if suits else nullcontext():
        yield images.contiguous(memory_format=torch.channels_last) if suits else images
