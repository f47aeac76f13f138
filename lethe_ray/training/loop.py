"""The one `fit` and the one `predict`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lethe_ray.data.images import Batch, ImageBatch, ImageSet, crop_and_flip, to_input
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.context import Context
from lethe_ray.training.precision import tf32
from lethe_ray.training.recipe import Recipe, fused_optimizer
from lethe_ray.training.speed import accelerated, should_compile

Model = TypeVar("Model", bound=nn.Module)
Given = TypeVar("Given", bound=Batch)
Dealt = TypeVar("Dealt", bound=Batch, covariant=True)
INFERENCE_BATCH = 256
ImageLoss = Callable[[Classifier, ImageBatch], Tensor]


class Diverged(ArithmeticError):
    """The loss or the logits are no longer finite. This is a result, not a fault."""


class Stream(Protocol[Dealt]):
    """The batches of each epoch."""

    @property
    def steps(self) -> int: ...

    def epoch(self, generator: torch.Generator) -> Iterable[Dealt]: ...


@dataclass(frozen=True)
class ByEpoch(Generic[Model, Given]):
    """A loss that is made anew before each epoch, counted from 0. `None` in its place ends the training."""

    make: Callable[[int], Callable[[Model, Given], Tensor] | None]


def cross_entropy(model: nn.Module, batch: Batch) -> Tensor:
    return F.cross_entropy(model(batch.images), batch.labels)


def fit(
    model: Model,
    stream: Stream[Given],
    recipe: Recipe,
    context: Context,
    *,
    loss: Callable[[Model, Given], Tensor] | ByEpoch[Model, Given] = cross_entropy,
    curve: str = "cross_entropy",
    optimizer: torch.optim.Optimizer | None = None,
) -> None:
    """Minimises `loss` in place, with a new schedule. The optimizer is new too, unless one is given to go on with."""
    optimizer = optimizer or fused_optimizer(recipe, model.parameters())
    batch_norms = [layer for layer in model.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    team, parameters = context.team, [one for group in optimizer.param_groups for one in group["params"]]
    for epoch in range(context.begin_stage(model, optimizer), recipe.epochs):
        generator = context.begin_epoch(epoch)
        current = loss.make(epoch) if isinstance(loss, ByEpoch) else loss
        if team.any(current is None) or current is None:
            return
        total, seen = torch.zeros((), device=context.device), 0
        model.train()
        with context.paused():
            steps_left = (recipe.epochs - epoch) * stream.steps
            compiled = team.size == 1 and should_compile(model, context.speed, context.device, steps_left, context.note)
        with accelerated(model, context.speed, context.device, compiled=compiled) as fast:
            for step, batch in enumerate(stream.epoch(generator), start=epoch * stream.steps):
                for group in optimizer.param_groups:
                    group["lr"] = recipe.rate(step, recipe.epochs * stream.steps)
                for layer in batch_norms:
                    layer.training = len(batch) > 1  # one image has no batch statistics, so it uses the running ones
                optimizer.zero_grad()
                with context.paused() if fast.will_compile(len(batch)) else nullcontext():
                    scaled = team.backward(fast.scaled(partial(current, model)), batch, parameters)
                total += fast.step(optimizer, scaled) * len(batch)
                seen += len(batch)
        team.follow_leader(parameters)
        mean = total.item() / seen
        if not math.isfinite(mean):
            raise Diverged(f"the {curve} loss became {mean} in epoch {epoch + 1}")
        context.end_epoch(model, optimizer, {f"loss/{curve}": mean})


@dataclass(frozen=True)
class _Shuffled:
    sets: Sequence[ImageSet]
    batch_size: int
    shape: tuple[int, int, int]
    augment: bool

    @property
    def steps(self) -> int:
        return sum(math.ceil(len(images) / self.batch_size) for images in self.sets)

    def epoch(self, generator: torch.Generator) -> Iterator[ImageBatch]:
        for images in self.sets:
            for part in images[torch.randperm(len(images), generator=generator)].batches(self.batch_size):
                pixels = crop_and_flip(part.pixels, generator) if self.augment else part.pixels
                yield ImageBatch(to_input(pixels, self.shape), part.labels, part.rows)


def fit_images(
    model: Classifier,
    images: ImageSet | Sequence[ImageSet],
    recipe: Recipe,
    context: Context,
    *,
    loss: ImageLoss | ByEpoch[Classifier, ImageBatch] = cross_entropy,
    curve: str = "cross_entropy",
    optimizer: torch.optim.Optimizer | None = None,
) -> None:
    """`fit`, with epochs that see each image once. Several sets come one after another in each epoch."""
    sets = [images] if isinstance(images, ImageSet) else images
    stream = _Shuffled(sets, recipe.batch_size, model.input_shape, context.augment)
    fit(model, stream, recipe, context, loss=loss, curve=curve, optimizer=optimizer)


def accuracy(model: Classifier, images: ImageSet) -> float:
    """From 0 to 1."""
    return int((predict(model, images).argmax(dim=1) == images.labels.cpu()).sum()) / len(images)


def predict(model: Classifier, images: ImageSet) -> Tensor:
    """Logits on the CPU, in evaluation mode and without augmentation."""
    return outputs(model, (to_input(part.pixels, model.input_shape) for part in images.batches(INFERENCE_BATCH)))


@torch.no_grad()
def outputs(model: nn.Module, inputs: Iterable[Tensor]) -> Tensor:
    """`predict`, for batches that are ready for the model."""
    model.eval()
    with tf32(allowed=False):
        logits = torch.cat([model(part) for part in inputs]).cpu()
    if not logits.isfinite().all():
        raise Diverged("the logits are not finite")
    return logits
