"""The runs that steering can try. Each starts from the model as it came, and needs no search."""

import logging
import math
import time
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor

from lethe_ray.data.images import ImageSet
from lethe_ray.deletion.case import LEAST_SUBJECTS, Case, Group
from lethe_ray.deletion.checks import by_pixels
from lethe_ray.deletion.distilling import distil
from lethe_ray.methods.one_shot.context import Extras, OneShotContext
from lethe_ray.methods.one_shot.mimic import Mimic
from lethe_ray.models.classifier import Classifier
from lethe_ray.storage.records import Value
from lethe_ray.training.context import Context
from lethe_ray.training.leave_out import ease_levels, levels
from lethe_ray.training.runtime import WorkerRuntime

logger = logging.getLogger(__name__)
Fault = Literal["too_little", "hidden", "too_much", "accuracy", "diverged"]
_FACTORS: dict[Fault, dict[str, float]] = {
    "too_little": {"step_size": 1.25},
    "hidden": {"step_size": 1.4},
    "too_much": {"forget_weight": 1.25},
    "accuracy": {"step_size": 0.6},
    "diverged": {"step_size": 0.2},
}
_SHIFTS: dict[Fault, float] = {"too_little": -0.25, "too_much": 0.25}
"""How the next run of mimic differs from one with this fault: in its options, and in the normal scores of its aims."""
_STEPS_IN_ROUND, _QUIET_SECONDS = 8, 30
_FORGET_WEIGHT = 0.8
_LEAST_TO_SPREAD, _SHARE_OF_MEAN, _SHARE_OF_SUBJECTS_MEAN = 10, 0.5, 0.75
_DISTILLING_EPOCHS, _ANCHORS = 5, 256
_DISTILLING_FACTORS: dict[Fault, float] = {
    "too_little": 2,
    "hidden": 1.5,
    "too_much": 0.5,
    "accuracy": 0.4,
    "diverged": 0.1,
}


class _BudgetedMimic(Mimic):
    """Mimic for a request: cut to a budget, steadier on short lists, and able to go over earlier ones again."""

    _below_aim: float = 1.0
    _most_images: float = math.inf
    _forgotten_before: list[ImageSet] = []
    _mean_score: float | None = None
    """The list's mean normal score among the unseen images, where the retained ones would be a wrong scale."""
    _shift: float = 0.0

    def _schedule(self, forget: int, retain: int, epochs: int | None) -> tuple[int, int, int]:
        rounds, steps, from_forget = super()._schedule(forget, retain, epochs)
        if rounds * steps * self.batch_size <= self._most_images:
            return rounds, steps, from_forget
        allowed = max(1, int(self._most_images / self.batch_size))
        fewer = min(rounds, max(1, allowed // _STEPS_IN_ROUND))
        return fewer, allowed // fewer, min(math.ceil(from_forget * rounds * steps / allowed), self.batch_size // 2)

    def _levels(self, model: Classifier, forget: ImageSet, retain: ImageSet) -> Tensor:
        """Spread the levels of a typical list evenly, since a short list's own are partly luck of the estimate.

        Its mean score counts half. That of images which were forgotten before does not count, as all of them seem hard.
        """
        scores = torch.special.ndtri(ease_levels(model, forget, retain)) if len(forget) else torch.empty(0)
        found = self._blurred(scores)
        before = [torch.isin(forget.rows, images.rows).cpu() for images in self._forgotten_before]
        new = ~torch.stack([*before, torch.zeros(len(forget), dtype=torch.bool)]).any(dim=0)
        groups = [(own, 0.0) for own in before]
        if (count := int(new.sum())) >= _LEAST_TO_SPREAD:
            if self._mean_score is not None:
                groups.append((new, self._mean_score))
            elif abs(mean := float(scores[new].mean())) < 3 / count**0.5:
                groups.append((new, _SHARE_OF_MEAN * mean))
        found = torch.special.ndtri(found)
        for own, mean in groups:
            found[own] = torch.special.ndtri(levels(found[own], torch.arange(int(own.sum())))) + mean
        shifted: Tensor = torch.special.ndtr(found + self._shift)
        return shifted


@dataclass(frozen=True)
class MimicRun:
    name: ClassVar[str] = "mimic"

    case: Case
    options: dict[str, Value] = field(default_factory=lambda: Mimic(forget_weight=_FORGET_WEIGHT).model_dump())
    repairs: frozenset[int] = frozenset()
    """The indices of the earlier requests whose images are forgotten again."""
    shift: float = 0.0

    def after(self, faults: set[Fault], repairs: frozenset[int]) -> Self:
        options = dict(self.options)
        for name, factor in (pair for fault in sorted(faults) for pair in _FACTORS[fault].items()):
            options[name] = float(f"{factor * getattr(Mimic.parse(options), name):.3g}")
        shift = self.shift + sum(_SHIFTS.get(fault, 0) for fault in faults)
        return replace(self, options=options, repairs=self.repairs | repairs, shift=shift)

    def images(self, most: float = math.inf) -> int:
        """Return how many images it trains on, if it is cut to `most`."""
        method = self._method(most)
        rounds, steps, _ = method._schedule(len(_to_forget(self.case, self.repairs)), len(self.case.retain), None)
        return rounds * steps * method.batch_size

    def run(self, model: Classifier, most: float, seed: int) -> None:
        case, method = self.case, self._method(most)
        again = [case.earlier[index] for index in sorted(self.repairs)] + [case.forget] * case.inventory.is_redo
        singles = (case.split(group)[0] for group in again)
        method._forgotten_before = [one.images for one in singles if not by_pixels(case, one, case.validation)]
        method._shift, method._mean_score = self.shift, _subjects_score(case)
        extras = Extras(unseen=(_unseen(case) or case.retained_sample).images)
        context = OneShotContext(seed, _with_progress(case.runtime), augment=case.scenario.augment, extras=extras)
        method.unlearn(model, _to_forget(case, self.repairs), case.retain.images, context)

    def _method(self, most: float) -> _BudgetedMimic:
        method = _BudgetedMimic.parse(self.options)
        method._most_images = most
        return method


@dataclass(frozen=True)
class DistillingRun:
    name: ClassVar[str] = "distillation"

    case: Case
    step_size: float = 2.0
    repairs: frozenset[int] = frozenset()

    @property
    def options(self) -> dict[str, Value]:
        return {"step_size": self.step_size}

    def after(self, faults: set[Fault], repairs: frozenset[int]) -> Self:
        step_size = self.step_size * math.prod(_DISTILLING_FACTORS[fault] for fault in faults)
        return replace(self, step_size=float(f"{step_size:.3g}"), repairs=self.repairs | repairs)

    def images(self, most: float = math.inf) -> int:
        """Return how many training images it goes through. The held-out ones beside them do not count."""
        return self._each_epoch() * max(1, int(min(_DISTILLING_EPOCHS, most / self._each_epoch())))

    def run(self, model: Classifier, most: float, seed: int) -> None:
        case, forget, anchors = self.case, _to_forget(self.case, self.repairs), self._anchors()
        epochs, context = self.images(most) // self._each_epoch(), Context(seed, _with_progress(case.runtime))
        distil(model, forget, anchors, _unseen(case).images, torch.tensor(case.gone), self.step_size, epochs, context)

    def _each_epoch(self) -> int:
        return len(_to_forget(self.case, self.repairs)) + len(self.case.retained_sample)

    def _anchors(self) -> ImageSet:
        """Return the images whose answers must stay. They include held-out ones, whose labels are not used."""
        return self.case.retained_sample.images + self.case.validation.sample.sample(_ANCHORS).images


Candidate = MimicRun | DistillingRun


def first_candidate(case: Case) -> Candidate:
    """Return mimic if it has retained images of every class that stays, since it would erode the others."""
    staying = {*case.validation.sample.labels.tolist(), *case.split(case.forget)[0].labels.tolist()}
    if not case.inventory.is_partial or (case.retain and staying <= {*case.retain.labels.tolist()}):
        return MimicRun(case)
    return DistillingRun(case)


def _with_progress(runtime: WorkerRuntime) -> WorkerRuntime:
    due = time.monotonic() + _QUIET_SECONDS

    def on_epoch(rounds: int, *_: object) -> None:
        nonlocal due
        if time.monotonic() >= due:
            logger.info(f"  Round {rounds} is done. A run has ten at most.")
            due = time.monotonic() + _QUIET_SECONDS

    return replace(runtime, on_epoch=on_epoch)


def _to_forget(case: Case, repairs: frozenset[int]) -> ImageSet:
    return sum((case.earlier[index].images for index in sorted(repairs)), case.forget.images)


def _unseen(case: Case) -> Group:
    return case.validation.compared or case.validation.sample


def _subjects_score(case: Case) -> float | None:
    """Return how easy a subject's images are among those of other strangers, as a mean normal score."""
    listed, unseen = case.split(case.forget)[0], case.validation.compared
    if not (case.subjects and case.ridge and listed and unseen and case.unseen_subjects >= LEAST_SUBJECTS):
        return None
    eases = torch.tensor([*case.ease(unseen), *case.ease(listed)])
    scores = torch.special.ndtri(levels(eases, torch.arange(len(unseen))))[len(unseen) :]
    return _SHARE_OF_SUBJECTS_MEAN * float(scores.mean())
