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
    "stored_samples": Metric(
        description="Real training samples that the method holds at the end.",
        headline=True,
        cost=True,
        decimals=0,
        aim="min",
    ),
    "replay_size": Metric(
        description="The most distinct samples, stored or generated, that one task replays.",
        cost=True,
        decimals=0,
        aim="min",
    ),
    "seconds": Metric(description="The method alone, over all tasks, without evaluation.", cost=True, aim="min"),
}


@dataclass(frozen=True)
class TaskResult:
    """What is measured after one task."""

    accuracy: dict[int, float]
    seconds: float
    """Since the run began."""
    stored_samples: int
    replay_size: int


@dataclass(frozen=True)
class TaskSequenceResult:
    """What the metrics of one continual run are computed from."""

    tasks: Tasks
    task_results: Sequence[TaskResult]
    counts: ByClass
    """The number of held-out samples of each class."""


def pooled(accuracy: ByClass, counts: ByClass, classes: Sequence[int]) -> float:
    """The accuracy on the samples of these classes taken together."""
    return fmean([accuracy[number] for number in classes], [counts[number] for number in classes])


def judge(tasks: Tasks, accuracies: Sequence[ByClass], counts: ByClass) -> dict[str, float]:
    """`accuracies` has an entry for each task, and `counts` is the number of held-out samples of each class."""
    metrics = {"retention": pooled(accuracies[-1], counts, tasks.retained)}
    from_peak, from_request, left, sizes = [], [], [], []
    for place in tasks.requests:
        classes = tasks.all[place].classes
        # A class that is learned again is judged by its last accuracy before that, and no fall is credited twice.
        start = max(tasks.learned_since(place, number) for number in classes)
        ends = {number: tasks.suppressed_until(place, number) for number in classes}
        course = [
            pooled({number: accuracies[min(time, end)][number] for number, end in ends.items()}, counts, classes)
            for time in range(len(tasks))
        ]
        from_peak.append(max(course[start:]) - course[-1])
        from_request.append(course[place - 1] - course[-1])
        left.append(course[-1])
        sizes.append(sum(counts[number] for number in classes))
    if left:
        metrics |= dict(zip(OF_REQUESTS, (fmean(from_peak), fmean(from_request), fmean(left, sizes)), strict=True))
    return metrics


def _measure(run: TaskSequenceResult) -> Metrics:
    results = run.task_results
    costs = {"stored_samples": results[-1].stored_samples, "replay_size": max(one.replay_size for one in results)}
    return judge(run.tasks, [one.accuracy for one in results], run.counts) | costs | {"seconds": results[-1].seconds}


OVER_TASKS = MetricSet(_DESCRIPTIONS, _measure)
