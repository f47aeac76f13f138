"""Finds the layers and blocks of any network, for methods that treat some of them differently."""

from collections.abc import Iterable

from torch import nn


def weight_layers(model: nn.Module) -> dict[str, nn.Linear | nn.Conv2d]:
    """Return the linear and convolutional layers by name, in the order in which the network defines them."""
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)}


def blocks(model: nn.Module) -> list[str]:
    """Return the names of the repeated units, such as `blocks.3` or `layer4.1`, or else of each layer but the head.

    A unit is a numbered module with several weight layers that holds no other unit.
    """
    units = [
        name
        for name, module in model.named_modules()
        if name.rpartition(".")[2].isdigit() and len(weight_layers(module)) > 1
    ]
    innermost = [name for name in units if not any(other.startswith(f"{name}.") for other in units)]
    return innermost or list(weight_layers(model))[:-1]


def last_blocks(model: nn.Module, count: int) -> dict[str, nn.Module]:
    """Return, by name, every module from the first of the last `count` blocks to the head."""
    modules = dict(model.named_modules())
    names, units = list(modules), blocks(model)[-count:]
    return {name: modules[name] for name in names[names.index(units[0]) if units else 0 :]}


def freeze_statistics(modules: Iterable[nn.Module]) -> None:
    """Make the batch norms among these use their running statistics. `fit` undoes this before each step."""
    for module in modules:
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.training = False
