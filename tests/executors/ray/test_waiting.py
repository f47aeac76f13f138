from lethe_ray.executors.ray.autoscaler import Reason
from lethe_ray.executors.ray.capacity import WaitReporter
from lethe_ray.executors.resources import Node

QUOTA = Reason("quota", "The quota is 0.", is_failure=True)


class Timeline:
    """Notes when the reporter speaks, and the reasons that it gives."""

    def __init__(self, log):
        self.log = log
        self.now, self.reasons, self.said, self.polls = 1000, [], {}, 0
        self.reporter = WaitReporter(self.poll, lambda: self.now)

    def poll(self):
        self.polls += 1
        return self.reasons

    def spend(self, seconds, *reasons, waiting=True):
        self.reasons = reasons
        for _ in range(seconds):
            self.reporter.waiting("a worker", [Node(0, 0)]) if waiting else self.reporter.working()
            self.said.update((self.now - 1000, text) for text in self.log.messages)
            self.log.clear()
            self.now += 1


def test_a_wait_is_named_at_once_with_each_new_reason_and_every_five_minutes(log):
    timeline = Timeline(log)
    timeline.spend(15)
    timeline.spend(700, QUOTA)
    assert (list(timeline.said), timeline.polls) == ([0, 20, 320, 620], 72)
    assert timeline.said[620] == (
        "Waiting for a worker. The cluster has 0 cores and 0 GPUs on 1 node. This has lasted 10 minutes.\n"
        "  The quota is 0.\n"
        "  In a cloud, the head is billed for as long as this lasts. `ray down` ends it, and finished runs are kept."
    )


def test_reasons_that_alternate_or_change_only_their_wording_are_not_repeated(log):
    timeline = Timeline(log)
    for request in range(10):
        timeline.spend(10, Reason("refused", f"Request {request} was refused."))
        timeline.spend(10, Reason("launching", "It is launching."))
    assert list(timeline.said) == [0, 10]


def test_an_autoscaler_gets_a_minute_before_it_is_called_idle_in_each_wait(log):
    timeline, idle = Timeline(log), Reason("idle", "It is idle.", is_tentative=True)
    timeline.spend(100, idle)
    timeline.spend(5, idle, waiting=False)
    timeline.spend(100, idle)
    assert {second: idle.text in text for second, text in timeline.said.items()} == {0: 0, 60: 1, 105: 0, 165: 1}


def test_while_jobs_run_only_a_failure_is_named_and_only_once(log):
    timeline = Timeline(log)
    timeline.spend(100, Reason("launching", "It is launching."), waiting=False)
    timeline.spend(1000, QUOTA, waiting=False)
    assert timeline.said == {120: "The sweep goes on, but the cluster cannot grow.\n  The quota is 0."}
