"""The diagonal of the Fisher information, and the quadratic penalty that it weights."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from lethe_ray.data.images import Batch


def fisher_diagonal(model: nn.Module, batches: Iterable[Batch], losses: Callable[[Batch], Tensor]) -> Tensor:
    """Return the mean over samples of the squared gradient of each sample's loss, as one vector over the parameters.

    One backward pass serves a batch: a sample's gradient in a layer is the product of that layer's input and the
    gradient at its output. So every parameter must be in a Linear or a plain Conv2d that is called once.
    """
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    totals = {parameter: torch.zeros_like(parameter) for layer in layers for parameter in layer.parameters()}
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def remember(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        seen[layer] = inputs[0].detach(), output

    model.eval()
    count = 0
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(remember))
        for batch in batches:
            gradients = torch.autograd.grad(losses(batch).sum(), [seen[layer][1] for layer in layers])
            for layer, gradient in zip(layers, gradients, strict=True):
                squares = _summed_squares(layer, seen[layer][0], gradient)
                for parameter, square in zip(layer.parameters(), squares, strict=False):
                    totals[parameter] += square.view_as(parameter)
            count += len(batch)
    return parameters_to_vector([totals[parameter] for parameter in model.parameters()]) / count


def _summed_squares(layer: nn.Linear | nn.Conv2d, inputs: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Return the squared per-sample gradients of the weight and of the bias, summed over the batch."""
    if isinstance(layer, nn.Linear):
        return gradient.square().T @ inputs.square(), gradient.square().sum(0)
    assert not isinstance(layer.padding, str)
    patches = F.unfold(inputs, layer.kernel_size, layer.dilation, layer.padding, layer.stride)
    by_position = gradient.flatten(2)
    return (by_position @ patches.mT).square().sum(0), by_position.sum(2).square().sum(0)


@dataclass(frozen=True)
class Penalty:
    """The quadratic penalty Σ_i F_i (θ_i - θ*_i)², with no factor of a half."""

    fisher: Tensor
    anchor: Tensor

    @classmethod
    def at(cls, model: nn.Module, fisher: Tensor) -> "Penalty":
        return cls(fisher, parameters_to_vector(model.parameters()).detach())

    @classmethod
    def sum_of(cls, terms: Sequence["Penalty"]) -> "Penalty":
        """Return one penalty that equals their sum up to a constant, so a step costs the same for any number."""
        fisher, pull = torch.zeros_like(terms[0].fisher), torch.zeros_like(terms[0].fisher)
        for term in terms:
            fisher += term.fisher
            pull += term.fisher * term.anchor
        return cls(fisher, torch.where(fisher > 0, pull / fisher, 0))

    def __call__(self, model: nn.Module) -> Tensor:
        return self.fisher @ (parameters_to_vector(model.parameters()) - self.anchor).square()
