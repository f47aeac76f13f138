"""A classifier that a user has trained, with its preprocessing and the means to save it in its original format."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from lethe_ray.data.arrays import Size
from lethe_ray.data.decoding import Transform
from lethe_ray.errors import some_of
from lethe_ray.models.checkpoint import Checkpoint
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.models.framing import Framing, Resizer
from lethe_ray.models.weight_file import Layout, Tensors
from lethe_ray.storage.receipts import file_sha256


@dataclass(frozen=True)
class TrainedModel:
    factory: ModelFactory
    """The factory, whose `pretrained` holds every tensor in single precision."""
    dtypes: dict[str, torch.dtype]
    """The dtype in which each tensor was stored."""
    sha256: dict[str, str]
    """The checksum of each weight file, by its name."""
    pack: Callable[[Tensors], dict[str, bytes]]
    """A function that returns the model's files with other weights in them."""
    folder: Path | None = None
    labels: list[str] | None = None
    framing: Framing | None = None
    """The model's resizing and cropping, or `None` if its `processor` does that. The factory has its normalisation."""
    processor: Transform | None = None
    configured: bool = False
    """Whether a configuration file gives its labels and preprocessing. Otherwise they are a first guess."""
    resizable: bool = False
    """Whether the network may take other input sizes."""
    weights: str = ""
    weight_sets: list[str] = field(default_factory=list)
    """The names of a checkpoint's sets of weights, of which `weights` is the one in use."""
    masks: Tensors = field(default_factory=dict)
    """For each pruned tensor, which of its values are kept."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_checkpoint(cls, factory: ModelFactory, found: Checkpoint, path: Path, other_files: dict[str, bytes]) -> Self:
        chosen, notes = found.chosen, []
        if found.extras:
            notes.append(f"these are no part of the network, and are exported unchanged: {some_of([*found.extras])}.")
        if chosen.masks:
            notes.append(f"{len(chosen.masks)} tensors are pruned, and keep their masks.")
        normalisation = found.normalisation()
        factory = replace(
            factory, mean=normalisation.get("mean", factory.mean), std=normalisation.get("std", factory.std)
        )
        return cls(
            factory.with_weights(chosen.tensors),
            {name: value.dtype for name, value in chosen.tensors.items()},
            checksums([path]),
            partial(_pack, found.layout, other_files),
            path.parent,
            weights=chosen.name,
            weight_sets=found.sets,
            masks=chosen.masks,
            notes=notes,
        )

    @property
    def transform(self) -> Transform:
        if self.framing is None and self.processor:
            return self.processor
        return Resizer(self.factory.input_shape, self.framing or Framing(), self.factory.mean)

    def with_inputs(self, size: Size, framing: Framing | None, mean: tuple[float, ...], std: tuple[float, ...]) -> Self:
        shape = (self.factory.input_shape[0], *size)
        framing = framing or (None if shape == self.factory.input_shape else Framing())
        return replace(self, factory=replace(self.factory, input_shape=shape, mean=mean, std=std), framing=framing)

    def build(self) -> Classifier:
        """Return the model, in which pruned weights get no gradient."""
        model = self.factory.build()
        for name, parameter in model.network.named_parameters():
            if name in self.masks:
                parameter.register_hook(partial(_masked, self.masks[name]))
        return model

    def as_stored(self, tensors: Mapping[str, Tensor]) -> Tensors:
        pruned = {name: tensors[name] * mask for name, mask in self.masks.items()}
        return {name: pruned.get(name, value).to(self.dtypes[name]) for name, value in tensors.items()}


def checksums(files: Iterable[Path]) -> dict[str, str]:
    return {path.name: file_sha256(path) for path in files}


def _masked(mask: Tensor, gradient: Tensor) -> Tensor:
    return gradient * mask.to(gradient.device)


def _pack(layout: Layout, other_files: dict[str, bytes], tensors: Tensors) -> dict[str, bytes]:
    return other_files | {layout.name: layout.write(tensors)}
