from hypothesis import given
from hypothesis import strategies as st

from lethe_ray.tuning.results import as_costs, front

clouds = st.integers(1, 4).flatmap(lambda size: st.lists(st.tuples(*[st.integers(-3, 3)] * size), max_size=25))


@given(clouds)
def test_the_front_is_exactly_the_points_that_nothing_dominates(points):
    def dominates(one, other):
        return one != other and all(left <= right for left, right in zip(one, other, strict=True))

    expected = [place for place, point in enumerate(points) if not any(dominates(rival, point) for rival in points)]
    assert sorted(front(points)) == expected


def test_an_objective_to_maximise_is_turned_round():
    trials = [{"gap": 1, "acc": 70}, {"gap": 2, "acc": 90}, {"gap": 2, "acc": 80}]
    assert front([as_costs(trial, {"gap": "min", "acc": "max"}) for trial in trials]) == [0, 1]
