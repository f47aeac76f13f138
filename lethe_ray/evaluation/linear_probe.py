"""A linear probe, which shows what a network's features still hold about classes that its head no longer predicts."""

import warnings

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lethe_ray.data.arrays import Integers

Features = NDArray[np.float32]


def probe_accuracy(train: Features, train_labels: Integers, test: Features, test_labels: Integers) -> float:
    """Fit a logistic regression to frozen features, with equal weight for each class. Return its test accuracy in %."""
    probe = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=200))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return 100 * float(probe.fit(train, train_labels).score(test, test_labels))
