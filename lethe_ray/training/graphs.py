"""Repeats a training step as a CUDA graph. A small network's step is otherwise mostly the launching of kernels."""

from collections.abc import Callable

import torch

from lethe_ray.data.images import Batch

_WARM_UP_STEPS = 3


class RepeatedStep:
    """Calls `step` on batches of one shape. On a GPU, Python sees only the first few calls.

    So `step` must do all of its work in tensors that stay in place. It may use the optimizer's current learning rate.
    """

    def __init__(self, step: Callable[[Batch], None], optimizer: torch.optim.Optimizer | None = None) -> None:
        self._step = step
        self._optimizer = optimizer
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> None:
        self._calls += 1
        if not batch.images.is_cuda or self._calls <= _WARM_UP_STEPS:
            self._step(batch)
            return
        if self._graph is None:
            self._graph = self._record(batch)
        self._batch.images.copy_(batch.images)
        self._batch.labels.copy_(batch.labels)
        if self._optimizer is not None:
            self._rate.fill_(self._optimizer.param_groups[0]["lr"])
        self._graph.replay()

    def _record(self, batch: Batch) -> torch.cuda.CUDAGraph:
        self._batch = Batch(batch.images.clone(), batch.labels.clone())
        self._rate = torch.zeros((), device=batch.images.device)
        groups = [] if self._optimizer is None else self._optimizer.param_groups
        plain = [dict(group) for group in groups]
        for group in groups:
            group.update({"lr": self._rate} | ({"capturable": True} if "capturable" in group else {}))
        graph = torch.cuda.CUDAGraph()
        try:
            # Only this thread is held to the rules of recording, because a Ray worker has others.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._step(self._batch)
        finally:
            for group, settings in zip(groups, plain, strict=True):
                group.update(settings)
        return graph
