import pytest
from hypothesis import given
from hypothesis import strategies as st

from lethe_ray.config.settings import Resources
from lethe_ray.errors import BadValue
from lethe_ray.executors.ray.autoscaler import Reason
from lethe_ray.executors.ray.capacity import Capacity
from lethe_ray.executors.resources import Node, ResourcePlan


@pytest.mark.parametrize(
    ("resources", "nodes", "expected", "max_workers"),
    [
        ({}, [Node(2, 0)], ResourcePlan("actor", 1, 0), 2),
        ({"gpus_per_trial": "auto"}, [Node(16, 2)], ResourcePlan("train", 1, 1), 2),
        ({"gpus_per_trial": 0}, [Node(16, 2)], ResourcePlan("actor", 1, 0), 16),
        ({"gpus_per_trial": 0.4}, [Node(16, 2)], ResourcePlan("actor", 1, 0.4), 4),
        ({"gpus_per_trial": 0.1}, [Node(4, 1)], ResourcePlan("actor", 1, 0.1), 4),
        ({}, [Node(8, 0), Node(4, 1), Node(4, 1)], ResourcePlan("train", 1, 1), 2),
        ({}, [Node(0, 1), Node(4, 0)], ResourcePlan("actor", 1, 0), 4),
        ({"cpus_per_trial": 2, "runner": "train"}, [Node(3, 0), Node(3, 0)], ResourcePlan("train", 2, 0), 2),
        ({"workers_per_trial": 2}, [Node(3, 0)], ResourcePlan("train", 1, 0, 2), 3),
        ({"gpus_per_trial": 1}, [Node(0, 0)], ResourcePlan("train", 1, 1), 0),
    ],
)
def test_layouts(resources, nodes, expected, max_workers):
    assert (ResourcePlan.of(Resources(**resources), nodes), expected.max_workers(nodes)) == (expected, max_workers)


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
        ResourcePlan.of(Resources.parse(resources), [Node(4, 1)]).check_fits(Node(4, 1))


def headlines(log):
    return [text.splitlines()[0] for text in log.messages]


class Simulated:
    def __init__(self, resource_plan, nodes, elastic=True):
        self.nodes, self.now, self.jobs = nodes, 0, []
        self.reasons = []
        self.capacity = Capacity(
            resource_plan,
            lambda: self.nodes,
            elastic=elastic,
            reasons=lambda: self.reasons,
            clock=lambda: self.now,
        )

    def fill(self, workers=1, after=0):
        """How many jobs are out once no more are taken."""
        self.now += after
        self.capacity.refresh()
        while self.capacity.has_room:
            self.jobs.append(object())
            self.capacity.issued(self.jobs[-1], workers)
        return len(self.jobs)

    def end(self, count):
        for _ in range(count):
            self.capacity.ended(self.jobs.pop())


def test_demand_doubles_while_a_cluster_grows_from_zero_and_falls_when_it_stops_or_shrinks(log):
    cluster = Simulated(ResourcePlan("train", 1, 1), [Node(0, 0)])
    assert cluster.fill() == cluster.fill(after=5) == 1
    assert headlines(log) == [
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
    assert log.messages[-1] == "The cluster now has room for 2 workers."


def test_a_wait_for_other_work_is_named_but_a_start_up_is_not(log):
    cluster = Simulated(ResourcePlan("train", 1, 0, 2), [Node(2, 0)])
    cluster.fill(2)
    cluster.fill(2, after=60)
    assert log.messages == []
    cluster.fill(2, after=70)
    cluster.capacity.begun(cluster.jobs[0])
    cluster.fill(2, after=1000)
    assert headlines(log) == [
        "Waiting for 2 workers with 1 core each. The cluster has 2 cores and 0 GPUs on 1 node. Other work holds them."
    ]


def test_a_wait_in_the_middle_of_a_sweep_repeats_with_the_autoscalers_reason(log):
    cluster = Simulated(ResourcePlan("train", 1, 1), [Node(0, 0), Node(4, 1)])
    cluster.fill()
    cluster.capacity.begun(cluster.jobs[0])
    cluster.fill(after=1000)
    cluster.nodes, cluster.reasons = [Node(0, 0)], [Reason("capacity", "No instance is free.")]
    cluster.end(2)
    for _ in range(350):
        cluster.fill(after=2)
    assert [text.splitlines()[1:2] for text in log.messages] == [[]] + [["  No instance is free."]] * 3
    assert headlines(log)[-1].endswith("on 1 node. This has lasted 10 minutes.")


@given(st.integers(0, 9), st.integers(1, 4), st.booleans())
def test_there_is_always_one_job_and_every_place_is_asked_for(cores, workers, elastic):
    jobs = Simulated(ResourcePlan("train", 1, 0, workers), [Node(cores, 0)], elastic).fill(workers)
    assert jobs == max(1, -(-(cores + elastic) // workers))
