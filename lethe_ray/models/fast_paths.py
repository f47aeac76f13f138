"""Tells when a fast path would be noticed, so that the network must run as it is written."""

import torch
from torch import nn

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


def is_recorded() -> bool:
    """Return whether the pass is being compiled or traced, for use on other inputs and machines."""
    return bool(torch.compiler.is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def is_checkpointed() -> bool:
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
