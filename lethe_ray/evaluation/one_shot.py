"""The one-shot metrics, in percent, and the divergences, in nats. docs/measurement.md defines each."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from lethe_ray.data.arrays import Integers
from lethe_ray.evaluation.metric_set import MetricSet
from lethe_ray.evaluation.mia import Attack, Confidences
from lethe_ray.lazy import Tensor
from lethe_ray.storage.records import Metric, Metrics
from lethe_ray.training.seeds import derive_seed

PARTS = ("forget", "retain", "test")
ORIGINAL, RETRAIN, RETRAIN_AGAIN = "original", "retrain", "retrain_again"


@dataclass(frozen=True)
class Predictions:
    labels: Integers
    correct: NDArray[np.bool_]
    confidence: Confidences

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor) -> Predictions:
        labels = labels.cpu()
        confidence = logits.double().softmax(dim=1).gather(1, labels[:, None])[:, 0]
        return cls(labels.numpy(), (logits.argmax(dim=1) == labels).numpy(), confidence.numpy())

    @property
    def accuracy(self) -> float:
        return percent(self.correct)


@dataclass(frozen=True)
class Measurement:
    """The metrics that need only one model's predictions, and no reference model."""

    metrics: Metrics
    unseen: Metrics | None
    """The FA and MIA that the forget set would have if it looked like unseen images, where that can be estimated."""


@dataclass(frozen=True)
class ModelOutputs:
    """The input of the one-shot and deletion metrics. Tensors are keyed by part: forget, retain and test."""

    logits: Mapping[str, Tensor]
    labels: Mapping[str, Tensor]
    seed: int
    seconds: float
    references: Mapping[str, Metrics]
    """The metrics of the reference models on this seed and split."""
    retrain_logits: Mapping[str, Tensor]
    """Retrain's logits, which are empty in a deletion."""
    yardstick_logits: Mapping[str, Tensor] = field(default_factory=dict)
    """The logits on forget and test of a Retrain whose seed this model does not share."""

    @cached_property
    def measurement(self) -> Measurement:
        forget, retain, held_out = (Predictions.of(self.logits[part], self.labels[part]) for part in PARTS)
        return measure(forget, retain, held_out, derive_seed(self.seed, "attack"))


def measure(forget: Predictions, retain: Predictions, held_out: Predictions, seed: int) -> Measurement:
    attack = Attack(retain.confidence, held_out.confidence, seed)
    metrics = {
        "forget_acc": forget.accuracy,
        "retain_acc": retain.accuracy,
        "test_acc": held_out.accuracy,
        "mia": percent(attack.calls_unseen(forget.confidence)),
    }
    return Measurement(metrics, _if_unseen(forget, retain, held_out, attack.calls_unseen(held_out.confidence)))


def gaps_to_retrain(metrics: Metrics, retrain: Metrics) -> Metrics:
    forget_gap = _mean_gap(metrics, retrain, "forget_acc", "mia")
    utility_gap = _mean_gap(metrics, retrain, "retain_acc", "test_acc")
    return {"avg_gap": (forget_gap + utility_gap) / 2, "forget_gap": forget_gap, "utility_gap": utility_gap}


def divergences(logits: Mapping[str, Tensor], retrain: Mapping[str, Tensor]) -> Metrics:
    """Return the mean KL(Retrain ‖ model) and JS of each part, in log space so that they stay finite."""
    totals = {f"{kind}_{part}": 0.0 for kind in ("kl", "js") for part in logits}
    for part in logits:
        for pair in zip(retrain[part].split(4096), logits[part].split(4096), strict=True):
            p, q = (side.double().log_softmax(dim=1) for side in pair)
            middle = p.where(p == q, p.logaddexp(q) - math.log(2))
            totals[f"kl_{part}"] += _kl(p, q) / len(logits[part])
            totals[f"js_{part}"] += (_kl(p, middle) + _kl(q, middle)) / 2 / len(logits[part])
    return totals


def _kl(log_p: Tensor, log_q: Tensor) -> float:
    return max(0.0, (log_p.exp() * (log_p - log_q)).sum().item())


def gap_without_retrain(measurement: Measurement, original: Metrics) -> Metrics:
    """Return `holdout_gap`, or no metric if no held-out image shares a class with the forget set."""
    if measurement.unseen is None:
        return {}
    forgetting = _mean_gap(measurement.metrics, measurement.unseen, "forget_acc", "mia")
    lost = sum(max(0.0, original[name] - measurement.metrics[name]) for name in ("retain_acc", "test_acc")) / 2
    return {"holdout_gap": (forgetting + lost) / 2}


def _if_unseen(
    forget: Predictions, retain: Predictions, held_out: Predictions, called_unseen: NDArray[np.bool_]
) -> Metrics | None:
    """Return the FA and MIA of held-out images, with each class weighted by its count in the forget set."""
    values, weights = [], []
    retained = set(np.unique(retain.labels))
    for label, count in zip(*np.unique(forget.labels, return_counts=True), strict=True):
        alike = held_out.labels == label
        if label not in retained:
            values.append((0.0, 100.0))  # a model that never saw a class does not predict it
        elif alike.any():
            values.append((percent(held_out.correct[alike]), percent(called_unseen[alike])))
        else:
            continue
        weights.append(count)
    if not values:
        return None
    accuracy, mia = np.average(values, axis=0, weights=weights)
    return {"forget_acc": float(accuracy), "mia": float(mia)}


def _mean_gap(metrics: Metrics, target: Metrics, *names: str) -> float:
    return sum(abs(metrics[name] - target[name]) for name in names) / len(names)


def percent(hits: NDArray[np.bool_]) -> float:
    return 100 * int(hits.sum()) / len(hits)


def _matched(short: str, meaning: str) -> Metric:
    return Metric(description=f"{short}: {meaning}. The target is Retrain's.", headline=True, short=short, aim="match")


def _gaps(run: ModelOutputs) -> Metrics:
    to_retrain = gaps_to_retrain(run.measurement.metrics, run.references[RETRAIN])
    return to_retrain | gap_without_retrain(run.measurement, run.references[ORIGINAL])


_lower = partial(Metric, aim="min")
ACCURACY_AND_MIA = MetricSet[ModelOutputs](
    {
        "forget_acc": _matched("FA", "accuracy on the forget set"),
        "retain_acc": _matched("RA", "accuracy on the retain set"),
        "test_acc": _matched("TA", "accuracy on held-out images"),
        "mia": _matched("MIA", "share of the forget set that an attacker calls unseen"),
    },
    lambda run: run.measurement.metrics,
)
GAPS = MetricSet(
    {
        "avg_gap": _lower(
            description="AG: mean distance from Retrain in FA, RA, TA and MIA. Aim low.", headline=True, short="AG"
        ),
        "forget_gap": _lower(description="Mean distance from Retrain in FA and MIA. Aim low."),
        "utility_gap": _lower(description="Mean distance from Retrain in RA and TA. Aim low."),
        "holdout_gap": _lower(description="Like AG, but from held-out images and the Original alone. Aim low."),
    },
    _gaps,
)
RELEARNED = "relearned_acc"
RELEARNING = MetricSet[ModelOutputs](
    {RELEARNED: _matched("Relearned", "FA after a short fine-tuning on retain alone, on the final seeds")},
    lambda run: {},  # it takes training, so the scenario adds it
)
CAME_BACK = "came_back"
SEQUENCE = {
    CAME_BACK: _lower(
        description="The most accuracy that one request's images regained during later requests.", headline=True
    )
}
_SECONDS = _lower(description="Time of the method alone, or of a reference model's training.", headline=True, cost=True)
SECONDS = MetricSet[ModelOutputs]({"seconds": _SECONDS}, lambda run: {"seconds": run.seconds})
DIVERGENCES = MetricSet[ModelOutputs](
    {
        f"{kind}_{part}": Metric(
            description=f"Mean {title} divergence from Retrain's predictions on the {part} set, in nats. Aim low.",
            decimals=4,
            short=f"{kind.upper()} {part}",
            aim="min",
            table="Divergence from Retrain",
        )
        for kind, title in (("kl", "Kullback-Leibler"), ("js", "Jensen-Shannon"))
        for part in PARTS
    },
    lambda run: divergences(run.logits, run.retrain_logits),
)
