"""Loads a network that a function builds: a user's `module:function`, or `torchvision:NAME`."""

import inspect
import json
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from lethe_ray.errors import BadValue, one_line, require_path, suggest, under
from lethe_ray.models.checkpoint import Checkpoint, Misfit
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.models.framing import TORCHVISION, Framing
from lethe_ray.models.layers import weight_layers
from lethe_ray.models.plain import PlainClassifier, count_outputs
from lethe_ray.models.spec import IMAGENET, ModelSpec
from lethe_ray.models.trained import TrainedModel
from lethe_ray.models.weight_file import Tensors, WeightFile
from lethe_ray.storage import digest
from lethe_ray.storage.records import FORMAT_VERSION
from lethe_ray.user_code.target import Target

_CLASS_COUNTS = "num_classes", "n_classes", "classes", "num_labels", "num_outputs"
_USUAL_SIDES = 32, 224, 28, 64, 299
SPARE_ADVICE = "List tensors that are no part of the network in scenario.model.ignore."


@dataclass(frozen=True)
class FunctionFactory(ModelFactory):
    target: Target | None = None
    """The user's function, or `None` for one of torchvision's."""

    def key(self) -> str:
        return digest([super().key(), self.target and self.target.code.key])

    def network(self) -> nn.Module:
        if self.target is None:
            from torchvision.models import get_model

            with warnings.catch_warnings(action="ignore"):
                built = get_model(self.architecture.partition(":")[2], num_classes=self.classes, **self.args)
        else:
            function = self.target.load()
            counts = [name for name in _CLASS_COUNTS if name in inspect.signature(function).parameters]
            built = function(**dict.fromkeys(counts[:1], self.classes) | self.args)
        if not isinstance(built, nn.Module):
            raise TypeError(f"it returns a {type(built).__name__}, and not an nn.Module")
        return built.cpu().requires_grad_()

    def build_uninitialized(self) -> Classifier:
        return PlainClassifier(self.network(), self)

    def build_on_meta(self) -> Classifier:
        with torch.random.fork_rng(devices=[]):  # a user's function may need real tensors
            return self.build_uninitialized().to("meta").eval()

    def export(self, weights: bytes, class_names: list[str]) -> dict[str, bytes]:
        return (self.target.code.files if self.target else {}) | super().export(weights, class_names)

    def config(self, class_names: list[str]) -> bytes:
        config = {"function": self.architecture, "args": self.args, "num_classes": self.classes}
        config |= {"label_names": class_names, "input_size": self.input_shape, "mean": self.mean, "std": self.std}
        return json.dumps(config | {"lethe_ray_format_version": FORMAT_VERSION}, indent=1).encode()


@dataclass(frozen=True)
class FunctionModel:
    spec: ModelSpec
    blank: FunctionFactory
    """The factory before its number of classes and its input shape are known."""

    @classmethod
    def claim(cls, spec: ModelSpec, folder: Path | None) -> Self | None:
        if name := _torchvision_name(spec):
            return cls(spec, FunctionFactory(f"torchvision:{name}", spec.args, 2, (3, 224, 224), *IMAGENET))
        if not spec.is_function:
            return None
        with under("name"):
            target = Target.find(spec.name, [Path(spec.code or "."), Path.cwd()], "model")
        return cls(spec, FunctionFactory(target.name, spec.args, 2, (3, 32, 32), (0.0,), (1.0,), target=target))

    def untrained(self, classes: int | None) -> ModelFactory:
        factory = self._measured(self._network(classes or 2))
        if classes is not None and factory.classes != classes:
            problem = f"gives {factory.classes} outputs, and the data has {classes} classes"
            raise BadValue(("name",), f"{problem}. Give the function a parameter num_classes.")
        return factory

    def tensors(self, download: bool) -> Tensors:
        return self._checkpoint()[1].chosen.tensors

    def trained(self, download: bool) -> TrainedModel:
        file, found = self._checkpoint()
        network = self._for_weights(found.chosen.tensors)
        network.load_state_dict(found.chosen.tensors)
        model = TrainedModel.of_checkpoint(self._measured(network), found, Path(self.spec.checkpoint or ""), {})
        framing = Framing() if self.blank.target else TORCHVISION
        return replace(model, labels=file.class_names(), framing=framing, resizable=True)

    def _checkpoint(self) -> tuple[WeightFile, Checkpoint]:
        spec = self.spec
        if not spec.checkpoint:
            raise BadValue(("name",), "only builds the network. Give its weights as the checkpoint.")
        file = WeightFile.read(require_path("file", spec.checkpoint, "checkpoint"), "checkpoint")
        try:
            return file, Checkpoint.fit(file, self._network(2), self._for_weights, spec.weights, spec.ignore or ())
        except Misfit as error:
            fix = "Build the network as the training script did, and give that function as my_module:function."
            raise BadValue(
                ("checkpoint",), f"the weights do not fit {spec.name}: {error}. {fix} {SPARE_ADVICE}"
            ) from error

    def _for_weights(self, tensors: Tensors) -> nn.Module:
        """Return the network whose last layer is as wide as that of these tensors."""
        head = tensors.get(f"{next(reversed(weight_layers(self._network(2))), '')}.weight")
        return self._network(len(head) if head is not None and head.ndim else 2)

    def _network(self, classes: int) -> nn.Module:
        factory, key = replace(self.blank, classes=classes), "args" if self.spec.args else "name"
        with torch.random.fork_rng(devices=[]):
            if factory.target:
                with under(key), factory.target.code.wrap_errors(f"{self.spec.name} cannot build the network"):
                    return factory.network()
            try:
                return factory.network()
            except Exception as error:  # torchvision checks its arguments by using them
                raise BadValue((key,), f"torchvision cannot build this model ({one_line(error)}).") from error

    def _measured(self, network: nn.Module) -> FunctionFactory:
        """Return the factory with the first likely input shape that the network accepts."""
        first: Any = next(iter(weight_layers(network).values()), None)
        channels = [first.in_channels] if isinstance(first, nn.Conv2d) and first.in_channels in (1, 3) else [3, 1]
        likely = [self.spec.image_size if self.blank.target else None, self.blank.input_shape[1:]]
        sizes = (
            [self.spec.size] if self.spec.size else [*filter(None, likely), *((side, side) for side in _USUAL_SIDES)]
        )
        errors = []
        for shape in ((count, *size) for size in sizes for count in channels):
            try:
                inputs = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
                return replace(self.blank, input_shape=shape, classes=count_outputs(network, inputs))
            except TypeError as error:
                raise BadValue(("name",), f"cannot be used as a classifier: {one_line(error)}.") from error
            except Exception as error:  # each layer refuses a size in its own way
                errors.append(f"cannot take {shape[1]}x{shape[2]} pixels ({one_line(error)})")
        raise BadValue(("input_size",), f"the network {errors[0]}. Give the size that it was made for.")


def in_torchvision(name: str) -> bool:
    return name in _torchvision_names()


def _torchvision_names() -> list[str]:
    import torchvision.models

    return list(torchvision.models.list_models(torchvision.models))


def _torchvision_name(spec: ModelSpec) -> str | None:
    """Return the name after `torchvision:`, or a bare one that only torchvision knows."""
    import timm

    module, _, name = spec.name.rpartition(":")
    if module.partition(".")[0] != "torchvision":
        return name if not module and not timm.is_model(name) and in_torchvision(name) else None
    if not in_torchvision(name):
        raise BadValue(("name",), f"torchvision has no such classifier. {suggest(name, _torchvision_names())}")
    return name
