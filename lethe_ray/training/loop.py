"""The training loop and the inference that every method and scenario uses."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lethe_ray.data.images import Batch, ImageBatch, ImageSet, crop_and_flip, to_input
from lethe_ray.errors import Diverged
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.context import Context
from lethe_ray.training.optimizers import fused_optimizer
from lethe_ray.training.precision import tf32
from lethe_ray.training.recipe import INFERENCE_BATCH, Recipe

Model = TypeVar("Model", bound=nn.Module)
BatchT = TypeVar("BatchT", bound=Batch)
BatchT_co = TypeVar("BatchT_co", bound=Batch, covariant=True)
ImageLoss = Callable[[Classifier, ImageBatch], Tensor]


class Stream(Protocol[BatchT_co]):
    """A source of `steps` batches for each epoch."""

    @property
    def steps(self) -> int: ...

    def epoch(self, generator: torch.Generator) -> Iterable[BatchT_co]: ...


@dataclass(frozen=True)
class ByEpoch(Generic[Model, BatchT]):
    """A loss that changes between epochs. `make(epoch)`, counted from 0, returns the loss, or `None` to stop."""

    make: Callable[[int], Callable[[Model, BatchT], Tensor] | None]


def cross_entropy(model: nn.Module, batch: Batch) -> Tensor:
    return F.cross_entropy(model(batch.images), batch.labels)


def fit(
    model: Model,
    stream: Stream[BatchT],
    recipe: Recipe,
    context: Context,
    *,
    loss: Callable[[Model, BatchT], Tensor] | ByEpoch[Model, BatchT] = cross_entropy,
    curve: str = "cross_entropy",
    optimizer: torch.optim.Optimizer | None = None,
) -> None:
    """Train `model` in place. After an interruption, the epochs that a checkpoint holds are skipped.

    Args:
        model: The network to train, on `context.device`.
        stream: Gives the batches of each epoch, as a `Mixture` does.
        recipe: The optimizer, learning rate, schedule and epochs. The schedule starts anew.
        context: The run's seed, clock and checkpoints.
        loss: A function of the model and a batch, or a `ByEpoch`.
        curve: The loss is recorded as `loss/<curve>`.
        optimizer: One to use in place of a new one. If it has several parameter groups, and any has a learning rate
            other than its default, each keeps its own and the schedule scales it. Otherwise the recipe's applies.

    Raises:
        ArithmeticError: The loss is no longer finite. A sweep records the run as diverged.
    """
    optimizer = optimizer or fused_optimizer(recipe, model.parameters())
    batch_norms = [layer for layer in model.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    parameters = [one for group in optimizer.param_groups for one in group["params"]]
    distributed, accelerator, steps = context.distributed, context.accelerator, recipe.epochs * stream.steps
    context.branch(recipe, stream.steps)
    with _scheduled(optimizer, recipe, steps) as set_learning_rates:
        for epoch in range(context.begin_stage(model, optimizer), recipe.epochs):
            generator = context.begin_epoch(epoch)
            current = loss.make(epoch) if isinstance(loss, ByEpoch) else loss
            if distributed.any(current is None) or current is None:
                return
            total, seen = torch.zeros((), device=context.device), 0
            model.train()
            with context.paused():
                compiled = distributed.size == 1 and accelerator.should_compile(model, steps)
            with accelerator.epoch(model, compiled=compiled) as stepper:
                for step, batch in enumerate(stream.epoch(generator), start=epoch * stream.steps):
                    set_learning_rates(step)
                    for layer in batch_norms:
                        layer.training = len(batch) > 1  # one image has no batch statistics, so it uses running ones
                    optimizer.zero_grad()
                    with context.paused() if accelerator.will_compile(model, len(batch)) else nullcontext():
                        scaled = distributed.backward(stepper.scaled(partial(current, model)), batch, parameters)
                    total += stepper.step(optimizer, scaled) * len(batch)
                    seen += len(batch)
            distributed.broadcast_tensors(parameters)
            if not math.isfinite(mean := total.item() / seen):
                raise Diverged(f"the {curve} loss became {mean} in epoch {epoch + 1}")
            context.end_epoch(model, optimizer, {f"loss/{curve}": mean})


@contextmanager
def _scheduled(optimizer: torch.optim.Optimizer, recipe: Recipe, steps: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that sets a step's learning rates. Groups get their own back at the end, for a later `fit`."""
    initial = [float(group["lr"]) for group in optimizer.param_groups]
    per_group = len(initial) > 1 and any(lr != optimizer.defaults.get("lr") for lr in initial)
    factors = [lr / recipe.lr if per_group else 1 for lr in initial]

    def assign(learning_rates: Iterable[float]) -> None:
        for group, lr in zip(optimizer.param_groups, learning_rates, strict=False):
            group["lr"] = lr

    yield lambda step: assign(factor * recipe.rate(step, steps) for factor in factors)
    if len(initial) > 1:
        assign(initial)


@dataclass(frozen=True)
class Shuffled:
    """A stream that goes through each set in turn, in a new order and with the batch size that is paired with it."""

    sets: Sequence[tuple[ImageSet, int]]
    shape: tuple[int, int, int]
    augment: bool

    @property
    def steps(self) -> int:
        return sum(math.ceil(len(images) / size) for images, size in self.sets)

    def epoch(self, generator: torch.Generator) -> Iterator[ImageBatch]:
        for images, size in self.sets:
            for part in images[torch.randperm(len(images), generator=generator)].batches(size):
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
    """Train a classifier with shuffled epochs that see each image once, and with the scenario's augmentation.

    Args:
        images: One set, or several that come one after another in each epoch. The other arguments are those of `fit`.

    Raises:
        ArithmeticError: The loss is no longer finite.
    """
    sets = [images] if isinstance(images, ImageSet) else images
    stream = Shuffled([(one, recipe.batch_size) for one in sets], model.input_shape, context.augment)
    fit(model, stream, recipe, context, loss=loss, curve=curve, optimizer=optimizer)


def endless_batches(images: ImageSet, size: int, shape: tuple[int, int, int], augment: bool) -> Iterator[ImageBatch]:
    """Yield random batches of one size for ever, drawn from torch's global state. Batch norm needs two images."""
    size = max(2, min(size, len(images)))
    while True:
        rows = torch.cat([torch.randperm(len(images)) for _ in range(size // len(images) or 1)])
        whole = images[rows[: len(rows) - len(rows) % size]]
        yield from Shuffled([(whole, size)], shape, augment).epoch(torch.default_generator)


def accuracy(model: Classifier, images: ImageSet) -> float:
    """Return the accuracy, from 0 to 1."""
    return int((predict(model, images).argmax(dim=1) == images.labels.cpu()).sum()) / len(images)


def predict(model: Classifier, images: ImageSet) -> Tensor:
    """Run `model` on `images` in evaluation mode and without augmentation.

    Returns:
        The logits on the CPU, with a row for each image.

    Raises:
        ArithmeticError: A logit is not finite.
    """
    return outputs(model, (to_input(part.pixels, model.input_shape) for part in images.batches(INFERENCE_BATCH)))


@torch.no_grad()
def outputs(model: nn.Module, inputs: Iterable[Tensor]) -> Tensor:
    """Return what `predict` does, for batches that are already resized and scaled."""
    model.eval()
    with tf32(allowed=False):
        logits = torch.cat([model(part) for part in inputs]).cpu()
    if not logits.isfinite().all():
        raise Diverged("the logits are not finite")
    return logits
