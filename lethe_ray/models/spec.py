"""The `model` section of a sweep file."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from lethe_ray.errors import BadValue
from lethe_ray.options import InputPath, Integer, Number, Options, Positive

if TYPE_CHECKING:
    from lethe_ray.models.classifier import Classifier, ModelFactory
    from lethe_ray.models.registry import ModelLoader
    from lethe_ray.models.trained import TrainedModel

LOCAL, HUB = "local-dir:", "hf-hub:"
LEDGER = "lethe_ray.json"
"""The file beside the weights of a model that has been through a deletion request."""
NetworkName = Literal["dnn1", "dnn2", "cnn1"]
_NOT_ARCHITECTURE = ("num_classes", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path")
_Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def _names_weights(given: dict[str, Any]) -> bool:
    return bool(given.get("checkpoint") or given.get("name", "").startswith((LOCAL, HUB)))


class ModelSpec(Options):
    name: Annotated[str, InputPath("folder", LOCAL)] = Field(min_length=1)
    checkpoint: Annotated[str | None, InputPath("file")] = Field(default=None, min_length=1)
    pretrained: bool = Field(default_factory=_names_weights)
    args: dict[str, JsonValue] = {}
    input_size: Annotated[Integer, Field(ge=1, le=2048)] | None = None
    mean: Annotated[list[Number], _Listed] | None = None
    std: Annotated[list[Positive], _Listed] | None = None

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
            raise BadValue(("checkpoint",), "goes with the name of a timm architecture, not with a folder. Remove it.")
        if self.checkpoint and not self.pretrained:
            raise BadValue(("checkpoint",), "has no effect where pretrained is false. Remove one of them.")
        return self

    @property
    def folder(self) -> Path | None:
        return Path(self.name.removeprefix(LOCAL)) if self.name.startswith(LOCAL) else None

    def meta_model(self, *, download: bool = False) -> Classifier:
        """Return the model without memory behind its tensors, which is enough to check shapes."""
        return self._normalised(self._loader(download).untrained(classes=2)).build_on_meta()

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
        if self.input_size:
            raise BadValue(("input_size",), "a trained model keeps its own preprocessing. Remove it.")
        if not self.pretrained and "pretrained" in self.model_fields_set:
            raise BadValue(("pretrained",), "a model without weights has nothing to forget. Remove it.")
        model = self._loader(download).trained(download)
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
