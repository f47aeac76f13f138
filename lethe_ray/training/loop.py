"""The one `fit` and the one `predict`."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lethe_ray.data.images import Batch, ImageSet, crop_and_flip, to_input
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.context import Context
from lethe_ray.training.recipe import Recipe

Loss = Callable[[Classifier, Batch], Tensor]
_INFERENCE_BATCH = 256


class Diverged(ArithmeticError):
    """The loss or the logits are no longer finite. This is a result, not a fault."""


def cross_entropy(model: Classifier, batch: Batch) -> Tensor:
    return F.cross_entropy(model(batch.images), batch.labels)


def fit(
    model: Classifier,
    images: ImageSet,
    recipe: Recipe,
    context: Context,
    *,
    loss: Loss = cross_entropy,
    curve: str = "cross_entropy",
) -> None:
    """Minimises `loss` in place, with a new optimizer and schedule. Each epoch sees each image once."""
    optimizer = recipe.make_optimizer(model.parameters())
    steps = math.ceil(len(images) / recipe.batch_size)
    for epoch in range(context.begin_stage(model, optimizer), recipe.epochs):
        generator = context.begin_epoch(epoch)
        shuffled = images[torch.randperm(len(images), generator=generator)]
        total = torch.zeros((), device=images.pool.device)
        model.train()
        for step, part in enumerate(shuffled.batches(recipe.batch_size), start=epoch * steps):
            for group in optimizer.param_groups:
                group["lr"] = recipe.rate(step, recipe.epochs * steps)
            pixels = crop_and_flip(part.pixels, generator) if context.augment else part.pixels
            value = loss(model, Batch(to_input(pixels, model.input_shape), part.labels))
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            total += value.detach() * len(part)
        mean = total.item() / len(images)
        if not math.isfinite(mean):
            raise Diverged(f"the {curve} loss became {mean} in epoch {epoch + 1}")
        context.end_epoch(model, optimizer, {f"loss/{curve}": mean})


@torch.no_grad()
def predict(model: Classifier, images: ImageSet) -> Tensor:
    """Logits on the CPU, in evaluation mode and without augmentation."""
    model.eval()
    parts = [model(to_input(part.pixels, model.input_shape)) for part in images.batches(_INFERENCE_BATCH)]
    logits = torch.cat(parts).cpu()
    if not logits.isfinite().all():
        raise Diverged("the logits are not finite")
    return logits
