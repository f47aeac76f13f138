"""The context that a one-shot method is given."""

from collections.abc import Callable
from typing import Any

from lethe_ray.data.images import ImageSet
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.context import Context
from lethe_ray.training.loop import accuracy
from lethe_ray.training.runtime import WorkerRuntime


class OneShotContext(Context):
    """A `Context` that also gives the accuracy on unseen images, which the forget set should fall to."""

    def __init__(
        self,
        seed: int,
        runtime: WorkerRuntime | None = None,
        *,
        augment: bool = False,
        monitor: Callable[[], dict[str, float]] = dict,
        unseen: ImageSet | None = None,
        memo: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(seed, runtime, augment=augment, monitor=monitor, memo=memo)
        self._unseen = unseen

    def unseen_accuracy(self, model: Classifier) -> float:
        """Return the validation accuracy of `model`, from 0 to 1, or 0 if whole classes are being forgotten."""
        return 0.0 if self._unseen is None else accuracy(model, self._unseen)
