"""The one `fit` and the one `predict`."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lethe_ray.data.images import Batch, ImageSet, crop_and_flip, to_input
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.context import Context
from lethe_ray.training.recipe import Recipe

Model = TypeVar("Model", bound=nn.Module)
INFERENCE_BATCH = 256


class Diverged(ArithmeticError):
    """The loss or the logits are no longer finite. This is a result, not a fault."""


class Stream(Protocol):
    """The batches of each epoch."""

    @property
    def steps(self) -> int: ...

    def epoch(self, generator: torch.Generator) -> Iterable[Batch]: ...


def cross_entropy(model: nn.Module, batch: Batch) -> Tensor:
    return F.cross_entropy(model(batch.images), batch.labels)


def fit(
    model: Model,
    stream: Stream,
    recipe: Recipe,
    context: Context,
    *,
    loss: Callable[[Model, Batch], Tensor] = cross_entropy,
    curve: str = "cross_entropy",
    optimizer: torch.optim.Optimizer | None = None,
) -> None:
    """Minimises `loss` in place, with a new schedule. The optimizer is new too, unless one is given to go on with."""
    optimizer = optimizer or recipe.make_optimizer(model.parameters())
    for epoch in range(context.begin_stage(model, optimizer), recipe.epochs):
        generator = context.begin_epoch(epoch)
        total, seen = torch.zeros((), device=context.device), 0
        model.train()
        for step, batch in enumerate(stream.epoch(generator), start=epoch * stream.steps):
            for group in optimizer.param_groups:
                group["lr"] = recipe.rate(step, recipe.epochs * stream.steps)
            value = loss(model, batch)
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            total += value.detach() * len(batch)
            seen += len(batch)
        mean = total.item() / seen
        if not math.isfinite(mean):
            raise Diverged(f"the {curve} loss became {mean} in epoch {epoch + 1}")
        context.end_epoch(model, optimizer, {f"loss/{curve}": mean})


@dataclass(frozen=True)
class _Shuffled:
    images: ImageSet
    batch_size: int
    shape: tuple[int, int, int]
    augment: bool

    @property
    def steps(self) -> int:
        return math.ceil(len(self.images) / self.batch_size)

    def epoch(self, generator: torch.Generator) -> Iterator[Batch]:
        for part in self.images[torch.randperm(len(self.images), generator=generator)].batches(self.batch_size):
            pixels = crop_and_flip(part.pixels, generator) if self.augment else part.pixels
            yield Batch(to_input(pixels, self.shape), part.labels)


def fit_images(
    model: Classifier,
    images: ImageSet,
    recipe: Recipe,
    context: Context,
    *,
    loss: Callable[[Classifier, Batch], Tensor] = cross_entropy,
    curve: str = "cross_entropy",
) -> None:
    """`fit`, with epochs that see each image once."""
    stream = _Shuffled(images, recipe.batch_size, model.input_shape, context.augment)
    fit(model, stream, recipe, context, loss=loss, curve=curve)


def predict(model: Classifier, images: ImageSet) -> Tensor:
    """Logits on the CPU, in evaluation mode and without augmentation."""
    return outputs(model, (to_input(part.pixels, model.input_shape) for part in images.batches(INFERENCE_BATCH)))


@torch.no_grad()
def outputs(model: nn.Module, inputs: Iterable[Tensor]) -> Tensor:
    """`predict`, for batches that are ready for the model."""
    model.eval()
    logits = torch.cat([model(part) for part in inputs]).cpu()
    if not logits.isfinite().all():
        raise Diverged("the logits are not finite")
    return logits
