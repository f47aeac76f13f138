import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lethe_ray.evaluation.equivalence import Difference, Sample, as_percentiles, at_equal_ease, class_weights


def hits(right, count, label=0):
    return Sample((np.arange(count) < right).astype(float), np.full(count, label))


def test_the_interval_of_two_accuracies_is_the_textbook_one():
    check = Difference.between(hits(82, 100), hits(320, 400)).check("accuracy", 15)
    error = 100 * (0.16 * 400 / 399 * (1 / 100 + 1 / 400)) ** 0.5
    assert (check.listed, check.unseen, check.error) == pytest.approx((82, 80, error))
    assert (check.low, check.high) == pytest.approx((2 - 1.6449 * error, 2 + 1.6449 * error), abs=1e-3)


@pytest.mark.parametrize(
    ("right", "count", "outcome"),
    [(80, 100, "passed"), (89, 100, "open"), (100, 100, "too_high"), (55, 100, "too_low"), (8, 10, "open")],
)
def test_a_gap_passes_only_if_its_whole_interval_is_within_the_margin(right, count, outcome):
    assert Difference.between(hits(right, count), hits(320, 400)).check("", 15).outcome == outcome


def test_with_many_images_a_clear_gap_fails_unless_it_is_negligible():
    outcomes = [Difference.between(hits(right, 10_000), hits(8000, 10_000)).check("", 15) for right in (8400, 8600)]
    assert [one.outcome for one in outcomes] == ["passed", "too_high"]


def test_unseen_images_count_as_their_class_does_on_the_list():
    assert class_weights(np.array([0, 0, 0, 1]), np.array([0, 1, 1, 2])).tolist() == [0.75, 0.125, 0.125, 0]
    assert class_weights(np.array([0, 3]), np.array([0, 1])).tolist() == [0.75, 0.25]


def test_a_forgotten_class_is_compared_with_zero():
    outcomes = [Difference.from_zero(hits(*one).values).check("", 5).outcome for one in ((0, 50), (0, 9), (30, 100))]
    assert outcomes == ["passed", "open", "too_high"]


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 2)), min_size=1, max_size=30))
def test_images_lie_at_the_middle_percentile_among_themselves(images):
    values, labels = np.array(images).T
    sample = Sample(values.astype(float), labels)
    found = Difference.between(*as_percentiles(sample, sample))
    assert (found.listed, found.unseen) == pytest.approx((0.5, 0.5))


def outcomes_of(gap, spread, *, with_subjects, listed=100):
    """One subject against twenty, whose accuracies vary by `spread` around 70%."""
    draw, found = np.random.RandomState(0), []
    for _ in range(600):
        samples = []
        for subjects, shift in ((np.zeros(listed, int), gap), (np.arange(4 * listed) % 20 + 1, 0)):
            right = draw.rand(len(subjects)) < (0.7 + shift + spread * draw.randn(21))[subjects]
            samples.append(Sample(right.astype(float), 0 * subjects, subjects if with_subjects else None))
        found.append(Difference.between(*samples).check("", 15).outcome)
    return {name: found.count(name) / len(found) for name in ("passed", "too_high", "too_low")}


def test_a_gap_at_the_margin_passes_at_most_one_time_in_twenty_and_no_gap_hardly_ever_fails():
    assert outcomes_of(0.15, 0, with_subjects=False)["passed"] < 0.05
    none = outcomes_of(0, 0, with_subjects=False)
    assert (none["passed"] > 0.75, none["too_high"] + none["too_low"] < 0.03) == (True, True)


def test_a_subject_that_differs_as_subjects_do_is_not_taken_for_remembered():
    ignoring, knowing = (outcomes_of(0, 0.12, with_subjects=one) for one in (False, True))
    assert ignoring["too_high"] > 0.1 > 0.02 > knowing["too_high"]


def test_the_number_that_would_do_does():
    needed = Difference.between(hits(7, 10), hits(280, 400)).listed_needed(15)
    assert outcomes_of(0, 0, with_subjects=False, listed=needed)["passed"] == pytest.approx(0.8, abs=0.06)


def test_a_list_that_is_merely_easy_shows_no_gap_at_equal_ease():
    eases = Sample(np.array([0.7, 0.9]), np.zeros(2, int)), Sample(np.linspace(0, 1, 11), np.zeros(11, int))
    listed, unseen = (Sample(0.2 + 0.5 * one.values, one.labels) for one in eases)
    found = Difference.between(*at_equal_ease(listed, unseen, eases))
    assert (found.listed, found.unseen, unseen.values.mean()) == pytest.approx((0.6, 0.6, 0.45))
