"""How a deletion is judged without a Retrain. docs/deletion.md defines each figure."""

import math
from collections.abc import Iterable

from lethe_ray.evaluation.metric_set import MetricSet
from lethe_ray.evaluation.one_shot import ORIGINAL, Measurement, ModelOutputs, gap_without_retrain
from lethe_ray.storage.records import Metric, Metrics

FEW = 30
"""With fewer images, the 95% interval of an accuracy can reach 18 points to each side."""


def judge(measurement: Measurement, original: Metrics | None) -> Metrics:
    """The Original is judged against itself."""
    assert measurement.unseen is not None
    metrics = measurement.metrics | gap_without_retrain(measurement, original or measurement.metrics)
    original = original or metrics
    return metrics | {
        "unseen_acc": measurement.unseen["forget_acc"],
        "unseen_mia": measurement.unseen["mia"],
        "accuracy_drop": round(original["test_acc"] - metrics["test_acc"], 9),  # so that a limit of 2 admits 2
        "improvement": original["holdout_gap"] - metrics["holdout_gap"],
    }


def effective_count(classes: Iterable[tuple[int, float]]) -> int:
    """How many images, equally weighted, would give `unseen_acc` its standard error, from `Deletion.comparable`."""
    judged = [(listed, unseen) for listed, unseen in classes if unseen]
    spread = sum(listed**2 / unseen for listed, unseen in judged)
    return round(sum(listed for listed, _ in judged) ** 2 / spread) if spread else 0


def lead(metrics: Metrics, forgotten: int, unseen: int) -> float:
    """By how many standard errors the model is more accurate on the forgotten images than on unseen ones."""
    share = (metrics["forget_acc"] * forgotten + metrics["unseen_acc"] * unseen) / (forgotten + unseen) / 100
    error = 100 * math.sqrt(share * (1 - share) * (1 / forgotten + 1 / max(1, unseen)))
    return (metrics["forget_acc"] - metrics["unseen_acc"]) / error if error else 0.0


def caveats(metrics: Metrics, forgotten: int, unseen: int) -> list[str]:
    """`unseen` is the `effective_count` of held-out images."""
    figures = f"{metrics['forget_acc']:.1f}% against {metrics['unseen_acc']:.1f}%"
    if (errors := lead(metrics, forgotten, unseen)) < -2:
        return [
            f"it has forgotten too much. It is less accurate on the forgotten images than on unseen ones ({figures}), "
            "and that can give them away too."
        ]
    if errors > 2:
        return [f"it is still more accurate on the forgotten images than on unseen ones ({figures})."]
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
AGAINST_UNSEEN = MetricSet[ModelOutputs](
    _DESCRIPTIONS, lambda run: judge(run.measurement, run.references.get(ORIGINAL)) | {"seconds": run.seconds}
)
