"""A classifier that a user has trained, with all that is needed to feed it and to hand it back as it came."""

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
    """It has every tensor, in single precision."""
    dtypes: dict[str, torch.dtype]
    """In which each tensor was stored."""
    labels: list[str] | None
    transform: Transform
    """Its own resizing and cropping. The blueprint has its normalisation."""
    folder: Path
    sha256: dict[str, str]
    """Of the files that hold its weights, by name."""
    pack: Callable[[Tensors], dict[str, bytes]]
    """Makes the same files with other weights."""

    def as_stored(self, tensors: Mapping[str, Tensor]) -> Tensors:
        return {name: value.to(self.dtypes[name]) for name, value in tensors.items()}


def checksums(files: Iterable[Path]) -> dict[str, str]:
    sums = {}
    for path in files:
        with path.open("rb") as file:
            sums[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return sums
