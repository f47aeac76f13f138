"""The base class of the one-shot methods."""

from __future__ import annotations

from abc import abstractmethod

from lethe_ray.methods.lazy import Classifier, ImageSet, OneShotContext
from lethe_ray.options import MethodOptions


class OneShotMethod(MethodOptions):
    """Its fields are its keys in a sweep file, and each of them can be searched."""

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
        """Raises `BadValue` if these options cannot work on this model, whose tensors are on the meta device.

        Returns a warning if they work but are unlikely to be what the user means.
        """
        return None
