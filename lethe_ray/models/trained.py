"""A classifier that a user has trained, with its preprocessing and the means to save it in its original format."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from lethe_ray.data.files import Transform
from lethe_ray.models.classifier import ModelFactory

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class TrainedModel:
    factory: ModelFactory
    """The factory, whose `pretrained` holds every tensor in single precision."""
    dtypes: dict[str, torch.dtype]
    """The dtype in which each tensor was stored."""
    labels: list[str] | None
    transform: Transform
    """The model's resizing and cropping. The factory has its normalisation."""
    folder: Path
    sha256: dict[str, str]
    """The checksum of each weight file, by its name."""
    pack: Callable[[Tensors], dict[str, bytes]]
    """A function that returns the model's files with other weights in them."""

    def as_stored(self, tensors: Mapping[str, Tensor]) -> Tensors:
        return {name: value.to(self.dtypes[name]) for name, value in tensors.items()}


def checksums(files: Iterable[Path]) -> dict[str, str]:
    sums = {}
    for path in files:
        with path.open("rb") as file:
            sums[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return sums
