"""What the fast paths share: the checks for when one would be noticed, and the swapping of a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


class KernelSwap(TorchFunctionMode):
    """Inside this context, `fast` stands in for each call of `plain` whose positional arguments it `suits`."""

    def __init__(self, plain: Callable[..., Tensor], fast: Callable[..., Tensor], suits: Callable[..., bool]) -> None:
        super().__init__()
        self._plain, self._fast, self._suits = plain, fast, suits

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is self._plain and not kwargs and self._suits(*args) and not _is_checkpointed():
            return self._fast(*args)
        return func(*args, **(kwargs or {}))


def is_recorded() -> bool:
    """Return whether the pass is being compiled or traced, for use on other inputs and machines."""
    return bool(torch.compiler.is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def _is_checkpointed() -> bool:
    """Detect activation checkpointing, whose backward pass reruns the plain layer and expects the same tensors."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("raised only if there are hooks already"):
            return False
    except RuntimeError:
        return True


def is_stock(network: nn.Module) -> bool:
    """Return whether no hook, replaced `forward` or active dropout would notice a fast path."""
    watched = any(getattr(nn.modules.module, f"_global{hooks}") for hooks in _HOOKS)
    return not watched and not any(map(_is_special, network.modules()))


def _is_special(module: nn.Module) -> bool:
    attributes = vars(module)
    drops = isinstance(module, nn.Dropout) and module.training and module.p > 0
    return drops or any(map(attributes.get, _HOOKS)) or "forward" in attributes or "forward_features" in attributes
