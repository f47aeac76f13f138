"""Applies a method to a forget set, at once or as a sequence of requests."""

from collections.abc import Callable, Sequence

import torch

from lethe_ray.data.images import ImageSet
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.one_shot.context import OneShotContext
from lethe_ray.models.classifier import Classifier
from lethe_ray.storage.records import Grid
from lethe_ray.training.loop import accuracy

BY_REQUEST = "accuracy by request"
History = list[list[float]]
"""After each request, the accuracy from 0 to 1 on every request's images."""


def divided(forget: ImageSet, count: int, *, whole_classes: bool) -> list[ImageSet]:
    """Return the images of each request: whole classes in their order, or else images dealt out in turn."""
    if whole_classes:
        return [forget[torch.isin(forget.labels, group)] for group in forget.labels.unique().tensor_split(count)]
    return [forget[first::count] for first in range(count)]


def apply_method(
    method: OneShotMethod,
    model: Classifier,
    forget: ImageSet,
    retain: ImageSet,
    context: OneShotContext,
    count: int = 1,
) -> History:
    """Make `model` forget in `count` requests. Images count as retained until their own request comes."""
    unlearn: Callable[..., object] = method.unlearn
    requests, history = divided(forget, count, whole_classes=context.whole_classes), []
    for index, request in enumerate(requests):
        if index:
            context.reseed(f"request {index}")
        returned = unlearn(model, request, sum(requests[index + 1 :], retain), context)
        if isinstance(returned, torch.nn.Module) and returned is not model:
            raise TypeError("unlearn returned another model. It must change the one that it is given, in place.")
        if count > 1:
            with context.paused():
                history.append([accuracy(model, images) for images in requests])
    return history


def came_back(history: Sequence[Sequence[float]]) -> float:
    """Return the most points of accuracy that a request's images regained at any time after that request."""
    return 100 * max(later[index] - then[index] for index, then in enumerate(history) for later in history[index:])


def grid_of(history: History) -> Grid:
    numbers = range(1, len(history) + 1)
    return Grid(
        rows=[f"request {number}" for number in numbers],
        columns=[f"after {number}" for number in numbers],
        values=[[round(after[index], 6) for after in history] for index in range(len(history))],
        shaded=True,
        marked=[[column >= row for column in numbers] for row in numbers],
        caption="Accuracy on each request's images after each request. A frame marks those that should be forgotten.",
    )
