"""Compares ways to run a model on its training images, with more images for those that are hard to tell apart."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from lethe_ray.data.arrays import Integers, Pixels, Size
from lethe_ray.data.decoding import Decoding
from lethe_ray.data.files import FileReader
from lethe_ray.data.images import to_input
from lethe_ray.data.location import Location
from lethe_ray.data.progress import with_progress
from lethe_ray.errors import Diverged, InputError, one_line
from lethe_ray.models.framing import Framing
from lethe_ray.models.trained import TrainedModel
from lethe_ray.storage import hash_array
from lethe_ray.training.loop import outputs
from lethe_ray.training.runtime import WorkerRuntime

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
_ROUNDS = 32, 96, 256
_BATCH, _PAIRS = 32, 32
_LEAST_LEAD, _STANDARD_ERRORS = 0.01, 3


class CannotRun(InputError):
    """The model fails on inputs that were prepared in this way."""


@dataclass(frozen=True)
class Convention:
    """Everything between an image file and the model's outputs."""

    weights: str
    size: Size
    framing: Framing | None
    normalisation: Normalisation
    exif: bool
    bgr: bool


class Prober:
    """Runs the sets of weights of one model on training files, under any convention."""

    def __init__(
        self, models: Mapping[str, TrainedModel], location: Location, paths: Sequence[str], white: float | None
    ) -> None:
        self._models, self._location, self._paths, self._white = models, location, paths, white
        self._device = WorkerRuntime.on_best_device().device
        with torch.random.fork_rng(devices=[]):
            self._networks = {name: model.factory.build().to(self._device) for name, model in models.items()}
        self._logits: dict[tuple[Convention, bytes], Tensor] = {}
        self._by_pixels: dict[tuple[object, ...], Tensor] = {}
        self._pixels = lru_cache(16)(self._decode)

    def model(self, convention: Convention) -> TrainedModel:
        model = self._models[convention.weights]
        return model.with_inputs(convention.size, convention.framing, *convention.normalisation)

    def decoding(self, convention: Convention) -> Decoding:
        model = self.model(convention)
        return Decoding(model.factory.input_shape, model.transform, convention.exif, convention.bgr, self._white)

    def logits(self, convention: Convention, rows: Integers) -> Tensor:
        batches = np.split(rows, range(_BATCH, len(rows), _BATCH))
        for batch in with_progress(batches, "Trying the model on batches", len(batches)):
            if (key := (convention, batch.tobytes())) not in self._logits:
                self._logits[key] = self._run(
                    convention, self._pixels(self.decoding(convention), tuple(batch.tolist()))
                )
        return torch.cat([self._logits[convention, batch.tobytes()] for batch in batches])

    def predict(self, convention: Convention, rows: Integers) -> Integers:
        return self.logits(convention, rows).argmax(dim=1).numpy()

    def _decode(self, decoding: Decoding, rows: tuple[int, ...]) -> Pixels:
        return FileReader(self._location, [self._paths[row] for row in rows], decoding).load_all([])

    def _run(self, convention: Convention, pixels: Pixels) -> Tensor:
        key = convention.weights, convention.normalisation, pixels.shape, hash_array(pixels)
        if key not in self._by_pixels:  # on square images, several framings give the same pixels
            model = self._networks[convention.weights]
            model.mean, model.std = (
                torch.tensor(one, device=self._device).view(-1, 1, 1) for one in convention.normalisation
            )
            images = to_input(torch.tensor(pixels, device=self._device), (model.input_shape[0], *convention.size))
            try:
                self._by_pixels[key] = outputs(model, [images])
            except Diverged as error:
                raise CannotRun("the model's outputs on these images are not finite. Check its weights.") from error
            except (RuntimeError, ValueError, AssertionError, IndexError) as error:
                raise CannotRun(f"the model cannot take its input size ({one_line(error)}).") from error
        return self._by_pixels[key]


@dataclass(frozen=True)
class Race:
    prober: Prober
    rows: Integers
    """The training rows to use, in random order."""
    labels: Sequence[Integers]
    """The label of every training row, under each possible order of the classes."""
    rarity: Callable[[Convention], int]
    """How unusual a convention is. Among those that the images cannot tell apart, the least unusual wins."""
    handicap: Callable[[Convention], float]

    def run(self, entrants: Sequence[Convention]) -> list[Convention]:
        """Return those that no other clearly beats, with the winner first."""
        alive, rarity = list(dict.fromkeys(entrants)), self.rarity
        for count in _ROUNDS if len(alive) > 1 else ():
            scores, failure = {}, CannotRun()
            for one in with_progress(alive, "Trying ways to prepare the images", len(alive)):
                try:
                    scores[one] = self._scores(one, count) - self.handicap(one)
                except CannotRun as error:
                    failure = error
            if not scores:
                raise failure
            mean = {one: float(values.mean()) for one, values in scores.items()}
            best = scores[max(mean, key=mean.__getitem__)]
            alive = sorted(
                (one for one in scores if not _is_clear(best - scores[one])), key=lambda one: (rarity(one), -mean[one])
            )
            if count > _ROUNDS[0]:
                alive = [one for one in alive if all(rarity(one) <= rarity(it) or mean[one] > mean[it] for it in alive)]
            if len(alive) == 1:
                break
        return alive

    def accuracy(self, convention: Convention) -> float:
        rows = self.rows[: _ROUNDS[1]]
        return max(float((self.prober.predict(convention, rows) == labels[rows]).mean()) for labels in self.labels)

    def grouping(self, convention: Convention) -> float:
        """Return how much more often two images get one answer if they share a class. No order of classes matters."""
        labels = self.labels[0]
        by_class = self.rows[np.argsort(labels[self.rows], kind="stable")]
        pairs = by_class[: len(by_class) // 2 * 2].reshape(-1, 2)
        pairs = np.random.RandomState(0).permutation(pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]])[:_PAIRS]
        alike = labels[pairs[:, :1]] == labels[pairs[:, 1]]
        if alike.all():
            return 0.0
        try:
            first, second = self.prober.predict(convention, pairs.ravel()).reshape(-1, 2).T
        except CannotRun:
            return 0.0
        agree = first[:, None] == second
        return float(agree[alike].mean() - agree[~alike].mean())

    def disagreement(self, first: Convention, second: Convention) -> float:
        rows = self.rows[: _ROUNDS[-1]]
        return float((self.prober.predict(first, rows) != self.prober.predict(second, rows)).mean())

    def _scores(self, convention: Convention, count: int) -> Tensor:
        """Return a smooth stand-in for being right, from -1 to 1. Unlike the loss, it ignores the logits' scale."""
        rows = self.rows[:count]
        logits = self.prober.logits(convention, rows).double()
        targets = [torch.tensor(labels[rows])[:, None] for labels in self.labels]
        used = logits[:, torch.cat(targets).unique()]
        spread = (used.amax(dim=1) - used.median(dim=1).values).mean() / 2 if used.shape[1] > 1 else logits.std()
        margins = (logits.gather(1, one)[:, 0] - logits.scatter(1, one, -torch.inf).amax(dim=1) for one in targets)
        return max((torch.tanh(one / spread.clamp(min=1e-12)) for one in margins), key=lambda one: float(one.mean()))


def _is_clear(leads: Tensor) -> bool:
    error = float(leads.std()) / math.sqrt(len(leads)) if len(leads) > 1 else math.inf
    return float(leads.mean()) >= max(_LEAST_LEAD, _STANDARD_ERRORS * error)
