"""Finds the best method in a scenario, and the methods that are statistically tied with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from scipy.special import stdtrit

from lethe_ray.evaluation.by_image import BY_IMAGE
from lethe_ray.methods.registry import CONTROL
from lethe_ray.report.tables import SummaryRow
from lethe_ray.storage.records import Manifest

CONFIDENCE = 0.95
Comparison = Literal["tie", "unclear", "apart"]


@dataclass(frozen=True)
class Difference:
    """The paired differences between two rows. They share each seed's forget set, so its effect cancels."""

    by_seed: list[float]

    @classmethod
    def of(cls, one: SummaryRow, other: SummaryRow, metric: str) -> "Difference":
        pairs = zip(one.runs, other.runs, strict=True)
        return cls([left.metrics[metric] - right.metrics[metric] for left, right in pairs])

    @property
    def mean(self) -> float:
        return fmean(self.by_seed)

    @property
    def distance(self) -> float:
        return fmean(map(abs, self.by_seed))

    @property
    def margin(self) -> float | None:
        """Return half the width of Student's interval for the mean, or `None` with only one seed."""
        count = len(self.by_seed)
        if count < 2:
            return None
        return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * stdev(self.by_seed) / math.sqrt(count)


def controls(manifest: Manifest) -> list[str]:
    return [method.label for method in manifest.methods if method.type == CONTROL]


class Ranking:
    """The methods that succeeded on every reported seed, ordered by the first objective. A control cannot win."""

    def __init__(self, rows: Sequence[SummaryRow], manifest: Manifest) -> None:
        self.metric, direction = next(iter(manifest.objectives.items()))
        self.sign = 1 if direction == "min" else -1
        self.rows = {row.method: row for row in rows if row.status == "ok" and self.metric in row.means}
        self.scores = {name: row.means[self.metric] for name, row in self.rows.items()}
        methods = [method.label for method in manifest.methods if method.label in self.rows]
        methods = [name for name in methods if name not in controls(manifest)] or methods
        self.order = sorted(methods, key=lambda name: self.sign * self.scores[name])
        target, second = manifest.roles.target, manifest.roles.noise
        self.noise: float | None = None
        has_noise = not manifest.metrics[self.metric].cost and self.metric not in BY_IMAGE.descriptions
        if has_noise and second in self.rows and target in self.rows:
            self.noise = Difference.of(self.rows[second], self.rows[target], self.metric).distance

    def against_best(self, name: str) -> Difference:
        return Difference.of(self.rows[name], self.rows[self.order[0]], self.metric)

    def outcome(self, name: str) -> Comparison:
        """Compare a row with the best. Beyond the noise floor, a loss on every seed is never called a tie."""
        difference = self.against_best(name)
        if abs(difference.mean) <= (self.noise or 0):
            return "tie"
        if abs(difference.mean) > (difference.margin or 0):
            return "apart"
        return "unclear" if min(difference.by_seed) > 0 or max(difference.by_seed) < 0 else "tie"

    def methods(self, outcome: Comparison) -> list[str]:
        """Return the methods with this outcome, best first. The best method ties with itself."""
        return [name for name in self.order if self.outcome(name) == outcome]

    @property
    def rule(self) -> str:
        reasons = ["is within the noise floor"] if self.noise is not None else []
        if self.rows[self.order[0]].expected > 1:
            reasons.append(f"has a paired {CONFIDENCE:.0%} interval that includes 0 and is not a loss on every seed")
        return f"A method ties if its difference from the best {', or '.join(reasons) or 'is 0'}."
