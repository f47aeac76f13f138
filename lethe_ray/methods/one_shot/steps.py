"""The pieces that more than one method is made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from lethe_ray.errors import BadValue
from lethe_ray.lazy import F, Tensor, torch
from lethe_ray.methods.lazy import Classifier, ImageBatch, ImageLoss, ImageSet, cross_entropy

OrderName = Literal["mixed", "forget_first"]
"""SalUn's code mixes the two sets on CIFAR-100 and Tiny-ImageNet, and has forget first on CIFAR-10 and SVHN."""


def in_order(order: OrderName, forget: ImageSet, retain: ImageSet) -> Sequence[ImageSet]:
    return [forget + retain] if order == "mixed" else [forget, retain]


def ascent(model: Classifier, batch: ImageBatch) -> Tensor:
    return -cross_entropy(model, batch)


def with_random_labels(forget: ImageSet) -> ImageLoss:
    """Cross-entropy, in which a forget image draws its label anew each time, from all classes with its own."""

    def loss(model: Classifier, batch: ImageBatch) -> Tensor:
        drawn = torch.randint_like(batch.labels, model.classes)
        return F.cross_entropy(model(batch.images), torch.where(forget.holds(batch), drawn, batch.labels))

    return loss


def check_first_phase(key: str, first: int, epochs: int) -> None:
    if first > epochs:
        raise BadValue(
            (key,),
            f"{first} epochs do not fit in epochs = {epochs}, which counts both phases. Lower {key} or raise epochs.",
        )


def first_phase_warning(key: str, first: int, epochs: int) -> str | None:
    if first == epochs:
        return f"with {key} equal to epochs nothing fine-tunes, so lost accuracy does not come back."
    return f"with {key} = 0 it is plain FT." if first == 0 else None
