"""Imports torch on first use, so that checking a sweep file does not wait seconds for it.

A deferred name can be called and asked for attributes. It cannot serve as a base class, in `isinstance` or at the top
level of a module, and annotations that name one need `from __future__ import annotations`.
"""

import gc
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

__all__ = ["Deferred", "F", "Tensor", "collect_garbage_rarely", "nn", "torch"]


def collect_garbage_rarely() -> None:
    """Make the large imports faster. It changes the whole process, so call it only in one of our own."""
    gc.set_threshold(50_000)


class Deferred:
    """A proxy that imports the object at `module:attribute` when it is used."""

    def __init__(self, target: str) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(resolve_name(self._target), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return resolve_name(self._target)(*args, **kwargs)


if TYPE_CHECKING:
    import torch
    import torch.nn.functional as F
    from torch import Tensor, nn
else:
    torch, F, Tensor, nn = map(Deferred, ("torch:", "torch.nn.functional:", "torch:Tensor", "torch.nn:"))
