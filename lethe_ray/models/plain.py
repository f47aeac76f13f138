"""Runs any `nn.Module` that gives logits, without knowing its architecture."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from lethe_ray.models import channels_last, fast_vit
from lethe_ray.models.classifier import Classifier
from lethe_ray.models.layers import weight_layers


class PlainClassifier(Classifier):
    def _outputs(self, inputs: Tensor, *, features: bool) -> Tensor:
        if fast_vit.applies(self.network):
            return super()._outputs(inputs, features=features)
        if features:
            return head_input(self.network, lambda: self.network(inputs))
        with channels_last.laid_out_for(self.network, inputs) as images:
            return logits_of(self.network(images))


def logits_of(output: Any) -> Tensor:
    """Return the logits from a network's output, which may be a mapping, an object or a tuple that starts with them."""
    found = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    found = found[0] if isinstance(found, tuple | list) and found else found
    if not isinstance(found, Tensor):
        raise TypeError(f"it returns a {type(output).__name__}, and not logits")
    return found


def head_input(network: nn.Module, run: Callable[[], object]) -> Tensor:
    """Return the input of the last linear or convolutional layer that `run` calls, with a row for each image."""
    latest: dict[str, Tensor] = {}
    with ExitStack() as hooks:
        for layer in weight_layers(network).values():
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, args: latest.update(input=args[0])))
        run()
    values = latest["input"]
    return values.mean(dim=(2, 3)) if values.ndim == 4 else values.flatten(1)


@torch.no_grad()
def count_outputs(network: nn.Module, inputs: Tensor) -> int:
    """Return the number of logits for each input. Raise `TypeError` if the outputs are something else."""
    logits = logits_of(network.eval()(inputs))
    if logits.ndim != 2 or len(logits) != len(inputs) or logits.shape[1] < 2:
        shapes = f"it returns the shape {list(logits.shape)} for {len(inputs)} images"
        raise TypeError(f"{shapes}, and not a logit for each class. For one logit z, return the two logits [0, z]")
    if logits.min() >= 0 and torch.allclose(logits.sum(dim=1), logits.new_ones(len(logits)), atol=1e-5):
        raise TypeError("it returns probabilities, and not logits. Leave out its final softmax")
    return logits.shape[1]
