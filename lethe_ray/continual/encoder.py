"""The `encoder` section of a sweep file: what turns images into the features that the methods learn from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Self

import torch
from pydantic import Field, JsonValue, model_validator

from lethe_ray.errors import BadValue, one_line
from lethe_ray.models.classifier import Blueprint
from lethe_ray.models.spec import LOCAL, ModelSpec, check_channels
from lethe_ray.options import BatchSize, Count, Integer, NonNegative, Number, Options, Positive, Seed
from lethe_ray.storage import digest
from lethe_ray.training.recipe import OptimizerName, Recipe

NONE, SUPCON = "none", "supcon"


class Contrastive(Recipe):
    """How the paper's encoder is trained, from its authors' code."""

    optimizer: OptimizerName = "adam"
    weight_decay: NonNegative = 0.0
    epochs: Count = 100
    batch_size: BatchSize = 128
    backbone: str = Field(default="resnetv2_50", min_length=1)
    temperature: Positive = 0.05
    share: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    """Of the training images. The tasks get the others."""
    seed: Seed = 0


@dataclass(frozen=True)
class Encoder:
    blueprint: Blueprint
    """A timm model without a head."""
    width: int
    training: Contrastive | None

    def key(self) -> str:
        return digest([self.blueprint.key(), self.training and self.training.model_dump()])


class EncoderSpec(Options):
    name: str = Field(min_length=1)
    """`none`, `supcon`, or a timm model with pretrained weights."""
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
    def folder(self) -> str | None:
        return self.name.removeprefix(LOCAL) if self.name.startswith(LOCAL) else None

    @property
    def contrastive(self) -> Contrastive | None:
        return (self.training or Contrastive()) if self.name == SUPCON else None

    def check(self) -> None:
        """Without data or weights."""
        with self._as_model() as model:
            model.skeleton()

    def build(self, image_shape: tuple[int, ...], *, download: bool) -> Encoder:
        with self._as_model() as model:
            blueprint = model.blueprint(classes=0, download=download)
        channels, *sides = blueprint.input_shape
        check_channels(image_shape[0], channels)
        height, width = (self.size,) * 2 if self.size else image_shape[1:] if self.contrastive else sides
        blueprint = replace(blueprint, input_shape=(channels, height, width))
        try:
            with torch.device("meta"):
                features = blueprint.empty().eval()(torch.zeros(2, *blueprint.input_shape))
        except Exception as error:  # each architecture objects in its own way
            raise BadValue(
                ("size",), f"the model cannot take {height} by {width} pixels ({one_line(error)}). Change size or args."
            ) from error
        return Encoder(blueprint, features.shape[1], self.contrastive)

    @contextmanager
    def _as_model(self) -> Iterator[ModelSpec]:
        """The timm model, whose complaints are turned to this section's keys."""
        training = self.contrastive
        try:
            name = training.backbone if training else self.name
            yield ModelSpec.parse({"name": name, "pretrained": training is None, "args": self.args})
        except BadValue as error:
            if error.key[0] == "args":
                raise
            problem = error.problem.replace("scenario.model.", "scenario.encoder.")
            problem = problem.replace("Set it to false.", "Choose another.").replace(", or set it to false", "")
            raise type(error)(("training", "backbone") if training else ("name",), problem) from error
