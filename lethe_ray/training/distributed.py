"""Data parallelism: several workers take one step together, and it is the step that one worker would have taken.

Every worker forms the same batch from the same seed, and computes the loss on its own part of it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lethe_ray.data.images import Batch
from lethe_ray.errors import PeerLost

T = TypeVar("T")
BatchT = TypeVar("BatchT", bound=Batch)
_DROPOUTS = {F.dropout, F.dropout1d, F.dropout2d}
_LIKE = {torch.rand_like, torch.randn_like, torch.randint_like}
_IN_PLACE = {Tensor.bernoulli_, Tensor.exponential_, Tensor.uniform_, Tensor.normal_}
_BY_SIZE = {torch.rand, torch.randn, torch.randint}


@dataclass(frozen=True)
class DistributedContext:
    """A worker's rank and its collective operations. Several workers need torch's default process group."""

    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, the only worker that stores anything."""
        return self.rank == 0

    def backward(self, loss: Callable[[BatchT], Tensor], batch: BatchT, parameters: Sequence[Tensor]) -> Tensor:
        """Put the whole batch's gradient in `parameters`, and return its loss, which must be a mean over samples."""
        if self.size == 1:
            value = loss(batch)
            value.backward()
            return value.detach()
        if len(batch) < self.size:
            value = loss(batch) / self.size
        else:
            start, stop = (len(batch) * rank // self.size for rank in (self.rank, self.rank + 1))
            part = replace(batch, **{field.name: getattr(batch, field.name)[start:stop] for field in fields(batch)})
            with _AsWholeBatch(start, stop, len(batch)):
                value = loss(part) * (len(part) / len(batch))
        value.backward()
        value = value.detach()
        self._exchange([value, *(one.grad for one in parameters if one.grad is not None)], dist.all_reduce)
        return value

    def broadcast_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite the tensors with rank 0's, since what each GPU computes for itself need not be bit-identical."""
        self._exchange(tensors, lambda joined: dist.broadcast(joined, 0))

    def any(self, condition: bool) -> bool:
        """Return whether the condition holds on any worker, so that none stops while another waits for it."""
        conditions = [condition] * self.size
        if self.size > 1:
            with _detect_lost_peer():
                dist.all_gather_object(conditions, condition)
        return any(conditions)

    def broadcast_object(self, value: T) -> T:
        """Return rank 0's value on every worker."""
        box = [value]
        if self.size > 1:
            with _detect_lost_peer():
                dist.broadcast_object_list(box, 0)
        return box[0]

    @torch.no_grad()
    def _exchange(self, tensors: Sequence[Tensor], collective: Callable[[Tensor], object]) -> None:
        if self.size > 1:
            joined = torch.cat([tensor.reshape(-1) for tensor in tensors])
            with _detect_lost_peer():
                collective(joined)
            for tensor, part in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))


class _AsWholeBatch(TorchFunctionMode):
    """Gives samples `start` to `stop` of `count` the random draws and batch statistics of the whole batch.

    Dropout, stochastic depth, random labels and masks draw a value for each sample. Here they draw for the whole batch
    and keep their part, so no method or model has to know that it is spread over workers.
    """

    def __init__(self, start: int, stop: int, count: int) -> None:
        super().__init__()
        self._start, self._stop, self._count = start, stop, count

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is F.batch_norm and kwargs["training"]:
            return self._batch_norm(*args, **kwargs)
        drops = function in _DROPOUTS and kwargs["training"] and kwargs["p"] > 0
        if (drops or function in _LIKE or function in _IN_PLACE) and args and (rows := self._rows(args[0].shape)):
            values = args[0]
            before, after = (values.new_zeros(size, *values.shape[1:]) for size in (rows[0], rows[2] - rows[1]))
            part = function(torch.cat([before, values, after]), *args[1:], **kwargs)[rows[0] : rows[1]]
            return values.copy_(part) if function in _IN_PLACE else part
        if function in _BY_SIZE and args:
            *bounds, size = args if isinstance(args[-1], Sequence) else (args,)
            if rows := self._rows(size):
                return function(*bounds, (rows[2], *size[1:]), **kwargs)[rows[0] : rows[1]]
        return function(*args, **kwargs)

    def _rows(self, shape: Sequence[int]) -> tuple[int, int, int] | None:
        """Return start, stop and count on the first axis. A sample may have several rows there, as in Swin."""
        each, rest = divmod(shape[0] if shape else 0, self._stop - self._start)
        return (each * self._start, each * self._stop, each * self._count) if each and not rest else None

    def _batch_norm(
        self,
        values: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        *,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        """Normalise over all workers. SyncBatchNorm runs only on GPUs, and cannot replace timm's subclasses."""
        axes, by_channel = [0, *range(2, values.ndim)], (-1, *[1] * (values.ndim - 2))
        count = values[:, 0].numel() * self._count // (self._stop - self._start)
        mean = _Sum.apply(values.sum(axes)) / count
        centred = values - mean.view(by_channel)
        variance = _Sum.apply(centred.square().sum(axes)) / count
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean.detach(), momentum)
            running_var.lerp_(variance.detach() * count / (count - 1), momentum)
        scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
        return cast(Tensor, centred * scale.view(by_channel) + (0 if bias is None else bias.view(by_channel)))


class _Sum(torch.autograd.Function):
    """A sum over the workers. Every worker's loss depends on it, so its gradient is summed too."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        with _detect_lost_peer():
            dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _Sum.forward(context, *gradients)


@contextmanager
def _detect_lost_peer() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise PeerLost(str(error)) from error
