"""The `encoder` section of a sweep file. An encoder turns images into the features that the methods learn from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, JsonValue, model_validator

from lethe_ray.errors import BadValue, one_line
from lethe_ray.models.spec import LOCAL, ModelSpec, check_channels
from lethe_ray.options import BatchSize, Count, InputPath, Integer, NonNegative, Number, Options, Positive, Seed
from lethe_ray.storage import digest
from lethe_ray.training.recipe import OptimizerName, Recipe

if TYPE_CHECKING:
    from lethe_ray.models.classifier import ModelFactory

NONE, SUPCON = "none", "supcon"


class Contrastive(Recipe):
    """The training options of the paper's encoder, with the defaults of its authors' code."""

    optimizer: OptimizerName = "adam"
    weight_decay: NonNegative = 0.0
    epochs: Count = 100
    batch_size: BatchSize = 128
    backbone: str = Field(default="resnetv2_50", min_length=1)
    temperature: Positive = 0.05
    share: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    """The share of the training images that the encoder learns from. The tasks get the others."""
    seed: Seed = 0


@dataclass(frozen=True)
class Encoder:
    """A timm model without a head, the number of its features, and how it is trained if it is not pretrained."""

    factory: ModelFactory
    width: int
    training: Contrastive | None

    def key(self) -> str:
        return digest([self.factory.key(), self.training and self.training.model_dump()])


class EncoderSpec(Options):
    name: Annotated[str, InputPath("folder", LOCAL)] = Field(min_length=1)
    """Either `none`, `supcon`, or the name of a timm model with pretrained weights."""
    size: Annotated[Integer, Field(ge=1, le=2048)] | None = None
    """Images are resized to this side. By default `supcon` keeps their size and a timm model has its own."""
    args: dict[str, JsonValue] = {}
    training: Contrastive | None = None

    @model_validator(mode="after")
    def _only_what_applies(self) -> Self:
        unused = {NONE: ("size", "args", "training"), SUPCON: ()}.get(self.name, ("training",))
        for key in unused:
            if getattr(self, key):
                raise BadValue((key,), f"has no effect with the encoder {self.name}. Remove it.")
        return self

    @property
    def contrastive(self) -> Contrastive | None:
        return (self.training or Contrastive()) if self.name == SUPCON else None

    def check(self) -> None:
        """Check the architecture, without data or weights."""
        with self._as_model() as model:
            model.meta_model()

    def build(self, image_shape: tuple[int, ...], *, download: bool) -> Encoder:
        with self._as_model() as model:
            factory = model.factory(classes=0, download=download)
        channels, *sides = factory.input_shape
        check_channels(image_shape[0], channels)
        height, width = (self.size,) * 2 if self.size else image_shape[1:] if self.contrastive else sides
        factory = replace(factory, input_shape=(channels, height, width))
        try:
            meta_model = factory.build_on_meta()
            features = meta_model(meta_model.mean.new_zeros(2, *factory.input_shape))
        except Exception as error:  # each architecture raises a different type
            problem = f"the model cannot take {height} by {width} pixels ({one_line(error)}). Change size or args."
            raise BadValue(("size",), problem) from error
        return Encoder(factory, features.shape[1], self.contrastive)

    @contextmanager
    def _as_model(self) -> Iterator[ModelSpec]:
        """Yield the timm model's spec, and report its errors under this section's keys."""
        training = self.contrastive
        try:
            name = training.backbone if training else self.name
            yield ModelSpec.parse({"name": name, "pretrained": training is None, "args": self.args})
        except BadValue as error:
            if error.key[0] == "args":
                raise
            raise type(error)(("training", "backbone") if training else ("name",), error.problem) from error
