"""AMUN (Ebrahimpour-Boroojeny et al., 2025): fine-tune on adversarial copies of forget, with their wrong labels.

Each copy comes from an L2 PGD attack on the Original: steps of a tenth of the radius, until the image is misclassified.
The radius doubles for the images that are not, at most twelve times. The copies stay floats and are not augmented,
since rounding or cropping could undo so small a change.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lethe_ray.lazy import F, Tensor, torch
from lethe_ray.methods.lazy import (
    Batch,
    Classifier,
    ImageSet,
    OneShotContext,
    crop_and_flip,
    fit,
    margins,
    to_input,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, OneShotMethod
from lethe_ray.options import Count, Positive
from lethe_ray.training.recipe import Recipe

_DOUBLINGS = 12


class Amun(OneShotMethod, Recipe):
    suits = ("images",)
    default_search = FINE_TUNING | {"attack_steps": 10, "keep_forget": {"values": [False, True]}}

    radius: Positive = 0.04
    """The first radius of the attack, for pixels from 0 to 1."""
    attack_steps: Count = 50
    keep_forget: bool = True
    """Whether forget is trained on too, with its true labels. Without it, this is the authors' `advonly`."""

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        def attack() -> Tensor:
            batches = (part.inputs(model.input_shape) for part in forget.batches(self.batch_size))
            return torch.cat([adversarial(model, batch, self.radius, self.attack_steps) for batch in batches])

        images = context.cached(attack, "amun", self.radius, self.attack_steps, self.batch_size)
        with torch.no_grad():
            labels = torch.cat([model.eval()(part).argmax(dim=1) for part in images.split(self.batch_size)])
        clean = retain + forget if self.keep_forget else retain
        fit(model, _Mixed(clean, Batch(images, labels), self.batch_size, context.augment), self, context)


def adversarial(model: Classifier, batch: Batch, radius: float, steps: int) -> Tensor:
    """Return a misclassified copy of each image, from the smallest of the doubling radii that gives one."""
    model.eval()
    found, rows = batch.images.clone(), torch.arange(len(batch), device=batch.labels.device)
    for reach in (radius * 2**doubling for doubling in range(_DOUBLINGS + 1)):
        found[rows] = batch.images[rows]
        for step in range(steps + 1):
            logits = model(images := found[rows].requires_grad_())
            right = logits.argmax(dim=1) == batch.labels[rows]
            if not right.any():
                return found
            # This has the direction of the cross-entropy's gradient, which vanishes on a confident image.
            (gradient,) = torch.autograd.grad(-margins(logits, batch.labels[rows]).sum(), images)
            rows = rows[right]
            if step < steps:
                direction = F.normalize(gradient[right].flatten(1)).view_as(found[rows])
                change = (found[rows] + reach / 10 * direction - batch.images[rows]).renorm(2, 0, reach)
                found[rows] = (batch.images[rows] + change).clamp(0, 1)
    return found


@dataclass(frozen=True)
class _Mixed:
    """A stream of clean images and adversarial copies, shuffled together."""

    clean: ImageSet
    copies: Batch
    batch_size: int
    augment: bool

    @property
    def steps(self) -> int:
        return -(-(len(self.clean) + len(self.copies)) // self.batch_size)

    def epoch(self, generator: torch.Generator) -> Iterator[Batch]:
        count, (channels, height, width) = len(self.clean), self.copies.images.shape[1:]
        for rows in torch.randperm(count + len(self.copies), generator=generator).split(self.batch_size):
            parts = [self.copies[(rows[rows >= count] - count).to(self.copies.labels.device)]]
            if clean := self.clean[rows[rows < count]]:
                pixels = crop_and_flip(clean.pixels, generator) if self.augment else clean.pixels
                parts.append(Batch(to_input(pixels, (channels, height, width)), clean.labels))
            yield Batch.join(parts)
