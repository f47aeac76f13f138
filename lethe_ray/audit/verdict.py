"""Turns the audit's figures into a verdict for each model. docs/audit.md gives the rules."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lethe_ray.evaluation.deletion import FEW
from lethe_ray.evaluation.lira import chance_margin
from lethe_ray.evaluation.one_shot import ORIGINAL

Row = Mapping[str, Any]
_LEAST_POINTS = 2.0
_LEAST_PROBE_POINTS = 5.0
_LEAST_PERCENTILE = 0.05
_ACCURACIES = {
    "forget_acc": ("unseen_acc", "accuracy on the forgotten images"),
    "relearned_acc": ("relearned_unseen_acc", "accuracy on them after relearning"),
    "suppressed_acc": ("", "accuracy on the suppressed classes"),
}


@dataclass(frozen=True)
class Verdict:
    word: str
    reasons: list[str]

    def sentence(self, model: str) -> str:
        return f"{model}: {self.word.replace('_', ' ').upper()}. {' '.join(self.reasons)}"


@dataclass(frozen=True)
class Evidence:
    """The numbers of images behind the figures, and the reference model that never saw the forgotten ones, if any."""

    forgotten: int
    unseen: int
    probed: int
    whole_classes: bool
    target: str | None

    def verdicts(self, rows: Sequence[Row]) -> dict[str, Verdict]:
        target = next((row for row in rows if row["model"] == self.target), None)
        found = {row["model"]: list(self._signs(row, target)) for row in rows if row is not target}
        verdicts = {}
        for row in rows:
            signs = found.get(row["model"], [])
            if row is target:
                verdict = Verdict("reference", ["It never saw the images."])
            elif signs:
                remembers = any(side > 0 for side, _ in signs)
                verdict = Verdict("remembers" if remembers else "forgot_too_much", [text for _, text in signs])
            elif doubt := self._doubt(row, blind=found.get(ORIGINAL) == []):
                verdict = Verdict("inconclusive", [doubt])
            else:
                verdict = Verdict("passed", ["No check finds a trace. That is evidence, not a guarantee."])
            verdicts[row["model"]] = verdict
        return verdicts

    def _signs(self, row: Row, target: Row | None) -> Iterator[tuple[int, str]]:
        """Yield each finding, with 1 if the model remembers and -1 if it has forgotten too much."""
        if "auc" in row and row["auc"] > 0.5 + chance_margin(self.forgotten, self.unseen):
            yield 1, f"U-LiRA finds the images, with an AUC of {row['auc']:.3f}."
        for name, (unseen_name, words) in _ACCURACIES.items():
            if target:
                expected, count, where = target.get(name), self.forgotten, f"for {self.target}"
            elif self.whole_classes:
                expected, count, where = 0.0, self.forgotten, "for a model that never saw the classes"
            else:
                expected, count, where = row.get(unseen_name), self.unseen, "on unseen images"
            if name in row and expected is not None:
                side = _side(row[name], self.forgotten, expected, count, _LEAST_POINTS)
                if side > 0 or (side and name == "forget_acc"):
                    yield side, f"Its {words} is {row[name]:.1f}%, against {expected:.1f}% {where}."
        if "percentile" in row:
            expected = target["percentile"] if target else 0.5
            margin = chance_margin(self.forgotten, max(1, self.unseen))
            if abs(shift := row["percentile"] - expected) > max(_LEAST_PERCENTILE, margin):
                yield (1 if shift > 0 else -1), f"Their percentile is {row['percentile']:.2f}, against {expected:.2f}."
        if target and "probe_acc" in row:
            own, expected = row["probe_acc"], target["probe_acc"]
            if _side(own, self.probed, expected, self.probed, _LEAST_PROBE_POINTS) > 0:
                yield (
                    1,
                    f"A linear probe recovers {own:.1f}% of the classes, against {expected:.1f}% for {self.target}.",
                )

    def _doubt(self, row: Row, *, blind: bool) -> str | None:
        if self.forgotten < FEW:
            return f"Fewer than {FEW} images are too few to show that nothing is left."
        if blind:
            return "No check finds a trace in the Original either."
        if self.target is None and "probe_acc" in row:
            return (
                f"A linear probe recovers {row['probe_acc']:.1f}% of the classes, and there is no Retrain to compare."
            )
        if not row.keys() & {"auc", "relearned_acc", "probe_acc"}:
            return "Neither U-LiRA nor relearning has a result for it."
        return None


def _side(first: float, first_count: int, second: float, second_count: int, least: float) -> int:
    """Return the sign of a difference of two accuracies, or 0 if it is within two standard errors or `least` points."""
    share = (first * first_count + second * second_count) / (first_count + second_count) / 100
    error = 100 * math.sqrt(max(0, share * (1 - share)) * (1 / first_count + 1 / second_count))
    return 0 if abs(first - second) <= max(least, 2 * error) else 1 if first > second else -1
