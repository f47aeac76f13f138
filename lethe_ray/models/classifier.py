"""A network with its preprocessing, and the factory from which any worker can build one."""

import json
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lethe_ray.models import channels_last, fast_vit, onednn_linear
from lethe_ray.storage import digest, hash_array
from lethe_ray.storage.records import FORMAT_VERSION


class Classifier(nn.Module):
    """A network with its normalisation. It maps images from 0 to 1, in which zero is black, to logits.

    Attributes:
        network: The timm, transformers or other model.
        input_shape: The channels, height and width of one input.
        classes: The number of logits.
    """

    mean: Tensor
    std: Tensor
    training_dtype: torch.dtype | None = None
    training_block: fast_vit.BlockRunner | None = None
    """`training/speed.py` sets these two for the length of an epoch."""

    def __init__(self, network: nn.Module, factory: "ModelFactory") -> None:
        super().__init__()
        self.network = network
        self.architecture = factory.architecture
        self.input_shape = factory.input_shape
        self.classes = factory.classes
        self.register_buffer("mean", torch.tensor(factory.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(factory.std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self._pass(images, features=False)

    def features(self, images: Tensor) -> Tensor:
        """Return the input of the head, with a row for each of `images`, which are floats from 0 to 1."""
        return self._pass(images, features=True)

    def _pass(self, images: Tensor, *, features: bool) -> Tensor:
        inputs = (images - self.mean) / self.std
        if self.training and self.training_dtype:
            with torch.autocast(inputs.device.type, self.training_dtype):
                return self._outputs(inputs, features=features).float()
        with nullcontext() if self.training_block else onednn_linear.fastest_linear(inputs.device):
            return self._outputs(inputs, features=features)

    def _outputs(self, inputs: Tensor, *, features: bool) -> Tensor:
        network: Any = self.network
        if fast_vit.applies(network):
            tokens = fast_vit.head_tokens(network, inputs, self.training_block if self.training else None)
            return cast(Tensor, network.forward_head(tokens, pre_logits=features))
        with channels_last.laid_out_for(network, inputs) as images:
            if features:
                return cast(Tensor, network.forward_head(network.forward_features(images), pre_logits=True))
            return cast(Tensor, network(images))

    def serialise(self) -> bytes:
        """Return the network's weights, as a `model.safetensors` that timm reads."""
        weights = {name: value.detach().cpu().contiguous().clone() for name, value in self.network.state_dict().items()}
        return safetensors.torch.save(weights)


@dataclass(frozen=True)
class ModelFactory:
    """A picklable description of a `Classifier`: its architecture, normalisation and initial weights."""

    architecture: str
    args: dict[str, Any]
    classes: int
    input_shape: tuple[int, int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    pretrained: dict[str, NDArray[Any]] = field(default_factory=dict)
    """The tensors that training starts from. Those that are absent, such as a new head, start at random."""

    def key(self) -> str:
        weights = {name: hash_array(array.reshape(-1)) for name, array in self.pretrained.items()}
        return digest([self.architecture, self.args, self.classes, self.input_shape, self.mean, self.std, weights])

    def build(self) -> Classifier:
        """Return the model before training, drawn from torch's global random state."""
        model = self.build_uninitialized()
        start = model.network.state_dict() | {name: torch.tensor(array) for name, array in self.pretrained.items()}
        model.network.load_state_dict(start)
        return model

    def restore(self, weights: bytes) -> Classifier:
        model = self.build_uninitialized()
        model.network.load_state_dict(safetensors.torch.load(weights))
        return model

    def export(self, weights: bytes, class_names: list[str]) -> dict[str, bytes]:
        """Return the files of a folder that the model's library can load."""
        return {"model.safetensors": weights, "config.json": self.config(class_names)}

    def config(self, class_names: list[str]) -> bytes:
        """Return the `config.json` with which timm rebuilds this network and its preprocessing."""
        preprocessing = {"input_size": self.input_shape, "mean": self.mean, "std": self.std}
        resizing = {"interpolation": "bilinear", "crop_pct": 1.0, "crop_mode": "squash"}
        cfg = getattr(self.build_on_meta().network, "pretrained_cfg", {})
        structure = {name: cfg[name] for name in ("first_conv", "classifier", "fixed_input_size") if name in cfg}
        config = {
            "architecture": self.architecture,
            "num_classes": self.classes,
            "label_names": class_names,
            "model_args": self.args,
            "pretrained_cfg": preprocessing | resizing | structure | {"num_classes": self.classes},
            "lethe_ray_format_version": FORMAT_VERSION,
        }
        return json.dumps(config, indent=1).encode()

    def with_weights(self, tensors: Mapping[str, Tensor]) -> Self:
        """Return a copy whose models start from these tensors, in single precision."""
        arrays = {name: (one.float() if one.is_floating_point() else one).numpy() for name, one in tensors.items()}
        return replace(self, pretrained=arrays)

    def build_on_meta(self) -> Classifier:
        """Return the model in evaluation mode without memory behind its tensors, which is enough to check shapes."""
        with torch.device("meta"):
            return self.build_uninitialized().to("meta").eval()

    def build_uninitialized(self) -> Classifier:
        """Return the model without loading any weights, so that this works on the meta device."""
        return Classifier(create_network(self.architecture, num_classes=self.classes, **self.args), self)


def create_network(name: str, **args: Any) -> nn.Module:
    import timm  # takes seconds, which a sweep file with a misspelt key should not wait for

    with warnings.catch_warnings(action="ignore"):
        return timm.create_model(name, **args)
