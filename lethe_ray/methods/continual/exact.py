"""Exact (ours, after ACIL and RanPAC): fixed features, sums for each class, and a ridge head over the retained classes.

A request deletes the class's sums and solves again. Nothing is ever subtracted, so not even a rounding error stays,
and the model equals one that never met the class. A class without sums has the score 0, which is what the ridge gives
a class without samples. No output is masked.

The features of pixels are smooth random filters, rectified and averaged over a grid. They depend on the seed alone.
An encoder's features are used as they are.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Annotated, Any

from pydantic import Field

from lethe_ray.data.tasks import Tasks
from lethe_ray.lazy import F, Tensor, nn, torch
from lethe_ray.methods.continual.base import ContinualMethod, Learner, Setting
from lethe_ray.methods.lazy import Batch, Context
from lethe_ray.options import Integer
from lethe_ray.training import ridge

_IMAGES_AT_ONCE, _ROWS_AT_ONCE, _STRIP = 128, 4096, 160


class Exact(ContinualMethod):
    filters: Annotated[Integer, Field(ge=1, le=128)] = 32
    grid: Annotated[Integer, Field(ge=1, le=8)] = 5
    """Each filter is averaged over this many cells in each direction, which makes filters * grid² features."""

    def learner(self, setting: Setting, context: Context) -> Learner:
        return _Learner(self, setting, context)

    def after_request(self, learner: Learner, tasks: Tasks, place: int) -> None:
        """Do nothing, since deleting the sums has fulfilled the request."""

    def warning(self, tasks: Tasks) -> None:
        return None

    def layers(self, shape: Sequence[int]) -> list[nn.Module]:
        """Return the fixed layers. A filter spans a quarter of the image, and ignores a change of brightness."""
        if len(shape) == 1:
            return [nn.Flatten()]
        reach = max(1, min(shape[1:]) // 8)
        layer = nn.Conv2d(shape[0], self.filters, 2 * reach + 1, max(1, min(shape[1:]) // 14), reach, bias=False)
        coarse = torch.randn(self.filters, shape[0], 3, 3)
        weight = F.interpolate(coarse, layer.kernel_size, mode="bilinear", align_corners=True)
        weight -= weight.mean((1, 2, 3), keepdim=True)
        layer.weight.data = 2 * F.normalize(weight.flatten(1)).view_as(weight)
        return [layer, nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(self.grid), nn.Softsign(), nn.Flatten()]


class _Sums(dict[int, tuple["Tensor", "Tensor", int]]):
    """For each class: the upper triangle of Σ x xᵀ, Σ x, and the number of samples."""

    def state_dict(self) -> dict[str, Any]:
        return {"classes": dict(sorted(self.items()))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.clear()
        self.update(state["classes"])


class _Learner(Learner):
    def __init__(self, options: Exact, setting: Setting, context: Context) -> None:
        super().__init__(setting, context)
        self.width = width = setting.shape[0] if len(setting.shape) == 1 else options.filters * options.grid**2
        self.model = nn.Sequential(*options.layers(setting.shape), nn.Linear(width, setting.classes))
        self.model.to(context.device, memory_format=torch.channels_last).requires_grad_(requires_grad=False)  # type: ignore[call-overload]
        self.upper = tuple(torch.triu_indices(width, width, device=context.device))
        self.sums = _Sums()
        self.parts = {"model": self.model, "sums": self.sums}

    def network(self) -> nn.Sequential:
        return self.model

    def learn_task(self, task: Batch) -> None:
        for number in task.classes:
            self.sums[number] = self._sums_of(task.images[task.labels == number])
        self._solve()

    def suppress(self, classes: Collection[int]) -> None:
        super().suppress(classes)
        self._solve()

    def discard(self, classes: Collection[int]) -> None:
        for number in classes:
            self.sums.pop(number, None)

    def _sums_of(self, inputs: Tensor) -> tuple[Tensor, Tensor, int]:
        fixed, width = self.model[:-1], self.width
        gram, total = inputs.new_zeros(width, width), inputs.new_zeros(width)
        for part in inputs.split(_ROWS_AT_ONCE):
            features = torch.cat([fixed(batch) for batch in part.split(_IMAGES_AT_ONCE)])
            total += features.sum(0)
            for top in range(0, width, _STRIP):  # the lower triangle would double the work
                gram[top : top + _STRIP, top:].addmm_(features[:, top : top + _STRIP].T, features[:, top:])
        return gram[self.upper], total, len(inputs)

    def _solve(self) -> None:
        layer: Any = self.model[-1]
        layer.weight.zero_()
        layer.bias.zero_()
        if not (classes := sorted(self.sums)):
            return
        triangles, totals, counts = zip(*(self.sums[number] for number in classes), strict=True)
        triangle = sum(one.double() for one in triangles)
        gram = layer.weight.new_empty((self.width, self.width), dtype=torch.double)
        gram[self.upper] = gram[self.upper[::-1]] = triangle
        sums = gram, torch.stack(totals), torch.tensor(counts)
        head = ridge.solve(*(one.double().cpu().numpy() for one in sums))
        layer.weight[classes], layer.bias[classes] = (layer.weight.new_tensor(one) for one in (head.weight, head.bias))
