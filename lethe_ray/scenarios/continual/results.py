"""From what was measured after each task to a run's metrics, curves and grids."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from lethe_ray.data.tasks import Tasks
from lethe_ray.evaluation.continual import ByClass, TaskResult, pooled
from lethe_ray.storage.records import Curves, Grid

ACCURACY, COSTS = "accuracy by class and task", "costs by task"


def curves_of(tasks: Tasks, task_results: Sequence[TaskResult], counts: ByClass) -> Curves:
    """These count tasks, from 1, where the others count epochs."""
    curves = {f"by_task/{name}": list(enumerate(values, start=1)) for name, values in _costs(task_results).items()}
    for place, result in enumerate(task_results):
        for kind, name in (("learn", "retained_acc"), ("suppress", "suppressed_acc")):
            if classes := [number for number, state in tasks.states(place).items() if state == kind]:
                curves.setdefault(f"by_task/{name}", []).append((place + 1, pooled(result.accuracy, counts, classes)))
    return curves


def grids_of(tasks: Tasks, task_results: Sequence[TaskResult], names: Sequence[str]) -> dict[str, Grid]:
    columns = [f"{place} {task}" for place, task in enumerate(tasks, start=1)]
    states = [tasks.states(place) for place in range(len(tasks))]
    classes, costs = tasks.classes, _costs(task_results)
    return {
        ACCURACY: Grid(
            rows=[str(number) if names[number] == str(number) else f"{number} {names[number]}" for number in classes],
            columns=columns,
            values=[[round(result.accuracy[number], 6) for result in task_results] for number in classes],
            shaded=True,
            marked=[[state.get(number) == "suppress" for state in states] for number in classes],
            caption="Accuracy after each task (L learns, S suppresses). A frame marks a suppressed class.",
        ),
        COSTS: Grid(rows=list(costs), columns=columns, values=list(costs.values())),
    }


def _costs(task_results: Sequence[TaskResult]) -> Mapping[str, list[float]]:
    return {
        "seconds": [later - earlier for earlier, later in pairwise([0, *(result.seconds for result in task_results)])],
        "stored_samples": [result.stored_samples for result in task_results],
        "replay_size": [result.replay_size for result in task_results],
    }
