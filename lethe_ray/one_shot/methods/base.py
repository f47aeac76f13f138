"""What a one-shot method provides."""

from abc import abstractmethod

from lethe_ray.data.images import ImageSet
from lethe_ray.models.classifier import Classifier
from lethe_ray.options import Options
from lethe_ray.training.context import Context


class Method(Options):
    """Its fields are its keys in a sweep file, and each of them can be searched."""

    @abstractmethod
    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        """Changes `model`, a private copy of the Original, in place."""

    def check(self, model: Classifier) -> str | None:
        """Raises `BadValue` if these options cannot work on this model, whose tensors are on the meta device.

        Returns a warning if they work but are unlikely to be what the user means.
        """
        return None
