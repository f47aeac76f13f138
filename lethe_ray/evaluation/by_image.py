"""Compares a model with a retrained one image by image, which breaking random forget images cannot fake.

An image's percentile is the share of held-out images with a lower margin under the same model. The yardstick is the
Retrain that does not share the Original's seed, since a shared seed flatters whatever starts from the Original.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from lethe_ray.evaluation.metric_set import MetricSet
from lethe_ray.evaluation.one_shot import ModelOutputs
from lethe_ray.lazy import Tensor
from lethe_ray.storage.records import Metric, Metrics

IMAGE_GAP, IMAGE_SHIFT, SHUFFLE_GAP = "image_gap", "image_shift", "shuffle_gap"


def percentiles(logits: Mapping[str, Tensor], labels: Mapping[str, Tensor]) -> NDArray[np.float64]:
    """Return each forget image's percentile, from 0 to 1. A tie counts as half."""
    from lethe_ray.training.losses import margins  # imports torch

    forget, unseen = (margins(logits[part].double(), labels[part]).numpy() for part in ("forget", "test"))
    unseen = np.sort(unseen)
    shares: NDArray[np.float64] = (unseen.searchsorted(forget) + unseen.searchsorted(forget, "right")) / 2 / len(unseen)
    return shares


def _measure(run: ModelOutputs) -> Metrics:
    own, wanted = percentiles(run.logits, run.labels), percentiles(run.yardstick_logits, run.labels)
    return {
        IMAGE_GAP: 100 * float(np.abs(own - wanted).mean()),
        IMAGE_SHIFT: 100 * float((own - wanted).mean()),
        SHUFFLE_GAP: 100 * float((wanted**2 - wanted + 0.5).mean()),  # the mean distance from a uniform draw
    }


BY_IMAGE = MetricSet(
    {
        IMAGE_GAP: Metric(
            description="Mean distance of forget images' percentiles from Retrain's. Both Retrains show the floor.",
            headline=True,
            aim="min",
        ),
        IMAGE_SHIFT: Metric(description="The same with its sign. Below 0, the model has forgotten too much."),
        SHUFFLE_GAP: Metric(description="The image_gap that percentiles drawn at random would have."),
    },
    _measure,
)
