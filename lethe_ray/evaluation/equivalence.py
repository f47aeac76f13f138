"""Equivalence tests between a figure of the listed images and the same figure of unseen ones.

The unseen images are weighted so that their classes have the shares that they have on the list. Where subjects are
known, the variance between subjects is added, because one person's photos are alike. docs/verdict.md has the rules.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from lethe_ray.data.arrays import Integers
from lethe_ray.storage.receipts import Check, Outcome

Floats = NDArray[np.float64]
Side = Literal["too_high", "too_low"]
BOTH: tuple[Side, ...] = "too_high", "too_low"
CONFIDENCE = 0.95
"""Each end of the interval is a one-sided test at this level, which makes it a 90% interval."""
FALSE_ALARM = 0.005
"""How often chance alone makes a difference significant, on one side."""
_POWER = 0.9
_NEGLIGIBLE_SHARE = 1 / 3
UNSEEN_FOR_EACH = 4


@dataclass(frozen=True)
class Sample:
    values: Floats
    """A value for each image, as a share and not in points."""
    labels: Integers
    subjects: Integers | None = None


@dataclass(frozen=True)
class Difference:
    listed: float
    unseen: float
    image_variance: float
    """The variance of one image's value, within its class."""
    sampling_variance: float
    subject_variance: float = 0.0
    """The part of the difference's variance that more images of the same subjects would not remove."""
    degrees: float = math.inf

    @classmethod
    def between(cls, listed: Sample, unseen: Sample) -> "Difference":
        weights, residuals = class_weights(listed.labels, unseen.labels), _within_classes(unseen)
        spread = float(weights @ weights)
        # The floor keeps a sample in which every image is right from claiming that there is no variance.
        variance = max(float(weights @ residuals**2), spread / (1 + 2 * spread) ** 2)
        own = max(variance, float((_within_classes(listed) ** 2).mean()))
        means = float(listed.values.mean()), float(weights @ unseen.values)
        sampling = own / len(listed.values) + variance * spread
        if listed.subjects is None or unseen.subjects is None:
            return cls(*means, own, sampling)
        shares = np.bincount(listed.subjects) / len(listed.subjects), np.bincount(unseen.subjects, weights)
        between, degrees = _between_subjects(residuals[weights > 0], unseen.subjects[weights > 0])
        return cls(*means, own, sampling, between * sum(float(one @ one) for one in shares), degrees)

    @classmethod
    def from_zero(cls, hits: Floats) -> "Difference":
        """Compare a share with 0, which is what a model scores on a class that it never saw."""
        share = (hits.sum() + 1) / (len(hits) + 2)
        return cls(float(hits.mean()), 0.0, share * (1 - share), share * (1 - share) / (len(hits) + 2))

    @property
    def error(self) -> float:
        return math.sqrt(self.sampling_variance + self.subject_variance)

    def significant(self, false_alarm: float = FALSE_ALARM) -> Side | None:
        if abs(self.listed - self.unseen) <= self._quantile(1 - false_alarm) * self.error:
            return None
        return "too_high" if self.listed > self.unseen else "too_low"

    def check(
        self,
        name: str,
        margin: float,
        sides: tuple[Side, ...] = BOTH,
        *,
        alarm_only: bool = False,
        false_alarm: float = FALSE_ALARM,
    ) -> Check:
        """Test on these sides. A significant difference fails unless it is under a third of the margin, in points."""
        difference, reach = 100 * (self.listed - self.unseen), 100 * self._quantile(CONFIDENCE) * self.error
        side = self.significant(false_alarm)
        outcome: Outcome = "passed"
        if side and side in sides and abs(difference) > _NEGLIGIBLE_SHARE * margin:
            outcome = side
        elif not alarm_only and any(reach + difference * (1 if one == "too_high" else -1) > margin for one in sides):
            outcome = "open"
        figures = {"listed": 100 * self.listed, "unseen": 100 * self.unseen, "error": 100 * self.error}
        figures |= {"low": difference - reach, "high": difference + reach}
        rounded = {key: round(value, 6) for key, value in figures.items()}
        return Check(name=name, margin=None if alarm_only else margin, outcome=outcome, **rounded)

    def listed_needed(self, margin: float) -> int | None:
        """Return how many listed images a retrained model would need to pass four times in five, if any would do.

        This assumes `UNSEEN_FOR_EACH` unseen images for each of them.
        """
        room = (margin / 100 / (self._quantile(CONFIDENCE) + self._quantile(_POWER))) ** 2 - self.subject_variance
        return math.ceil(self.image_variance * (1 + 1 / UNSEEN_FOR_EACH) / room) if room > 0 else None

    def _quantile(self, level: float) -> float:
        return float(stdtrit(min(self.degrees, 1e6), level))


def class_weights(listed: Integers, unseen: Integers) -> Floats:
    """Return weights that give each class its share of the list. All images stand in for a class that has none."""
    size = int(max(listed.max(), unseen.max())) + 1
    shares, counts = np.bincount(listed, minlength=size) / len(listed), np.bincount(unseen, minlength=size)
    weights: Floats = shares[unseen] / counts[unseen] + shares[counts == 0].sum() / len(unseen)
    return weights


def as_percentiles(listed: Sample, unseen: Sample) -> tuple[Sample, Sample]:
    """Replace each value with the weighted share of unseen values below it. A tie counts half."""
    order = np.argsort(unseen.values)
    ordered, below = unseen.values[order], np.append(0, class_weights(listed.labels, unseen.labels)[order].cumsum())

    def ranked(one: Sample) -> Sample:
        shares = (below[ordered.searchsorted(one.values)] + below[ordered.searchsorted(one.values, "right")]) / 2
        return Sample(shares, one.labels, one.subjects)

    return ranked(listed), ranked(unseen)


def at_equal_ease(listed: Sample, unseen: Sample, eases: tuple[Sample, Sample]) -> tuple[Sample, Sample]:
    """Shift each value to the listed images' mean ease, along the slope that the unseen ones have within their classes.

    This removes part of the luck in which images are on the list. The listed images keep their mean.
    """
    weights, ease = class_weights(listed.labels, unseen.labels), _within_classes(eases[1])
    spread = float(weights @ ease**2)
    slope = max(0.0, float(weights @ (ease * _within_classes(unseen))) / spread) if spread > 1e-9 else 0.0
    shifts = [slope * (one.values - eases[0].values.mean()) for one in eases]
    return replace(listed, values=listed.values - shifts[0]), replace(unseen, values=unseen.values - shifts[1])


def _within_classes(sample: Sample) -> Floats:
    """Return residuals whose squares estimate the variance. An image alone in its class is compared with all."""
    counts = np.bincount(sample.labels)[sample.labels]
    means = np.bincount(sample.labels, sample.values)[sample.labels] / counts
    scaled = (sample.values - means) * np.sqrt(counts / np.maximum(counts - 1, 1))
    return np.where(counts > 1, scaled, sample.values - sample.values.mean())


def _between_subjects(values: Floats, subjects: Integers) -> tuple[float, int]:
    """Return the variance of the subjects' true means by a one-way analysis of variance, and its degrees of freedom."""
    _, numbers, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    total, groups = len(values), len(counts)
    if groups < 2:
        return float(values.var()), 1
    means = np.bincount(numbers, values) / counts
    within = ((values - means[numbers]) ** 2).sum() / max(1, total - groups)
    between = counts @ (means - values.mean()) ** 2 / (groups - 1)
    return max(0.0, float((between - within) * (groups - 1) / (total - counts @ counts / total))), groups - 1
