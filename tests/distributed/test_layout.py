import pytest

from lethe_ray.distributed.layout import Layout, Node
from lethe_ray.errors import BadValue
from lethe_ray.search.settings import Resources


@pytest.mark.parametrize(
    ("resources", "nodes", "expected"),
    [
        ({}, [Node(2, 0)], Layout("actor", 1, 0, 2)),
        ({"gpus_per_trial": "auto"}, [Node(16, 2)], Layout("train", 1, 1, 2)),
        ({"gpus_per_trial": 0}, [Node(16, 2)], Layout("actor", 1, 0, 16)),
        ({"gpus_per_trial": 0.4}, [Node(16, 2)], Layout("actor", 1, 0.4, 4)),
        ({"gpus_per_trial": 0.1}, [Node(4, 1)], Layout("actor", 1, 0.1, 4)),
        ({}, [Node(8, 0), Node(4, 1), Node(4, 1)], Layout("train", 1, 1, 2)),
        ({"cpus_per_trial": 2, "runner": "train"}, [Node(3, 0), Node(3, 0)], Layout("train", 2, 0, 2)),
    ],
)
def test_layouts(resources, nodes, expected):
    assert Layout.of(Resources(**resources), nodes) == expected


def test_a_trial_must_fit_on_one_machine():
    with pytest.raises(BadValue, match="the most on one suitable machine is 4"):
        Layout.of(Resources(cpus_per_trial=6), [Node(8, 0), Node(4, 1)])
