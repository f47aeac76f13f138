"""Checks that the Original has learned enough for a ranking of methods to mean anything."""

from collections.abc import Mapping

import torch
from torch import Tensor

from lethe_ray.data.images import ImageSet

_MIN_KAPPA = 0.15
"""A model is near chance below this Cohen's kappa, which is 0 at chance and 1 without mistakes."""


def near_chance_warnings(logits: Mapping[str, Tensor], parts: Mapping[str, ImageSet], remedy: str) -> list[str]:
    """Return one warning if the Original is near chance on its retained or its held-out images.

    On held-out images, twice chance is enough: a model that knows its training images has something to forget.
    """
    for part, images in (("retain", "its own training images"), ("test", "held-out images")):
        accuracy, chance = accuracy_and_chance(logits[part], parts[part].labels.cpu())
        near = accuracy - chance < _MIN_KAPPA * (1 - chance)
        if near and (part == "retain" or accuracy < 2 * chance):
            return [
                f"The Original is near chance: it gets {accuracy:.1%} of {images} right, and guessing would get "
                f"{chance:.1%}. A ranking of methods on it means nothing. {remedy}"
            ]
    return []


def accuracy_and_chance(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """Return the accuracy, and that of the same predictions in random order, which a constant model scores."""
    guesses = logits.argmax(dim=1)
    guessed, true = (torch.bincount(side, minlength=logits.shape[1]).double() for side in (guesses, labels))
    return (guesses == labels).double().mean().item(), (guessed @ true).item() / len(labels) ** 2
