"""Batches with a fixed split between a task's new samples and replayed ones."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from lethe_ray.data.images import Batch


class Mixture:
    """An epoch is one pass over `main`, unless `steps` is given. `replay`, if it has samples, fills `share` of a batch.

    Every batch is full: each part is dealt from shuffled passes, one after another, so that none of it is left out
    and a small part is repeated.
    """

    def __init__(
        self, main: Batch, batch_size: int, replay: Batch | None = None, share: float = 0.5, steps: int | None = None
    ) -> None:
        self._sizes = [(len(main), batch_size)]
        self._pool = main
        if replay:
            replayed = min(max(round(share * batch_size), 1), batch_size - 1)
            self._sizes = [(len(main), batch_size - replayed), (len(replay), replayed)]
            self._pool = Batch.join([main, replay])
        self.steps = steps or math.ceil(len(main) / self._sizes[0][1])

    def epoch(self, generator: torch.Generator) -> Iterator[Batch]:
        parts, start = [], 0
        for size, taken in self._sizes:
            parts.append(start + _shuffled_rows(size, self.steps * taken, generator).view(self.steps, taken))
            start += size
        for rows in torch.cat(parts, dim=1).to(self._pool.labels.device):
            yield self._pool[rows]


def _shuffled_rows(size: int, count: int, generator: torch.Generator) -> Tensor:
    passes = torch.rand(math.ceil(count / size), size, generator=generator, dtype=torch.float64).argsort(dim=1)
    return passes.flatten()[:count]
