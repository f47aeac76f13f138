"""The `model` section of a sweep file."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_serializer, field_validator, model_validator

from lethe_ray.data.arrays import Size
from lethe_ray.errors import BadValue
from lethe_ray.options import InputPath, Integer, Number, Options, Positive

if TYPE_CHECKING:
    from lethe_ray.models.classifier import Classifier, ModelFactory
    from lethe_ray.models.registry import ModelLoader
    from lethe_ray.models.trained import TrainedModel

LOCAL, HUB = "local-dir:", "hf-hub:"
LEDGER = "lethe_ray.json"
"""The file beside the weights of a model that has been through a deletion request."""
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""The usual mean and standard deviation of colour images."""
NetworkName = Literal["dnn1", "dnn2", "cnn1"]
_NOT_ARCHITECTURE = ("num_classes", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path")
Side = Annotated[Integer, Field(ge=1, le=2048)]
_Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def _names_weights(given: dict[str, Any]) -> bool:
    return bool(given.get("checkpoint") or given.get("name", "").startswith((LOCAL, HUB)))


def _is_function(name: str) -> bool:
    return ":" in name and not name.startswith((LOCAL, HUB, "torchvision:", "torchvision.", "hf_hub:", "timm:"))


def _sides(value: Any) -> Any:
    return value.lower().split("x") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]


class ModelSpec(Options):
    name: Annotated[str, InputPath("folder", LOCAL)] = Field(min_length=1)
    checkpoint: Annotated[str | None, InputPath("file")] = Field(default=None, min_length=1)
    pretrained: bool = Field(default_factory=_names_weights)
    args: dict[str, JsonValue] = {}
    input_size: Annotated[list[Side], Field(min_length=1, max_length=2), BeforeValidator(_sides)] | None = None
    """One side, or the height and the width."""
    mean: Annotated[list[Number], _Listed] | None = None
    std: Annotated[list[Positive], _Listed] | None = None
    weights: str | None = None
    """Which of a checkpoint's sets to take: `plain`, `averaged`, or its name."""
    ignore: Annotated[list[str], _Listed] | None = None
    """The names of tensors or modules in a checkpoint that are no part of the network."""
    code: Annotated[str | None, InputPath("folder")] = Field(
        default_factory=lambda given: "." if _is_function(given.get("name", "")) else None
    )
    """The folder of the module, where `name` is `module:function`."""
    _image_size: Size | None = None

    @field_serializer("input_size")
    def _one_side_as_a_number(self, sides: list[int] | None) -> int | list[int] | None:
        return sides[0] if sides and len(sides) == 1 else sides

    @field_validator("name", mode="before")
    @classmethod
    def _named_and_not_given(cls, name: Any) -> Any:
        if callable(name):
            raise ValueError(
                "must be text. Put the function that builds the network in a file, and name it module:function."
            )
        return name

    @field_validator("args")
    @classmethod
    def _architecture_only(cls, args: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in _NOT_ARCHITECTURE:
            if name in args:
                raise BadValue((name,), "is set by lethe_ray. Remove it; for your own weights use `checkpoint`.")
        return args

    @model_validator(mode="after")
    def _one_set_of_weights(self) -> Self:
        if self.checkpoint and self.name.startswith((LOCAL, HUB)):
            raise BadValue(("checkpoint",), "goes with the name of an architecture, not with a folder. Remove it.")
        if self.checkpoint and not self.pretrained:
            raise BadValue(("checkpoint",), "has no effect where pretrained is false. Remove one of them.")
        return self

    @property
    def folder(self) -> Path | None:
        return Path(self.name.removeprefix(LOCAL)) if self.name.startswith(LOCAL) else None

    @property
    def is_function(self) -> bool:
        return _is_function(self.name)

    @property
    def size(self) -> Size | None:
        return (self.input_size[0], self.input_size[-1]) if self.input_size else None

    @property
    def image_size(self) -> Size | None:
        """The size of the images, which is the first guess at the input size of a user's own network."""
        return self._image_size

    def for_images(self, size: Size | None) -> Self:
        copy = self.model_copy()
        copy._image_size = size
        return copy

    def meta_model(self, *, download: bool = False) -> Classifier:
        """Return the model without memory behind its tensors, which is enough to check shapes."""
        return self._normalised(self._loader(download).untrained(None)).build_on_meta()

    def factory(self, classes: int, *, download: bool) -> ModelFactory:
        """Return the factory of the model before training. With 0 classes it has no head, and gives its features."""
        loader = self._loader(download)
        factory = self._normalised(loader.untrained(classes))
        if not self.pretrained:
            return factory
        shapes = {name: value.shape for name, value in factory.build_on_meta().network.state_dict().items()}
        tensors = loader.tensors(download).items()  # a head for another number of classes is left out
        return factory.with_weights({name: value for name, value in tensors if shapes.get(name) == value.shape})

    def trained(self, *, download: bool) -> TrainedModel:
        """Return the classifier as its owner uses it, with its own head, labels and preprocessing."""
        if not self.pretrained and "pretrained" in self.model_fields_set:
            raise BadValue(("pretrained",), "a model without weights has nothing to forget. Remove it.")
        model = self._loader(download).trained(download)
        if self.weights not in (None, "plain") and not model.weight_sets:
            raise BadValue(("weights",), "this model has only one set of weights. Remove it.")
        return replace(model, factory=self._normalised(model.factory))

    def _loader(self, download: bool) -> ModelLoader:
        from lethe_ray.models.registry import loader_for  # imports torch

        return loader_for(self, download=download)

    def _normalised(self, factory: ModelFactory) -> ModelFactory:
        channels = factory.input_shape[0]
        mean, std = (self._for_channels(key, getattr(factory, key), channels) for key in ("mean", "std"))
        return replace(factory, mean=mean, std=std)

    def _for_channels(self, key: str, default: tuple[float, ...], channels: int) -> tuple[float, ...]:
        values = getattr(self, key)
        if values is None:
            values = default if len(default) == channels else [round(sum(default) / len(default), 6)]
        if len(values) not in (1, channels):
            raise BadValue((key,), f"the model has {channels} input channel(s). Give one number, or one for each.")
        return tuple(float(value) for value in values) * (channels // len(values))


def check_channels(of_images: int, of_model: int) -> None:
    """Raise `BadValue` unless the images are grey or have the model's number of channels."""
    if of_images not in (1, of_model):
        raise BadValue(("args", "in_chans"), f"the images have {of_images} channels. Use {of_images}.")
