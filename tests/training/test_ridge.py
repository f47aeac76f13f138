import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge

from lethe_ray.training.ridge import solve


def problem(seed, samples, width, classes):
    draw, labels = np.random.RandomState(seed), np.arange(samples) % classes
    return draw.randn(classes, width)[labels] + 2 * draw.randn(samples, width) + 5, np.eye(classes)[labels]


def solved(features, targets):
    return solve(features.T @ features, targets.T @ features, targets.sum(0))


@given(st.integers(0, 99), st.integers(5, 60), st.integers(1, 30), st.integers(2, 5))
def test_the_head_is_scikit_learns_ridge_times_three_roots_of_the_classes(seed, samples, width, classes):
    features, targets = problem(seed, samples, width, classes)
    head = solved(features, targets)
    scores = Ridge(head.strength).fit(features, targets).predict(features)
    assert features @ head.weight.T + head.bias == pytest.approx(3 * classes**0.5 * scores, abs=1e-6)


def test_the_strength_makes_the_labels_most_likely_under_the_gaussian_model():
    features, targets = problem(0, 40, 12, 3)
    contrasts = np.linalg.svd(np.ones((40, 1)))[0][:, 1:].T  # the bias is free, so the mean says nothing
    features_, targets_ = contrasts @ features, contrasts @ targets

    def likelihood(strength):
        shape = np.eye(39) + features_ @ features_.T / strength
        noise = np.trace(targets_.T @ np.linalg.solve(shape, targets_)) / targets_.size
        return multivariate_normal(cov=noise * shape).logpdf(targets_.T).sum()

    best = max(np.geomspace(1, 1e4, 400), key=likelihood)
    assert 1 < best < 1e4
    assert solved(features, targets).strength == pytest.approx(best, rel=0.03)


def test_scaling_and_shifting_the_features_leaves_the_logits():
    features, targets = problem(1, 50, 8, 3)
    moved = 0.01 * features - 3
    first, second = solved(features, targets), solved(moved, targets)
    assert moved @ second.weight.T + second.bias == pytest.approx(features @ first.weight.T + first.bias, abs=1e-6)


def test_features_that_say_nothing_give_the_shares_of_the_classes():
    head = solved(np.ones((4, 3)), np.eye(4)[[0, 0, 0, 1]][:, :2])
    assert (head.weight.tolist(), head.bias / 3 / 2**0.5) == ([[0] * 3] * 2, pytest.approx([0.75, 0.25]))
