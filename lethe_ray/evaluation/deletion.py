"""The metrics of a deletion, which has no Retrain to compare with. docs/deletion.md defines each."""

import math
from collections.abc import Iterable

from lethe_ray.evaluation.metric_set import MetricSet
from lethe_ray.evaluation.one_shot import ORIGINAL, ModelOutputs, gap_without_retrain
from lethe_ray.storage.records import Metric, Metrics

FEW = 30
"""With fewer images than this, the 95% interval of an accuracy can reach 18 points to each side."""
LOST_CLASSES = "it has lost classes that were meant to stay"
TOO_MUCH, TOO_LITTLE = "it has forgotten too much", "it is still more accurate on the forgotten images"
"""These start the caveats on which the choice of a model and the verdict depend."""


def _measure(run: ModelOutputs) -> Metrics:
    measurement, original = run.measurement, run.references.get(ORIGINAL)  # the Original is compared with itself
    assert measurement.unseen is not None
    metrics = measurement.metrics | gap_without_retrain(measurement, original or measurement.metrics)
    original = original or metrics
    return metrics | {
        "unseen_acc": measurement.unseen["forget_acc"],
        "unseen_mia": measurement.unseen["mia"],
        "accuracy_drop": round(original["test_acc"] - metrics["test_acc"], 9),  # so that a limit of 2 admits 2
        "improvement": original["holdout_gap"] - metrics["holdout_gap"],
        "seconds": run.seconds,
    }


def effective_count(classes: Iterable[tuple[int, float]]) -> int:
    """Return the effective sample size of `unseen_acc`, from the forgotten and held-out counts of each class."""
    judged = [(listed, unseen) for listed, unseen in classes if unseen]
    spread = sum(listed**2 / unseen for listed, unseen in judged)
    return round(sum(listed for listed, _ in judged) ** 2 / spread) if spread else 0


def _z_score(metrics: Metrics, forgotten: int, unseen: int) -> float:
    """Return by how many standard errors the forgotten images are classified better than unseen ones."""
    share = (metrics["forget_acc"] * forgotten + metrics["unseen_acc"] * unseen) / (forgotten + unseen) / 100
    error = 100 * math.sqrt(share * (1 - share) * (1 / forgotten + 1 / max(1, unseen)))
    return (metrics["forget_acc"] - metrics["unseen_acc"]) / error if error else 0.0


def caveats(metrics: Metrics, forgotten: int, unseen: int) -> list[str]:
    """Return a warning if the two accuracies differ significantly. `unseen` is the `effective_count`."""
    values = f"{metrics['forget_acc']:.1f}% against {metrics['unseen_acc']:.1f}%"
    if (errors := _z_score(metrics, forgotten, unseen)) < -2:
        return [
            f"{TOO_MUCH}. It is less accurate on the forgotten images than on unseen ones ({values}), "
            "and that can give them away too."
        ]
    if errors > 2:
        return [f"{TOO_LITTLE} than on unseen ones ({values})."]
    return []


_DESCRIPTIONS = {
    "forget_acc": Metric(description="Accuracy on the forgotten images. It should be near unseen_acc.", headline=True),
    "unseen_acc": Metric(description="Accuracy on held-out images of the same classes.", headline=True),
    "mia": Metric(description="Share of the forgotten images that an attacker calls unseen.", headline=True),
    "unseen_mia": Metric(description="That share of held-out images of the same classes.", headline=True),
    "retain_acc": Metric(description="Accuracy on the retained images.", headline=True, aim="max"),
    "test_acc": Metric(description="Accuracy on held-out images.", headline=True, aim="max"),
    "holdout_gap": Metric(
        description="How unlike unseen images the forgotten ones are, and the accuracy lost. Aim low.",
        headline=True,
        aim="min",
    ),
    "accuracy_drop": Metric(description="Points of test_acc lost against the model as it came.", aim="min"),
    "improvement": Metric(description="By how much holdout_gap is below that of the model as it came.", aim="max"),
    "seconds": Metric(description="Time of the method alone.", cost=True, aim="min"),
}
AGAINST_UNSEEN = MetricSet(_DESCRIPTIONS, _measure)
