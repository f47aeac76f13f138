"""The metrics of each type of scenario, in the order of the tables' columns."""

from collections.abc import Mapping
from typing import Any

from lethe_ray.evaluation import by_image, continual, deletion, one_shot
from lethe_ray.evaluation.metric_set import MetricSet
from lethe_ray.storage.records import Metric, Metrics

METRIC_SETS: Mapping[str, tuple[MetricSet[Any], ...]] = {
    "one_shot": (
        one_shot.ACCURACY_AND_MIA,
        one_shot.GAPS,
        by_image.BY_IMAGE,
        one_shot.RELEARNING,
        one_shot.SECONDS,
        one_shot.DIVERGENCES,
    ),
    "deletion": (deletion.AGAINST_UNSEEN,),
    "continual": (continual.OVER_TASKS,),
}


def describe_metrics(scenario_type: str) -> dict[str, Metric]:
    return {name: metric for one in METRIC_SETS[scenario_type] for name, metric in one.descriptions.items()}


def evaluate(scenario_type: str, run: one_shot.ModelOutputs | continual.TaskSequenceResult) -> Metrics:
    """Return every registered metric of one run."""
    return {name: value for one in METRIC_SETS[scenario_type] for name, value in one.compute(run).items()}
