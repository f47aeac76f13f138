import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tasks_of

from lethe_ray.data.formats import DIGITS, FASHION
from lethe_ray.data.tasks import NAMED, Tasks, TaskSpec
from lethe_ray.errors import BadValue


@pytest.mark.parametrize(
    ("name", "row", "retained"),
    [
        ("ciul_a", "L[0-5] S[0-2] L[6,7] S[3,4] L[8] S[5] L[9]", [6, 7, 8, 9]),
        ("ciul_b", "L[0-3] L[4-6] S[4,5] L[7] S[6] L[8] S[7] L[9]", [0, 1, 2, 3, 8, 9]),
    ],
)
def test_the_named_sequences_are_table_2(name, row, retained):
    tasks = Tasks.of(NAMED[name], DIGITS)
    assert (" ".join(map(str, tasks)), tasks.retained) == (row, retained)


def test_classes_can_be_named():
    written = [TaskSpec(learn=["Bag", 0, "Coat"]), TaskSpec(suppress=[8])]
    assert [task.classes for task in Tasks.of(written, FASHION)] == [(0, 4, 8), (8,)]


@pytest.mark.parametrize(
    ("words", "fades"),
    [
        (("L012", "S0", "S1", "L3"), [True, True]),
        (("L012", "S0", "L3", "S1"), [True, False]),
        (("L012", "S01", "L13"), [False]),
        (("L012", "S1", "L0"), [False]),
        (("L012", "S1", "L0", "L03"), [True]),
        (("L012", "S1", "L3", "L1"), [True]),
    ],
)
def test_a_request_fades_only_beside_a_new_class_and_while_it_still_holds(words, fades):
    tasks = tasks_of(*words)
    assert [tasks.can_fade(place) for place in tasks.requests] == fades


@given(
    st.lists(st.tuples(st.sampled_from("LLS"), st.sets(st.sampled_from("0123"), min_size=1)), min_size=1, max_size=6)
)
def test_a_sequence_is_accepted_exactly_when_it_can_be_played_out(steps):
    known, first_fault = set(), None
    for place, (kind, classes) in enumerate(steps):
        if kind == "S" and not classes <= known and first_fault is None:
            first_fault = place
        known = known | classes if kind == "L" else known - classes
    words = [kind + "".join(classes) for kind, classes in steps]
    if first_fault is None and known:
        assert tasks_of(*words).retained == sorted(map(int, known))
    else:
        with pytest.raises(BadValue) as caught:
            tasks_of(*words)
        assert caught.value.key[0] == (len(steps) - 1 if first_fault is None else first_fault)
