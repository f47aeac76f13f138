"""Retention and suppression (Replay-To-Suppress, section 5.3), from the accuracy of each class after each task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from lethe_ray.data.tasks import Tasks
from lethe_ray.evaluation.metric_set import MetricSet
from lethe_ray.storage.records import Metric, Metrics

ByClass = Mapping[int, float]
JOINT = "joint"

OF_REQUESTS = ("suppression", "suppression_from_request", "suppressed_acc")
"""The metrics that a sequence without a suppress task does not have."""
_share = partial(Metric, decimals=3, most=1, aim="max")
_cost = partial(Metric, cost=True, decimals=0, aim="min")
_DESCRIPTIONS = {
    "retention": _share(description="Final accuracy on the classes that are retained, from 0 to 1.", headline=True),
    "suppression": _share(
        description="How far accuracy on a suppress task's classes ends below its peak, averaged over those tasks.",
        headline=True,
    ),
    "suppression_from_request": _share(
        description="The same from just before the request, so that earlier forgetting earns nothing."
    ),
    "suppressed_acc": _share(
        description="The accuracy left on the suppressed classes: at the end, or just before one is learned again.",
        headline=True,
        aim="min",
    ),
    "stored_samples": _cost(description="Real training samples that the method holds at the end.", headline=True),
    "stored_bytes": _cost(
        description="All that the method holds at the end: networks, optimizer state, samples and sums.", headline=True
    ),
    "replay_size": _cost(description="The most distinct samples, stored or generated, that one task replays."),
    "seconds": _cost(description="The method alone, over all tasks, without evaluation.", decimals=2),
}


@dataclass(frozen=True)
class TaskResult:
    """The measurements after one task. `seconds` counts from the start of the run."""

    accuracy: dict[int, float]
    seconds: float
    stored_samples: int
    replay_size: int
    stored_bytes: int = 0
    """A checkpoint of the first release lacks it. Only the last task's counts."""


@dataclass(frozen=True)
class TaskSequenceResult:
    """The input of the continual metrics. `counts` is the number of held-out samples of each class."""

    tasks: Tasks
    task_results: Sequence[TaskResult]
    counts: ByClass


def pooled(accuracy: ByClass, counts: ByClass, classes: Sequence[int]) -> float:
    """Return the accuracy on the samples of these classes taken together."""
    return fmean([accuracy[number] for number in classes], [counts[number] for number in classes])


def judge(tasks: Tasks, accuracies: Sequence[ByClass], counts: ByClass) -> dict[str, float]:
    """Return retention and suppression from the class accuracies after each task and the held-out class sizes."""
    metrics = {"retention": pooled(accuracies[-1], counts, tasks.retained)}
    from_peak, from_request, left, sizes = [], [], [], []
    for index in tasks.requests:
        classes = tasks.all[index].classes
        # A class that is learned again is scored by its last accuracy before that, and no fall is credited twice.
        start = max(tasks.learned_since(index, number) for number in classes)
        ends = {number: tasks.suppressed_until(index, number) for number in classes}
        curve = [
            pooled({number: accuracies[min(time, end)][number] for number, end in ends.items()}, counts, classes)
            for time in range(len(tasks))
        ]
        from_peak.append(max(curve[start:]) - curve[-1])
        from_request.append(curve[index - 1] - curve[-1])
        left.append(curve[-1])
        sizes.append(sum(counts[number] for number in classes))
    if left:
        metrics |= dict(zip(OF_REQUESTS, (fmean(from_peak), fmean(from_request), fmean(left, sizes)), strict=True))
    return metrics


def _measure(run: TaskSequenceResult) -> Metrics:
    results = run.task_results
    costs = {"stored_samples": results[-1].stored_samples, "replay_size": max(one.replay_size for one in results)}
    costs |= {"stored_bytes": results[-1].stored_bytes} if results[-1].stored_bytes else {}
    return judge(run.tasks, [one.accuracy for one in results], run.counts) | costs | {"seconds": results[-1].seconds}


OVER_TASKS = MetricSet(_DESCRIPTIONS, _measure)
