"""Takes a network that is already in memory, and never changes it."""

import copy
import hashlib
import io
from dataclasses import dataclass, field
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from lethe_ray.errors import InputError, one_line
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.models.layers import weight_layers
from lethe_ray.models.plain import PlainClassifier, count_outputs
from lethe_ray.models.trained import TrainedModel
from lethe_ray.models.weight_file import Tensors

Module = TypeVar("Module", bound=nn.Module)
STATE_DICT = "state_dict.pt"


@dataclass(frozen=True)
class ModuleFactory(ModelFactory):
    """A factory that copies a network. Its models take inputs of any shape, as the user's transforms made them."""

    template: nn.Module = field(default_factory=nn.Identity)

    def build_uninitialized(self) -> Classifier:
        network = copy_of(self.template)
        for layer in weight_layers(network).values():  # some methods ask for a network that knows nothing
            layer.reset_parameters()
        model = PlainClassifier(network, self)
        model.mean, model.std = model.mean.squeeze(), model.std.squeeze()
        return model

    def build_on_meta(self) -> Classifier:
        return self.build_uninitialized().to("meta").eval()


def trained_module(network: nn.Module, sample: Tensor) -> TrainedModel:
    """Describe a network that takes the batch `sample`, or raise `InputError`."""
    if not isinstance(network, nn.Module):
        raise InputError(f"model: is a {type(network).__name__}. Give the torch.nn.Module, with its weights loaded.")
    try:
        template = copy_of(network).cpu().float().requires_grad_()
        classes = count_outputs(copy_of(template), sample)
        tensors = {name: value.detach().contiguous().clone() for name, value in template.state_dict().items()}
    except Exception as error:  # it is the user's code
        problem = f"cannot be used as a classifier of inputs of the shape {list(sample.shape[1:])}"
        raise InputError(f"model: {problem}: {one_line(error)}.") from error
    if not list(template.parameters()):
        raise InputError("model: has no parameters, so it cannot forget anything.")
    shape: Any = tuple(sample.shape[1:])
    factory = ModuleFactory(type(network).__name__, {}, classes, shape, (0.0,), (1.0,), template=template)
    dtypes = {name: value.dtype for name, value in network.state_dict().items()}
    checksum = hashlib.sha256(safetensors.torch.save(tensors)).hexdigest()
    return TrainedModel(factory.with_weights(tensors), dtypes, {STATE_DICT: checksum}, _pack)


def copy_of(network: Module) -> Module:
    """Return a deep copy. Pruning and weight norm leave computed tensors in a layer, which torch refuses to copy."""
    held = (value for layer in network.modules() for value in vars(layer).values() if isinstance(value, Tensor))
    return copy.deepcopy(network, {id(value): value.detach().clone() for value in held if not value.is_leaf})


def _pack(tensors: Tensors) -> dict[str, bytes]:
    torch.save(tensors, content := io.BytesIO())
    return {STATE_DICT: content.getvalue()}
