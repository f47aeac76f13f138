"""The base class of the one-shot methods, and the losses, set orders and checks that several of them share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from lethe_ray.errors import BadValue
from lethe_ray.lazy import F, Tensor, torch
from lethe_ray.methods.lazy import Classifier, ImageBatch, ImageLoss, ImageSet, OneShotContext, cross_entropy
from lethe_ray.options import MethodOptions, Options
from lethe_ray.storage import digest

OrderName = Literal["mixed", "forget_first"]
"""SalUn's code mixes the two sets on CIFAR-100 and Tiny-ImageNet, and has forget first on CIFAR-10 and SVHN."""
DataName = Literal["forget", "retain", "unseen", "start"]
"""The two sets, images that the Original never saw, and the weights from which its training began."""
RequestKind = Literal["images", "classes"]


def log_range(low: float, high: float) -> dict[str, Any]:
    return {"min": low, "max": high, "log": True}


FINE_TUNING = {"optimizer": "adamw", "schedule": "cosine", "batch_size": 64, "lr": log_range(1e-3, 2e-2)}
"""The part that most default search spaces share, so that the methods differ only in what is their own."""


class OneShotMethod(MethodOptions):
    """The base class of one-shot methods. Its fields are its keys in a sweep file, and each can be searched."""

    suits: ClassVar[Sequence[RequestKind]] = "images", "classes"
    """The requests that it was made for: single images, whole classes or both. A sweep warns about others."""
    later_options: ClassVar[Sequence[str]] = ()
    """The options that reach its first fit only through that fit's recipe, if at all.

    Trials that differ only in these share the epochs that they have in common. A grid runs them in rising order, so
    the first fit's length comes first. A subclass must declare them again.
    """

    def data_needed(self) -> Sequence[DataName]:
        """Return what it uses with these options. A scenario that lacks any of it refuses the method.

        With `unseen`, it gets half of the validation images, and its trials are judged on the other half.
        """
        return "forget", "retain"

    @abstractmethod
    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        """Make `model` forget, in place.

        Args:
            model: A private copy of the Original.
            forget: The training images to forget.
            retain: The other training images.
            context: The run's seed, device and checkpoints, to be passed to `fit_images`.
        """

    def check(self, model: Classifier) -> str | None:
        """Check the options against the model before the sweep starts.

        Args:
            model: The Original's architecture, with its tensors on the meta device.

        Returns:
            A warning if the options work but are unlikely to be what the user means, and otherwise `None`.

        Raises:
            Exception: The options cannot work on this model. The sweep reports any exception as bad input.
        """
        return None


def later_options_of(method: type) -> Sequence[str]:
    """Return a class's own `later_options`. Inherited ones may not hold, since a subclass can change the training."""
    declared = vars(method).get("later_options", ())
    return (declared,) if isinstance(declared, str) else tuple(declared)


def beginning_of(method: Options) -> str:
    """Return a digest of the options that decide the first fit, apart from its recipe."""
    return digest(method.model_dump(exclude=set(later_options_of(type(method)))))


def in_order(order: OrderName, forget: ImageSet, retain: ImageSet) -> Sequence[ImageSet]:
    return [forget + retain] if order == "mixed" else [forget, retain]


def ascent(model: Classifier, batch: ImageBatch) -> Tensor:
    return -cross_entropy(model, batch)


def with_random_labels(forget: ImageSet) -> ImageLoss:
    """Return a cross-entropy that draws a new label for a forget image each time. The true label can be drawn too."""

    def loss(model: Classifier, batch: ImageBatch) -> Tensor:
        drawn = torch.randint_like(batch.labels, model.classes)
        return F.cross_entropy(model(batch.images), torch.where(forget.holds(batch), drawn, batch.labels))

    return loss


def check_first_phase(key: str, first: int, epochs: int) -> None:
    if first > epochs:
        problem = f"{first} epochs do not fit in epochs = {epochs}, which counts both phases."
        raise BadValue((key,), f"{problem} Lower {key} or raise epochs.")


def first_phase_warning(key: str, first: int, epochs: int) -> str | None:
    if first == epochs:
        return f"with {key} equal to epochs nothing fine-tunes, so lost accuracy does not come back."
    return f"with {key} = 0 it is plain FT." if first == 0 else None
