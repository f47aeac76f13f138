"""Tries one candidate after another in this process, until one arrives or the budget is spent.

Validation images say whether a run has arrived, and what the next should change. The test images only eliminate a run
that loses too much accuracy. They are compared with the listed images once, for the verdict.
"""

import logging
import math
import time
from dataclasses import dataclass, field

import numpy as np

from lethe_ray.deletion.candidates import Candidate, DistillingRun, Fault, MimicRun, first_candidate
from lethe_ray.deletion.case import Case
from lethe_ray.deletion.checks import Comparison, all_comparisons, direct, of_earlier_requests, untypical
from lethe_ray.deletion.reading import Reading
from lethe_ray.errors import Diverged, counted, some_of
from lethe_ray.evaluation.deletion import LOST_CLASSES
from lethe_ray.evaluation.equivalence import Side
from lethe_ray.training.seeds import derive_seed

logger = logging.getLogger(__name__)
MOST_ATTEMPTS = 5
_ERRORS_ALLOWED = 2.0
_NEEDLESS_REPAIR = 0.03
"""A repair costs less than a wrong verdict, so weaker evidence is enough for one."""
_LEAST_TO_LOSE = 8
_OPPOSITES: set[Fault] = {"too_little", "too_much"}
_WORDS: dict[Fault, str] = {
    "too_little": "it has forgotten too little",
    "hidden": "fine-tuning brings the images back",
    "too_much": "it has forgotten too much",
    "accuracy": "it has lost too much accuracy",
    "diverged": "it diverged",
}


@dataclass(frozen=True)
class Attempt:
    label: str
    candidate: Candidate
    seconds: float
    reading: Reading | None = None
    distance: float = math.inf
    """How far its worst test on validation is from that of unseen images. It has arrived at 1 or less."""
    faults: set[Fault] = field(default_factory=set)
    came_back: frozenset[int] = frozenset()
    rejection: str | None = None
    """Why it may not be exported."""


@dataclass
class Steering:
    case: Case
    given: Reading
    budget: float
    max_accuracy_drop: float
    attempts: list[Attempt] = field(default_factory=list)
    trained: int = 0
    budget_note: str | None = None
    """What the budget prevented, if anything."""

    @property
    def passes(self) -> float:
        return self.trained / len(self.case.inventory.trained)

    def run(self) -> Attempt | None:
        """Return the best attempt that may be exported."""
        candidate, allowed = first_candidate(self.case), self.budget * len(self.case.inventory.trained)
        excused = untypical(self.given, self.case.validation)
        if (whole := candidate.images()) > allowed:
            self.budget_note = self._needs("cut the first run short", whole)
        while True:
            self.attempts.append(attempt := self._attempt(candidate, allowed - self.trained, excused))
            self.trained += candidate.images(allowed - self.trained)
            for other in self.attempts:
                if other.reading and other is not self._best():
                    other.reading.drop_relearned()
            problems = _in_words(attempt.faults)
            problems += [f"request {index + 1} has come back" for index in sorted(attempt.came_back)]
            state = ", and ".join(problems) or "no test on validation finds a fault"
            logger.info(
                f"{attempt.label} trained for {attempt.seconds:.0f} s, {self.passes:.2g} passes so far: {state}."
            )
            if not problems or len(self.attempts) == MOST_ATTEMPTS:
                break
            if (needed := self.trained + (candidate := self._next(attempt)).images()) > allowed:
                self.budget_note = self.budget_note or self._needs("left no room for another run", needed)
                break
        return self._best()

    def _best(self) -> Attempt | None:
        usable = (attempt for attempt in self.attempts if not attempt.rejection)
        return min(usable, key=lambda attempt: (len(attempt.came_back), attempt.distance), default=None)

    def _needs(self, effect: str, images: int) -> str:
        passes = math.ceil(images / len(self.case.inventory.trained))
        return f"The budget {effect}. That takes --budget {passes} or more."

    def _next(self, last: Attempt) -> Candidate:
        if self.case.inventory.is_partial and "accuracy" in last.faults and isinstance(last.candidate, MimicRun):
            return DistillingRun(self.case, repairs=last.candidate.repairs | last.came_back)
        return last.candidate.after(last.faults, last.came_back)

    def _attempt(self, candidate: Candidate, most: float, excused: Side | None) -> Attempt:
        case, number, began = self.case, len(self.attempts) + 1, time.perf_counter()
        label = candidate.name if number == 1 else f"{candidate.name}_{number}"
        logger.info(f"Running {label} on {counted(candidate.images(most), 'image')}, counting repeats.")
        try:
            model = case.scenario.model.build().to(case.runtime.device)
            candidate.run(model, most, derive_seed("steering", number))
            seconds = time.perf_counter() - began
            reading = Reading.of_weights(case, case.scenario.as_exported(model.serialise()))
            if rejection := self._lost_accuracy(reading):
                return Attempt(label, candidate, seconds, reading, faults={"accuracy"}, rejection=rejection)
            comparisons = list(all_comparisons(reading, case.validation))
            earlier = of_earlier_requests(reading, case.validation, _NEEDLESS_REPAIR)
        except Diverged:
            return Attempt(label, candidate, time.perf_counter() - began, faults={"diverged"}, rejection="diverged.")
        distances = {
            one.name: _distance(one, excused) for one in comparisons if one.name != "order"
        }  # nothing mends it
        faults = {_fault(name, distance) for name, distance in distances.items() if abs(distance) > 1}
        came_back = frozenset(index for index, checks in enumerate(earlier) if any(one.failed for one in checks))
        rejection = None if self._improves(reading, excused) else "does not improve on doing nothing."
        return Attempt(
            label,
            candidate,
            seconds,
            reading,
            max(map(abs, distances.values()), default=0),
            faults,
            came_back,
            rejection,
        )

    def _improves(self, reading: Reading, excused: Side | None) -> bool:
        """Return whether the listed images stand out less than before, or not at all."""
        listed, unseen = self.case.forget, self.case.validation.compared
        before, after = (
            sum(max(0, abs(_distance(one, excused)) - 1) for one in direct(model, listed, unseen))
            for model in (self.given, reading)
        )
        return after == 0 or after < before

    def _lost_accuracy(self, reading: Reading) -> str | None:
        case, test = self.case, self.case.test.sample
        if test and (drop := round(self.given.accuracy(test) - reading.accuracy(test), 9)) > self.max_accuracy_drop:
            error = 100 * (self.given.hits(test).values - reading.hits(test).values).std() / math.sqrt(len(test))
            images = counted(len(test), "test image")
            return f"loses {drop:.2f} points of accuracy on {images} (standard error {error:.1f})."
        groups, classes = list(filter(None, [case.retained_sample, test])), case.scenario.factory.classes
        before, after = (
            sum((np.bincount(one.labels, model.hits(one).values, classes) for one in groups), np.zeros(classes))
            for model in (self.given, reading)
        )
        lost = np.flatnonzero((4 * after < before) & (before >= _LEAST_TO_LOSE))
        names = [ascii(case.scenario.dataset.class_names[label]) for label in lost]
        return f"{LOST_CLASSES.removeprefix('it ')}: {some_of(names)}." if names else None


def _in_words(faults: set[Fault]) -> list[str]:
    opposed = faults >= _OPPOSITES
    words = [_WORDS[fault] for fault in sorted(faults - _OPPOSITES if opposed else faults)]
    return words + ["one test finds too little forgotten and another too much"] * opposed


def _fault(test: str, distance: float) -> Fault:
    return "too_much" if distance < 0 else "hidden" if test.endswith("relearning") else "too_little"


def _distance(comparison: Comparison, excused: Side | None) -> float:
    """Return a difference as a multiple of what chance and a third of the margin allow, or 0 on a side that is fine."""
    check = comparison.check()
    side = "too_high" if check.difference > 0 else "too_low"
    if side not in comparison.sides or (side == excused and comparison.against_unseen):
        return 0.0
    return check.difference / max(_ERRORS_ALLOWED * check.error, comparison.margin / 3)
