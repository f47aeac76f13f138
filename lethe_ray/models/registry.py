"""The model loaders. Each reads the models of one library, and the first that claims a model loads it."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from lethe_ray.models import hub
from lethe_ray.models.classifier import ModelFactory
from lethe_ray.models.from_function import FunctionModel
from lethe_ray.models.from_timm import TimmModel
from lethe_ray.models.from_transformers import TransformersModel
from lethe_ray.models.spec import HUB, ModelSpec
from lethe_ray.models.trained import TrainedModel
from lethe_ray.models.weight_file import Tensors


class ModelLoader(Protocol):
    def untrained(self, classes: int | None) -> ModelFactory:
        """Return the architecture with a head for this many classes, or for any number, and no weights."""

    def tensors(self, download: bool) -> Tensors:
        """Return the weights that training starts from."""

    def trained(self, download: bool) -> TrainedModel:
        """Return the classifier as its owner uses it, with its head, labels and preprocessing."""


LOADERS: tuple[Callable[[ModelSpec, Path | None], ModelLoader | None], ...] = (
    TransformersModel.claim,
    FunctionModel.claim,
    TimmModel.claim,
)
"""Each gets the `model` section and the folder that it names, if any. timm claims whatever is left."""


def loader_for(spec: ModelSpec, *, download: bool) -> ModelLoader:
    folder = hub.snapshot(spec.name.removeprefix(HUB), download=download) if spec.name.startswith(HUB) else spec.folder
    return next(loader for claim in LOADERS if (loader := claim(spec, folder)))
