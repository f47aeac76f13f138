"""Which method is best in a scenario, and which others the seeds cannot tell from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from scipy.special import stdtrit

from lethe_ray.report.tables import SummaryRow
from lethe_ray.storage.records import Manifest

CONFIDENCE = 0.95
Comparison = Literal["tie", "unclear", "apart"]


@dataclass(frozen=True)
class Difference:
    """Between two lines, seed by seed. Both had the same forget set on a seed, so its luck cancels."""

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
        """Half of Student's interval for the mean, which one seed does not have."""
        count = len(self.by_seed)
        if count < 2:
            return None
        return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * stdev(self.by_seed) / math.sqrt(count)


class Ranking:
    """By the first objective, of the lines that went well on every reported seed."""

    def __init__(self, lines: Sequence[SummaryRow], manifest: Manifest) -> None:
        self.metric, way = next(iter(manifest.objectives.items()))
        self.sign = 1 if way == "min" else -1
        self.lines = {line.method: line for line in lines if line.status == "ok" and self.metric in line.means}
        self.scores = {name: line.means[self.metric] for name, line in self.lines.items()}
        methods = [method.label for method in manifest.methods if method.label in self.lines]
        self.order = sorted(methods, key=lambda name: self.sign * self.scores[name])
        target, second = manifest.roles.target, manifest.roles.noise
        self.noise: float | None = None
        if not manifest.metrics[self.metric].cost and second in self.lines and target in self.lines:
            self.noise = Difference.of(self.lines[second], self.lines[target], self.metric).distance

    def against_best(self, name: str) -> Difference:
        return Difference.of(self.lines[name], self.lines[self.order[0]], self.metric)

    def outcome(self, name: str) -> Comparison:
        """With few seeds an interval can be so wide that it hides a large gap, and that is no tie."""
        difference = self.against_best(name)
        if abs(difference.mean) <= (self.noise or 0):
            return "tie"
        if abs(difference.mean) > (difference.margin or 0):
            return "apart"
        return "unclear" if abs(sum(map(_sign, difference.by_seed))) == len(difference.by_seed) else "tie"

    def methods(self, outcome: Comparison) -> list[str]:
        """The best method ties with itself, and comes first."""
        return [name for name in self.order if self.outcome(name) == outcome]

    @property
    def rule(self) -> str:
        reasons = ["is within the noise floor"] if self.noise is not None else []
        if self.lines[self.order[0]].expected > 1:
            reasons.append(f"has a paired {CONFIDENCE:.0%} interval that includes 0 and is not a loss on every seed")
        return f"A method ties if its difference from the best {', or '.join(reasons) or 'is 0'}."


def _sign(value: float) -> int:
    return (value > 0) - (value < 0)
