import pytest
from hypothesis import given
from hypothesis import strategies as st

from lethe_ray.distributed.autoscaler import Reason
from lethe_ray.distributed.capacity import Capacity
from lethe_ray.distributed.layout import Layout, Node
from lethe_ray.errors import BadValue
from lethe_ray.search.settings import Resources


@pytest.mark.parametrize(
    ("resources", "nodes", "expected", "places"),
    [
        ({}, [Node(2, 0)], Layout("actor", 1, 0), 2),
        ({"gpus_per_trial": "auto"}, [Node(16, 2)], Layout("train", 1, 1), 2),
        ({"gpus_per_trial": 0}, [Node(16, 2)], Layout("actor", 1, 0), 16),
        ({"gpus_per_trial": 0.4}, [Node(16, 2)], Layout("actor", 1, 0.4), 4),
        ({"gpus_per_trial": 0.1}, [Node(4, 1)], Layout("actor", 1, 0.1), 4),
        ({}, [Node(8, 0), Node(4, 1), Node(4, 1)], Layout("train", 1, 1), 2),
        ({}, [Node(0, 1), Node(4, 0)], Layout("actor", 1, 0), 4),
        ({"cpus_per_trial": 2, "runner": "train"}, [Node(3, 0), Node(3, 0)], Layout("train", 2, 0), 2),
        ({"workers_per_trial": 2}, [Node(3, 0)], Layout("train", 1, 0, 2), 3),
        ({"gpus_per_trial": 1}, [Node(0, 0)], Layout("train", 1, 1), 0),
    ],
)
def test_layouts(resources, nodes, expected, places):
    assert (Layout.of(Resources(**resources), nodes), expected.places(nodes)) == (expected, places)


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"cpus_per_trial": 6}, "cpus_per_trial: .* this machine has 4"),
        ({"workers_per_trial": 2}, "workers_per_trial: this machine has room for 1 worker with 1 core and 1 GPU"),
        ({"workers_per_trial": 2, "runner": "actor"}, "runner: an actor is one worker"),
        ({"gpus_per_trial": 2}, "raise workers_per_trial"),
    ],
)
def test_what_cannot_fit_on_a_lone_machine_is_refused(resources, message):
    with pytest.raises(BadValue, match=message):
        Layout.of(Resources.parse(resources), [Node(4, 1)]).check_fits(Node(4, 1))


class Simulated:
    def __init__(self, layout, nodes, elastic=True):
        self.nodes, self.said, self.now, self.jobs = nodes, [], 0, []
        self.reasons = []
        self.capacity = Capacity(
            layout,
            lambda: self.nodes,
            self.said.append,
            elastic=elastic,
            reasons=lambda: self.reasons,
            clock=lambda: self.now,
        )

    def fill(self, workers=1, after=0):
        """How many jobs are out once no more are taken."""
        self.now += after
        self.capacity.look()
        while self.capacity.has_room:
            self.jobs.append(object())
            self.capacity.issued(self.jobs[-1], workers)
        return len(self.jobs)

    @property
    def headlines(self):
        return [text.splitlines()[0] for text in self.said]

    def end(self, count):
        for _ in range(count):
            self.capacity.ended(self.jobs.pop())


def test_demand_doubles_while_a_cluster_grows_from_zero_and_falls_when_it_stops_or_shrinks():
    cluster = Simulated(Layout("train", 1, 1), [Node(0, 0)])
    assert cluster.fill() == cluster.fill(after=5) == 1
    assert cluster.headlines == [
        "Waiting for 1 worker with 1 core and 1 GPU. The cluster has 0 cores and 0 GPUs on 1 node."
    ]
    for workers in (1, 2, 4):
        cluster.nodes = [Node(0, 0)] + [Node(4, 1)] * workers
        assert cluster.fill(after=300) == 2 * workers
    cluster.end(8)
    assert cluster.fill(after=1000) == 5
    cluster.nodes = cluster.nodes[:3]
    cluster.end(5)
    assert cluster.fill(after=5) == 3
    assert cluster.said[-1] == "The cluster now has room for 2 workers."


def test_a_wait_for_other_work_is_named_but_a_start_up_is_not():
    cluster = Simulated(Layout("train", 1, 0, 2), [Node(2, 0)])
    cluster.fill(2)
    cluster.fill(2, after=60)
    assert cluster.said == []
    cluster.fill(2, after=70)
    cluster.capacity.begun(cluster.jobs[0])
    cluster.fill(2, after=1000)
    assert cluster.headlines == [
        "Waiting for 2 workers with 1 core each. The cluster has 2 cores and 0 GPUs on 1 node. Other work holds them."
    ]


def test_a_wait_in_the_middle_of_a_sweep_repeats_with_the_autoscalers_reason():
    cluster = Simulated(Layout("train", 1, 1), [Node(0, 0), Node(4, 1)])
    cluster.fill()
    cluster.capacity.begun(cluster.jobs[0])
    cluster.fill(after=1000)
    cluster.nodes, cluster.reasons = [Node(0, 0)], [Reason("capacity", "No instance is free.")]
    cluster.end(2)
    for _ in range(350):
        cluster.fill(after=2)
    assert [text.splitlines()[1:2] for text in cluster.said] == [[]] + [["  No instance is free."]] * 3
    assert cluster.headlines[-1].endswith("on 1 node. This has lasted 10 minutes.")


@given(st.integers(0, 9), st.integers(1, 4), st.booleans())
def test_there_is_always_one_job_and_every_place_is_asked_for(cores, workers, elastic):
    jobs = Simulated(Layout("train", 1, 0, workers), [Node(cores, 0)], elastic).fill(workers)
    assert jobs == max(1, -(-(cores + elastic) // workers))
