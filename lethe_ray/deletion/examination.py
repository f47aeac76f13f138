"""Puts a model through the tests on images that did not steer it, and says what those leave in doubt."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lethe_ray.deletion.case import LEAST_SUBJECTS, Case
from lethe_ray.deletion.checks import Comparison, all_comparisons, direct, of_earlier_requests, untypical
from lethe_ray.deletion.reading import Reading
from lethe_ray.errors import counted
from lethe_ray.evaluation.deletion import FEW
from lethe_ray.evaluation.equivalence import UNSEEN_FOR_EACH, Side, class_weights
from lethe_ray.storage.receipts import Check, EarlierRequest, Findings, Histogram

_LEAST_SAMPLE = 256
_BINS = 16
_NEARLY = 0.8
"""With this share of the images that would do, an open test is put down to chance."""
_UNTYPICAL: dict[Side, str] = {"too_high": "easier", "too_low": "harder"}
_INSENSITIVE = "insensitive"
_NO_ORIGINAL = (
    "The model passed the tests before this run, and no receipt at hand shows that the model which knew the images "
    "would have failed them."
)


@dataclass(frozen=True)
class Examination:
    given: Reading
    reading: Reading
    repaired: frozenset[int] = frozenset()
    first_doubts: Mapping[str, str] | None = None
    """In a redo, the doubts of the request that it repeats, which alone saw the model that knew the images."""

    @property
    def case(self) -> Case:
        return self.reading.case

    def findings(self) -> Findings:
        case = self.case
        known = next((side for side, word in _UNTYPICAL.items() if word in (self.first_doubts or {})), None)
        side, comparisons = known or untypical(self.given, case.test), list(all_comparisons(self.reading, case.test))
        tests = [_excused(one, side) for one in comparisons]
        before = [one.check() for one in direct(self.given, case.forget, case.test.compared)]
        doubts = dict(self._doubts(before, side))
        if reason := self._too_few(
            [one for one, test in zip(comparisons, tests, strict=True) if test.outcome == "open"]
        ):
            doubts["too_few"] = reason
        readings = {"before": self.given, "after": self.reading}
        return Findings(
            tests=tests,
            tests_before=before,
            compared_with=len(case.test.compared),
            doubts=doubts,
            earlier=list(self._earlier()),
            not_tested=list(self._not_tested()),
            histograms=_histograms(readings),
        )

    def _doubts(self, before: list[Check], side: Side | None) -> Iterator[tuple[str, str]]:
        case, first = self.case, self.first_doubts
        if all(test.outcome == "passed" for test in before):
            if not case.inventory.is_redo:
                yield _INSENSITIVE, "The model passed the tests before unlearning too, so they show nothing."
            elif first is None or _INSENSITIVE in first:
                yield _INSENSITIVE, _NO_ORIGINAL
        if side:
            word = _UNTYPICAL[side]
            yield (
                word,
                (
                    f"The listed images are {word} than others of their classes. A retrained model would not treat "
                    "them as it treats the unseen images either, and only retraining can show by how much."
                ),
            )
        if case.subjects and case.split(case.forget)[0] and case.unseen_subjects < LEAST_SUBJECTS:
            yield (
                "seen_subjects",
                (
                    f"By the column {case.subjects.column}, test has {counted(case.unseen_subjects, 'subject')} "
                    f"that the model never saw. It takes {LEAST_SUBJECTS} or more to know how it treats a stranger."
                ),
            )
        if not self.reading.relearned:
            cause = "the fine-tuning diverged" if case.retain else "there are no retained images"
            yield "no_relearning", f"It is unknown whether fine-tuning would bring the images back, as {cause}."
        elif case.inventory.is_partial and len(case.retain) < _LEAST_SAMPLE:
            yield (
                "no_relearning",
                (
                    f"The sample of {counted(len(case.retain), 'retained image')} is too small to show whether "
                    f"fine-tuning would bring the images back. {_LEAST_SAMPLE} would do."
                ),
            )
        if (count := len(case.test.sample)) < FEW:
            images = counted(count, "test image")
            yield "no_test", f"It is unknown how much accuracy was lost, with {images} of the classes that stay."

    def _too_few(self, still_open: list[Comparison]) -> str | None:
        """Say how many images would do, if that is what keeps a test open."""
        case = self.case
        listed, unseen = len(case.forget), len(case.test.compared)
        needed = [one.difference.listed_needed(one.margin) for one in still_open]
        if None in needed:
            return (
                "Unseen subjects differ so much from each other that a single one cannot be judged within the margins."
            )
        most = max([FEW, *filter(None, needed)])
        enough, few_listed = UNSEEN_FOR_EACH * most, listed < max(FEW, _NEARLY * most)
        short = [f"about {most:,} listed images, not {listed:,}"] * few_listed
        if still_open and unseen < _NEARLY * enough and not case.inventory.is_of_whole_classes:
            short.append(f"about {enough:,} test images of their classes, not {unseen:,}")
        together = " Small requests can be run together." * few_listed
        return f"There are too few images to decide. It would take {', and '.join(short)}.{together}" if short else None

    def _earlier(self) -> Iterator[EarlierRequest]:
        case, inventory = self.case, self.case.inventory
        redone = {inventory.sha256(file.path) for file in inventory.forget}
        tests = of_earlier_requests(self.reading, case.test)
        for index, files in enumerate(inventory.earlier.by_request()):
            if count := sum(file.trained and file.sha256 not in redone for file in files):
                found = {"files": count, "measured": min(count, len(case.earlier[index]))}
                yield EarlierRequest(number=index + 1, tests=tests[index], repaired=index in self.repaired, **found)

    def _not_tested(self) -> Iterator[str]:
        case = self.case
        single, whole = case.split(case.forget)
        yield "No model was retrained without the images. Unseen images stand in for what it would say."
        if self.reading.relearned:
            yield "The fine-tuning in the tests is 30 steps at most. Longer training can bring more of the images back."
        yield "The tests are of the list as a whole. A single image may still stand out."
        yield "Attacks that train shadow models, or that read the weights themselves, were not run."
        yield "Resized, cropped or re-encoded copies of the listed images were not looked for."
        if single and not case.subjects:
            yield "If the images share a person or a source, what the model learned about that was not tested."
        if whole:
            yield "Even if the model no longer names a forgotten class, its inner features may still separate it."
        if case.inventory.is_partial:
            yield "The retained images that were not given were neither measured nor searched for copies."
        if case.scenario.ledger is None:
            yield "Earlier deletions from this model are unknown to a call from Python, and were not measured."


def _excused(comparison: Comparison, side: Side | None) -> Check:
    """Leave a test open if a retrained model might fail it in the same way, since the list is untypical."""
    check = comparison.check()
    narrow = check.name == "order" and check.failed  # images of one difficulty correlate less with difficulty
    excused = side and (narrow or (comparison.against_unseen and check.outcome == side))
    return check.model_copy(update={"outcome": "open"}) if excused else check


def _histograms(readings: Mapping[str, Reading]) -> dict[str, Histogram]:
    """Count the margins of the listed images, and of the unseen ones that are most like them."""
    case = readings["after"].case
    single, whole = case.split(case.forget)
    listed, unseen = (single, case.test.compared) if single else (whole, case.unseen_of_whole_classes)
    values = {
        name: [one.margins(group).values if group else np.empty(0) for group in (listed, unseen)]
        for name, one in readings.items()
    }
    low, high = np.quantile(np.concatenate([part for pair in values.values() for part in pair]), [0.005, 0.995])
    edges = np.linspace(min(low, -1), max(high, 1), _BINS + 1)
    weights = np.full(len(listed), 1 / len(listed)), class_weights(listed.labels, unseen.labels) if unseen else None

    def counts(found: np.ndarray, shares: np.ndarray | None) -> list[float]:
        return [
            round(100 * float(one), 2) for one in np.histogram(found.clip(*edges[[0, -1]]), edges, weights=shares)[0]
        ]

    return {
        name: Histogram(
            edges=edges.round(3).tolist(), listed=counts(own, weights[0]), unseen=counts(others, weights[1])
        )
        for name, (own, others) in values.items()
    }
