"""Data parallelism: several workers take one step together, and it is the step that one worker would have taken.

Every worker forms the same batch from the same seed, and computes the loss on its own part of it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from lethe_ray.data.images import Batch
from lethe_ray.errors import PeerLost
from lethe_ray.training.whole_batch import AsWholeBatch

T = TypeVar("T")
Given = TypeVar("Given", bound=Batch)


@dataclass(frozen=True)
class DistributedContext:
    """With more than one worker, it needs torch's default process group."""

    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Only the leader stores anything."""
        return self.rank == 0

    def backward(self, loss: Callable[[Given], Tensor], batch: Given, parameters: Sequence[Tensor]) -> Tensor:
        """Leaves the whole batch's gradient in `parameters` and returns its loss, which must be a mean over samples."""
        if self.size == 1:
            value = loss(batch)
            value.backward()
            return value.detach()
        if len(batch) < self.size:
            value = loss(batch) / self.size
        else:
            start, stop = (len(batch) * rank // self.size for rank in (self.rank, self.rank + 1))
            part = replace(batch, **{field.name: getattr(batch, field.name)[start:stop] for field in fields(batch)})
            with AsWholeBatch(start, stop, len(batch), _Sum.apply):
                value = loss(part) * (len(part) / len(batch))
        value.backward()
        value = value.detach()
        self._exchange([value, *(one.grad for one in parameters if one.grad is not None)], dist.all_reduce)
        return value

    def broadcast_tensors(self, tensors: Sequence[Tensor]) -> None:
        """What each worker computes for itself, such as a saliency mask, need not be bit-identical on GPUs."""
        self._exchange(tensors, lambda joined: dist.broadcast(joined, 0))

    def any(self, condition: bool) -> bool:
        """Whether it holds on any worker, so that none stops while another waits for it."""
        conditions = [condition] * self.size
        if self.size > 1:
            with _together():
                dist.all_gather_object(conditions, condition)
        return any(conditions)

    def broadcast_object(self, value: T) -> T:
        """The leader's value, on every worker."""
        box = [value]
        if self.size > 1:
            with _together():
                dist.broadcast_object_list(box, 0)
        return box[0]

    @torch.no_grad()
    def _exchange(self, tensors: Sequence[Tensor], collective: Callable[[Tensor], object]) -> None:
        if self.size > 1:
            joined = torch.cat([tensor.reshape(-1) for tensor in tensors])
            with _together():
                collective(joined)
            for tensor, part in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))


class _Sum(torch.autograd.Function):
    """Over the workers. Every worker's loss depends on it, so its gradient is summed too."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        with _together():
            dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _Sum.forward(context, *gradients)


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise PeerLost(str(error)) from error
