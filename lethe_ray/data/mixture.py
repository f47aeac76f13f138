"""Batches with a fixed split between a task's new samples and replayed ones."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from lethe_ray.data.images import Batch


class Mixture:
    """A stream of batches for `fit`. Each is full, because the samples come from repeated shuffled passes.

    Args:
        main: The new samples.
        batch_size: The size of a batch, replayed samples included.
        replay: The samples to replay, if any.
        share: The share of each batch that `replay` fills.
        steps: The number of batches in an epoch. The default makes one pass over `main`.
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
