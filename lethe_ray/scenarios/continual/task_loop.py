"""Takes a learner through the tasks, tests it after each, and turns the results into curves and grids."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import pairwise

import torch
from torch import Tensor

from lethe_ray.data.images import Batch
from lethe_ray.data.tasks import Task, Tasks
from lethe_ray.evaluation.continual import ByClass, TaskResult, pooled
from lethe_ray.methods.continual.base import ContinualMethod, Learner
from lethe_ray.storage.records import Curves, Grid
from lethe_ray.training.context import Context

ACCURACY, COSTS = "accuracy by class and task", "costs by task"
TaskLoader = Callable[[Task], Batch]


def run_tasks(
    method: ContinualMethod, learner: Learner, tasks: Tasks, samples: TaskLoader, held_out: Batch, context: Context
) -> list[TaskResult]:
    """Run the remaining tasks. A checkpoint holds only the latest learner, so nothing deleted survives in it."""
    results: list[TaskResult] = []
    if task_checkpoint := context.task_checkpoint():
        learner.load_state_dict(task_checkpoint["learner"])
        results = [TaskResult(**result) for result in task_checkpoint["stops"]]

    def save_task_checkpoint() -> None:
        context.save_task_checkpoint({"learner": learner.state_dict(), "stops": list(map(asdict, results))})

    for index in range(len(results), len(tasks)):
        task = tasks.all[index]
        learner.replayed = 0
        if task.kind == "learn":
            learner.learn(samples(task))
        else:
            method.on_request(learner, tasks, index)
            save_task_checkpoint()
            method.after_request(learner, tasks, index)
        with context.paused():
            accuracy = accuracy_by_class(learner.predict(held_out.images), held_out)
            costs = context.seconds, learner.stored_samples, learner.replayed, learner.stored_bytes
            results.append(TaskResult(accuracy, *costs))
        save_task_checkpoint()
    return results


def accuracy_by_class(predicted: Tensor, samples: Batch) -> dict[int, float]:
    labels = samples.labels.cpu()
    return {number: (predicted[labels == number] == number).double().mean().item() for number in samples.classes}


@contextmanager
def without_denormals() -> Iterator[None]:
    """Flush denormals to zero. Confident softmaxes and idle optimizer state produce them, and they slow a CPU."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def curves_of(tasks: Tasks, results: Sequence[TaskResult], counts: ByClass) -> Curves:
    """Return the `by_task/` curves, whose x axis counts tasks from 1 rather than epochs."""
    curves = {f"by_task/{name}": list(enumerate(values, start=1)) for name, values in _costs(results).items()}
    for index, result in enumerate(results):
        for kind, name in (("learn", "retained_acc"), ("suppress", "suppressed_acc")):
            if classes := [number for number, state in tasks.states(index).items() if state == kind]:
                curves.setdefault(f"by_task/{name}", []).append((index + 1, pooled(result.accuracy, counts, classes)))
    return curves


def grids_of(tasks: Tasks, results: Sequence[TaskResult], names: Sequence[str]) -> dict[str, Grid]:
    columns = [f"{index} {task}" for index, task in enumerate(tasks, start=1)]
    states = [tasks.states(index) for index in range(len(tasks))]
    classes, costs = tasks.classes, _costs(results)
    return {
        ACCURACY: Grid(
            rows=[str(number) if names[number] == str(number) else f"{number} {names[number]}" for number in classes],
            columns=columns,
            values=[[round(result.accuracy[number], 6) for result in results] for number in classes],
            shaded=True,
            marked=[[state.get(number) == "suppress" for state in states] for number in classes],
            caption="Accuracy after each task (L learns, S suppresses). A frame marks a suppressed class.",
        ),
        COSTS: Grid(rows=list(costs), columns=columns, values=list(costs.values())),
    }


def _costs(results: Sequence[TaskResult]) -> Mapping[str, list[float]]:
    return {
        "seconds": [later - earlier for earlier, later in pairwise([0, *(result.seconds for result in results)])],
        "stored_samples": [result.stored_samples for result in results],
        "replay_size": [result.replay_size for result in results],
    }
