"""A stream whose batches hold the images that most need another step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from lethe_ray.data.images import ImageBatch, ImageSet, crop_and_flip, to_input

_LEAST_ERROR = 0.05


@dataclass(frozen=True)
class Neediest:
    """Takes from each set, for every batch, the images with the highest (last error + 0.05) x (steps since then).

    An error is from 0 to 1, and starts at 1. Errors and ages are kept in the optimizer's state, so that a checkpoint
    holds them.
    """

    sets: Sequence[tuple[ImageSet, int]]
    """Each set, with how many of its images a batch holds."""
    steps: int
    optimizer: torch.optim.Optimizer
    shape: tuple[int, int, int]
    augment: bool

    def epoch(self, generator: torch.Generator) -> Iterator[ImageBatch]:
        sizes, images = [len(one) for one, _ in self.sets], self._images
        if not self._state:
            self._state.update(errors=torch.ones(len(images)), ages=1 + torch.rand(len(images), generator=generator))
        for _ in range(self.steps):
            needs = ((self._state["errors"] + _LEAST_ERROR) * self._state["ages"]).split(sizes)
            chosen = torch.cat(
                [
                    need.topk(min(count, len(need))).indices + sum(sizes[:at])
                    for at, (need, (_, count)) in enumerate(zip(needs, self.sets, strict=True))
                ]
            )
            self._state["ages"].add_(1)[chosen] = 1
            part = images[chosen]
            pixels = crop_and_flip(part.pixels, generator) if self.augment else part.pixels
            yield ImageBatch(to_input(pixels, self.shape), part.labels, part.rows)

    def report(self, batch: ImageBatch, errors: Tensor) -> None:
        """Note the model's error on each image of the batch."""
        self._state["errors"][self._images.indices_of(batch).cpu()] = errors.detach().float().cpu()

    @cached_property
    def _images(self) -> ImageSet:
        return sum((one for one, _ in self.sets[1:]), self.sets[0][0])

    @property
    def _state(self) -> dict[str, Tensor]:
        return cast(dict[str, dict[str, Tensor]], self.optimizer.state)["neediest"]
