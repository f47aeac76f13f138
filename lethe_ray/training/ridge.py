"""A ridge classifier in closed form, from sums over its samples. Nothing but those sums shapes it.

With features x and one-hot labels y, both centred, the weights are (Σ x xᵀ + λI)⁻¹ Σ x yᵀ, and the bias is not
penalised. λ maximises the evidence of Bayesian linear regression (MacKay, 1992), which needs no held-out samples.
"""

from contextlib import AbstractContextManager
from functools import cache
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Floats = NDArray[np.float64]
_DECADES = np.linspace(-3, 3, 61)
"""The candidates for log10 of λ over a sample's mean squared distance from the centre."""
_SHARPNESS = 3.0
"""Scores times this and the root of the number of classes are about calibrated as logits; see docs/exact.md."""


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit NumPy to one thread. More would round differently, and spin beside torch's."""
    return cast(AbstractContextManager[object], _thread_pools().limit(limits=1, user_api="blas"))


_thread_pools = cache(ThreadpoolController)


class Head(NamedTuple):
    weight: Floats
    """A row for each class."""
    bias: Floats
    strength: float
    """The λ that was chosen."""


def solve(gram: Floats, class_sums: Floats, counts: Floats) -> Head:
    """Return the linear layer that gives logits.

    Args:
        gram: Σ x xᵀ over all samples.
        class_sums: Σ x over the samples of each class, as rows.
        counts: The number of samples of each class.
    """
    total, scale = counts.sum(), _SHARPNESS * np.sqrt(len(counts))
    mean, prior = class_sums.sum(0) / total, counts / total
    with one_blas_thread():
        variances, axes = np.linalg.eigh(gram - total * np.outer(mean, mean))
        variances = variances.clip(min=0)
        cross = (class_sums - np.outer(counts, mean)) @ axes
        strength = _most_likely_strength(variances, np.square(cross).sum(0), counts)
        weight = cross / (variances + strength) @ axes.T
        return Head(scale * weight, scale * (prior - weight @ mean), strength)


def _most_likely_strength(variances: Floats, explained: Floats, counts: Floats) -> float:
    """Interpolate between the candidates, so that a rounding error cannot make the choice jump."""
    total, spread = counts.sum(), variances.sum() / counts.sum() or 1.0
    if len(counts) < 2:
        return float(spread)
    strengths = spread * 10 ** _DECADES[:, None]
    residuals = total - counts @ counts / total - (explained / (variances + strengths)).sum(1)
    costs = (total - 1) * np.log(residuals.clip(min=1e-300)) + np.log1p(variances / strengths).sum(1)
    best, shift = int(costs.argmin()), 0.0
    if 0 < best < len(costs) - 1:
        before, here, after = costs[best - 1 : best + 2]
        shift = (before - after) / (2 * (before - 2 * here + after))
    return float(spread * 10 ** (_DECADES[best] + shift * (_DECADES[1] - _DECADES[0])))
