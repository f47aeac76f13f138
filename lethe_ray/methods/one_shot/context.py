"""The context that a one-shot method is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from lethe_ray.data.images import ImageSet
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.branches import Branches
from lethe_ray.training.context import Context
from lethe_ray.training.loop import accuracy
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed


@dataclass(frozen=True)
class Extras:
    """What only some methods use. The two functions draw from torch's global random state."""

    unseen: ImageSet | None = None
    random_model: Callable[[], Classifier] | None = None
    starting_model: Callable[[], Classifier] | None = None
    epochs: int | None = None


class OneShotContext(Context):
    """A `Context` that also gives what a method may know beyond the model and the two sets.

    Attributes:
        whole_classes: Whether no class of the forget set is retained.
        training_epochs: For how many epochs the Original was trained, or `None` if that is unknown.
    """

    def __init__(
        self,
        seed: int,
        runtime: WorkerRuntime | None = None,
        *,
        augment: bool = False,
        monitor: Callable[[], dict[str, float]] = dict,
        unseen: ImageSet | None = None,
        memo: dict[str, Any] | None = None,
        whole_classes: bool = False,
        extras: Extras | None = None,
        branches: Branches | None = None,
    ) -> None:
        super().__init__(seed, runtime, augment=augment, monitor=monitor, memo=memo, branches=branches)
        self.whole_classes = whole_classes
        self._unseen = unseen
        self._extras = extras or Extras()
        self.training_epochs = self._extras.epochs

    def unseen_accuracy(self, model: Classifier) -> float:
        """Return the validation accuracy of `model`, from 0 to 1, or 0 if whole classes are being forgotten."""
        return 0.0 if self._unseen is None else accuracy(model, self._unseen)

    @property
    def unseen(self) -> ImageSet:
        """Images of the retained classes that the Original never saw, for a method whose `data_needed` has them."""
        if self._extras.unseen is None:
            raise TypeError('context.unseen is only for a method whose data_needed returns "unseen". Add it there.')
        return self._extras.unseen

    def random_model(self) -> Classifier:
        """Return an untrained model of the same architecture. Every call in one run gives the same one."""
        assert self._extras.random_model is not None
        return self._built(self._extras.random_model)

    def starting_model(self) -> Classifier | None:
        """Return the model from which the Original's training began, or `None` if that is unknown."""
        return self._built(self._extras.starting_model) if self._extras.starting_model else None

    def _built(self, build: Callable[[], Classifier]) -> Classifier:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(self.seed, "random model"))
            return build().to(self.device).eval()
