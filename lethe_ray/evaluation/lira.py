"""The statistics of U-LiRA (Hayes et al., "Inexact Unlearning Needs More Careful Evaluations", 2024).

For each image, one Gaussian is fitted to its margin under shadow models that learned it and then unlearned it, and
one under those that never saw it. With few shadows we pool each variance over the images, as Carlini et al. do.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm
from sklearn.metrics import roc_auc_score, roc_curve
from torch import Tensor

from lethe_ray.data.arrays import Integers
from lethe_ray.training import losses

Reals = NDArray[np.float64]
Flags = NDArray[np.bool_]
OWN_VARIANCE_FROM = 64
FALSE_POSITIVE_RATES = 0.1, 0.01, 0.001


def margins(logits: Tensor, labels: Tensor) -> Reals:
    """Return log p - log(1 - p) of the true class, computed from the logits so that it stays finite."""
    return losses.margins(logits.double(), labels).numpy()


def memberships(shadow: int, count: int, seed: int) -> Flags:
    """Return the images that a shadow model learns. Each pair of shadows gets opposite halves of them."""
    half = np.random.RandomState([seed, shadow // 2]).permutation(count) < count // 2
    return ~half if shadow % 2 else half


def log_ratios(target: Reals, shadows: Reals, members: Flags) -> Reals:
    """Return each image's log-likelihood ratio of unlearned to unseen. `shadows` has a row for each model."""
    likelihoods = []
    for side in (members, ~members):
        seen = np.where(side, shadows, np.nan)
        variance = np.nanvar(seen, axis=0, ddof=1)
        spread = np.sqrt(variance if len(shadows) >= OWN_VARIANCE_FROM else variance.mean())
        likelihoods.append(norm.logpdf(target, np.nanmean(seen, axis=0), np.maximum(spread, 1e-9)))
    ratios: Reals = likelihoods[0] - likelihoods[1]
    return ratios


@dataclass(frozen=True)
class Success:
    """An attack's AUC, and its true-positive rate at each false-positive rate that admits an unseen image."""

    auc: float
    true_positive_rates: dict[float, float]

    @classmethod
    def of(cls, scores: Reals, forgotten: Flags) -> "Success":
        false, true, _ = roc_curve(forgotten, scores, drop_intermediate=False)
        rates = [rate for rate in FALSE_POSITIVE_RATES if rate * (~forgotten).sum() >= 1]
        return cls(float(roc_auc_score(forgotten, scores)), {rate: float(true[false <= rate].max()) for rate in rates})


def chance_margin(forgotten: int, unseen: int) -> float:
    """Return the half-width of the 95% interval around 0.5 for the AUC of a random attack (Mann-Whitney)."""
    return 1.96 * math.sqrt((forgotten + unseen + 1) / (12 * forgotten * unseen))


def percentiles(forgotten: Reals, labels: Integers, unseen: Reals, unseen_labels: Integers) -> Reals:
    """Return for each forgotten image the share of unseen images of its class with a lower margin, or NaN."""
    shares = np.full(len(forgotten), np.nan)
    for label in np.intersect1d(labels, unseen_labels):
        others, own = np.sort(unseen[unseen_labels == label]), forgotten[labels == label]
        shares[labels == label] = (others.searchsorted(own) + others.searchsorted(own, "right")) / 2 / len(others)
    return shares
