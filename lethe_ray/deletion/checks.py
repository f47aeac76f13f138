"""The tests on which a verdict rests. docs/verdict.md says what each is for, and how often the verdict is wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lethe_ray.deletion.case import Case, Group, HeldOut
from lethe_ray.deletion.reading import Reading
from lethe_ray.evaluation.equivalence import BOTH, FALSE_ALARM, Difference, Sample, Side, as_percentiles, at_equal_ease
from lethe_ray.storage.receipts import Check

ACCURACY_MARGIN, PERCENTILE_MARGIN, CLASS_MARGIN, ORDER_MARGIN = 15.0, 10.0, 5.0, 45.0
_ABOVE: tuple[Side, ...] = ("too_high",)
_COMPARED_AFTER_RELEARNING = 512


@dataclass(frozen=True)
class Comparison:
    name: str
    difference: Difference
    margin: float
    sides: tuple[Side, ...] = BOTH
    alarm_only: bool = False

    @property
    def against_unseen(self) -> bool:
        """Whether it takes the listed images to be as hard as unseen ones."""
        return self.name in ("accuracy", "confidence", "relearning")

    def check(self, false_alarm: float = FALSE_ALARM) -> Check:
        return self.difference.check(
            self.name, self.margin, self.sides, alarm_only=self.alarm_only, false_alarm=false_alarm
        )


def direct(reading: Reading, listed: Group, unseen: Group) -> Iterator[Comparison]:
    """Yield the comparisons that need no training."""
    single, whole = reading.case.split(listed)
    if single and unseen:
        yield Comparison("accuracy", _accuracies(reading, single, unseen), ACCURACY_MARGIN)
        ranks = as_percentiles(reading.margins(single), reading.margins(unseen))
        yield Comparison("confidence", _at_equal_ease(reading.case, ranks, single, unseen), PERCENTILE_MARGIN)
    if whole:
        yield Comparison("class_accuracy", Difference.from_zero(reading.hits(whole).values), CLASS_MARGIN, _ABOVE)


def all_comparisons(reading: Reading, held_out: HeldOut) -> Iterator[Comparison]:
    case, unseen = reading.case, held_out.compared
    single, whole = case.split(case.forget)
    yield from direct(reading, case.forget, unseen)
    if single and case.ridge:
        alike = (_agreement(reading.margins(group), _ease(case, group)) for group in (single, unseen))
        yield Comparison("order", Difference.between(*alike), ORDER_MARGIN, ("too_low",), alarm_only=True)
    if whole and (others := case.unseen_of_whole_classes):
        found = Difference.from_zero(reading.hits(others).values)
        yield Comparison("class_unseen", found, CLASS_MARGIN, _ABOVE, alarm_only=True)
    if single and reading.relearned:
        found = _accuracies(_most_accurate(reading, single), single, unseen.sample(_COMPARED_AFTER_RELEARNING))
        yield Comparison("relearning", found, ACCURACY_MARGIN, _ABOVE)
    if whole and reading.relearned:
        found = Difference.from_zero(_most_accurate(reading, whole).hits(whole).values)
        yield Comparison("class_relearning", found, CLASS_MARGIN, _ABOVE)


def of_earlier_requests(reading: Reading, held_out: HeldOut, false_alarm: float = FALSE_ALARM) -> list[list[Check]]:
    """Test whether each earlier request's images have come back. The requests share one rate of false alarms."""
    groups = reading.case.earlier
    false_alarm /= max(1, sum(map(bool, groups)))
    return [
        [
            replace(one, sides=_ABOVE, alarm_only=True).check(false_alarm)
            for one in direct(reading, group, held_out.sample)
        ]
        for group in groups
    ]


def by_pixels(case: Case, listed: Group, held_out: HeldOut) -> Side | None:
    """Return whether the pixels show these images to be easier (`too_high`) or harder than the unseen ones."""
    if not (case.ridge and listed and held_out.compared):
        return None
    return _if_it_matters(_by_rank(_ease(case, listed), _ease(case, held_out.compared)))


def untypical(given: Reading, held_out: HeldOut) -> Side | None:
    """Return the side on which a retrained model would differ too, as the list is easier or harder than its classes.

    Besides the pixels, the given model can show that, since it learned the listed and the retained images alike.
    """
    case = given.case
    single, retained = case.split(case.forget)[0], case.retained_sample
    if side := by_pixels(case, single, held_out):
        return side
    if single and retained and not case.inventory.is_redo:
        return _if_it_matters(_by_rank(given.margins(single), given.margins(retained)))
    return None


def _if_it_matters(difference: Difference) -> Side | None:
    return difference.significant() if difference.check("", PERCENTILE_MARGIN).failed else None


def _accuracies(reading: Reading, listed: Group, unseen: Group) -> Difference:
    return _at_equal_ease(reading.case, (reading.hits(listed), reading.hits(unseen)), listed, unseen)


def _at_equal_ease(case: Case, samples: tuple[Sample, Sample], listed: Group, unseen: Group) -> Difference:
    if case.ridge:
        samples = at_equal_ease(*samples, as_percentiles(_ease(case, listed), _ease(case, unseen)))
    return Difference.between(*samples)


def _by_rank(listed: Sample, unseen: Sample) -> Difference:
    return Difference.between(*as_percentiles(listed, unseen))


def _ease(case: Case, group: Group) -> Sample:
    return Sample(case.ease(group), group.labels, group.subjects)


def _agreement(first: Sample, second: Sample) -> Sample:
    """Return a value for each image, whose mean is the rank correlation of the two."""
    centred = [as_percentiles(one, one)[0].values - 0.5 for one in (first, second)]
    return replace(first, values=12 * np.prod(centred, axis=0))


def _most_accurate(reading: Reading, group: Group) -> Reading:
    return max(reading.relearned, key=lambda copy: copy.accuracy(group))
