import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tasks_of

from lethe_ray.evaluation.continual import judge


def by_class(rows):
    return [dict(enumerate(row)) for row in rows]


def test_a_matrix_worked_by_hand():
    tasks = tasks_of("L012", "L3", "S01", "L4", "S3", "L5")
    counts = {0: 10, 1: 30, 2: 10, 3: 20, 4: 10, 5: 20}
    accuracies = by_class(
        [
            [1.0, 0.8, 0.9, 0.0, 0.0, 0.0],
            [0.6, 0.8, 0.9, 0.7, 0.0, 0.0],
            [0.6, 0.8, 0.9, 0.7, 0.0, 0.0],
            [0.4, 0.2, 0.8, 0.9, 1.0, 0.0],
            [0.4, 0.2, 0.8, 0.9, 1.0, 0.0],
            [0.2, 0.0, 0.5, 0.3, 0.7, 1.0],
        ]
    )
    # Classes 0 and 1 together go .85, .75, .75, .25, .25, .05. Class 3 peaks at .9, at its request, and ends at .3.
    assert judge(tasks, accuracies, counts) == pytest.approx(
        {
            "retention": (5 + 7 + 20) / 40,
            "suppression": (0.80 + 0.60) / 2,
            "suppression_from_request": (0.70 + 0.60) / 2,
            "suppressed_acc": (2 + 0 + 6) / 60,
        }
    )


def test_a_request_trained_at_once_is_measured_from_before_it():
    metrics = judge(tasks_of("L01", "S1"), by_class([[0.9, 0.8], [1.0, 0.1]]), {0: 5, 1: 5})
    assert metrics["suppression_from_request"] == pytest.approx(0.7)


def test_a_class_learned_again_is_retained_and_its_request_ends_there():
    accuracies = by_class([[1, 0.8, 0.6, 0], [1, 0.8, 0.6, 0], [1, 0.2, 0.4, 1], [1, 1.0, 0.0, 0.4]])
    metrics = judge(tasks_of("L012", "S12", "L3", "L1"), accuracies, dict.fromkeys(range(4), 1))
    assert metrics == pytest.approx(
        {"retention": 0.8, "suppression": 0.6, "suppression_from_request": 0.6, "suppressed_acc": 0.1}
    )


def test_a_second_request_gets_no_credit_for_the_first():
    accuracies = by_class([[1.0, 1], [0.0, 1], [0.3, 1], [0.2, 1]])
    metrics = judge(tasks_of("L01", "S0", "L0", "S0"), accuracies, {0: 1, 1: 1})
    assert metrics["suppression"] == pytest.approx((1 + 0.1) / 2)


def test_without_a_request_there_is_no_figure_for_suppression():
    assert judge(tasks_of("L0", "L1"), by_class([[1, 0], [0.5, 1]]), {0: 1, 1: 1}) == {"retention": 0.75}


@given(st.lists(st.lists(st.floats(0, 1), min_size=4, max_size=4), min_size=4, max_size=4))
def test_the_fall_from_the_peak_is_never_negative_and_never_below_that_from_the_request(rows):
    metrics = judge(tasks_of("L012", "S01", "L3", "S2"), by_class(rows), {0: 1, 1: 2, 2: 3, 3: 4})
    assert max(0, metrics["suppression_from_request"]) <= metrics["suppression"] <= 1
