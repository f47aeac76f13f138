"""The classifiers of Replay-To-Suppress, Table 1, as plain `nn.Sequential`s that PyTorch alone can rebuild."""

import inspect
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import safetensors.torch
import torch
from torch import nn

from lethe_ray.models.spec import NetworkName

_DENSE_WIDTHS: dict[NetworkName, tuple[int, ...]] = {"dnn1": (400,) * 3, "dnn2": (800,) * 4, "cnn1": (512, 256)}


def build_network(name: NetworkName, shape: Sequence[int], classes: int, dropout: float = 0.0) -> nn.Sequential:
    """Return a classifier for inputs of `shape`. CNN-1's strides and pools take 28 pixels to 14, 7, 4 and 2."""
    front: list[nn.Module] = []
    if name == "cnn1":
        for width in (32, 64):
            front += [nn.Conv2d(shape[0], width, 3, stride=2, padding=1), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)]
            shape = (width, *(math.ceil(side / 4) for side in shape[1:]))
    back = dense([math.prod(shape), *_DENSE_WIDTHS[name], classes], dropout)
    return nn.Sequential(*(layer.apply(initialise) for layer in front), nn.Flatten(), *back)


def dense(widths: Sequence[int], dropout: float = 0.0) -> nn.Sequential:
    """Return linear layers from the first width to the last, with a ReLU after each hidden layer."""
    layers: list[nn.Module] = [nn.Linear(widths[0], widths[1])]
    for fan_in, fan_out in pairwise(widths[1:]):
        layers += [nn.ReLU(), *([nn.Dropout(dropout)] if dropout else []), nn.Linear(fan_in, fan_out)]
    return nn.Sequential(*layers).apply(initialise)


def initialise(layer: nn.Module) -> None:
    """Set Glorot weights and zero biases, as the authors' Keras does. PyTorch's smaller weights slow plain SGD."""
    if isinstance(layer, nn.Linear | nn.Conv2d):
        nn.init.xavier_uniform_(layer.weight)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


def serialise(network: nn.Sequential) -> bytes:
    """Return a `model.safetensors` whose metadata describes the layers."""
    if type(network) is not nn.Sequential:
        raise TypeError(f"the network is a {type(network).__name__}, and only an nn.Sequential can be exported")
    layers = [[type(layer).__name__, _arguments(layer)] for layer in network]
    weights = {name: value.detach().cpu().contiguous() for name, value in nn.Sequential(*network).state_dict().items()}
    return safetensors.torch.save(weights, {"layers": json.dumps(layers)})


def layers_of(content: bytes) -> Any:
    """Return each layer's class name and arguments. safetensors itself reads metadata only from a local file."""
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return json.loads(header["__metadata__"]["layers"])


def restore(content: bytes) -> nn.Sequential:
    network = nn.Sequential(*(getattr(nn, name)(**arguments) for name, arguments in layers_of(content)))
    network.load_state_dict(safetensors.torch.load(content))
    return network


def _arguments(layer: nn.Module) -> dict[str, Any]:
    """Return the non-default arguments that rebuild this layer, or raise `TypeError` if none do."""
    kind, arguments = type(layer), {}
    for name, parameter in inspect.signature(kind).parameters.items():
        value = getattr(layer, name, parameter.default)
        if name == "bias":
            value = value is not None if getattr(layer, "weight", None) is not None else parameter.default
        if value not in (parameter.default, (parameter.default,) * 2):
            arguments[name] = value
    with suppress(TypeError, ValueError), torch.device("meta"):
        if getattr(nn, kind.__name__, None) is kind and repr(kind(**arguments)) == repr(layer):
            json.dumps(arguments)
            return arguments
    raise TypeError(f"the layer {kind.__name__} cannot be exported. Use a flat nn.Sequential of torch.nn's own layers.")
