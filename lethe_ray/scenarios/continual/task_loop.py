"""Takes a learner through a sequence of tasks, and tests it after each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

import torch
from torch import Tensor

from lethe_ray.data.images import Batch
from lethe_ray.data.tasks import Task, Tasks
from lethe_ray.evaluation.continual import TaskResult
from lethe_ray.methods.continual.base import ContinualMethod, Learner
from lethe_ray.training.context import Context


def run_tasks(
    method: ContinualMethod,
    learner: Learner,
    tasks: Tasks,
    samples: Callable[[Task], Batch],
    held_out: Batch,
    context: Context,
) -> list[TaskResult]:
    """Each checkpoint holds the learner of one task only, so nothing that a request deleted outlives it."""
    task_results: list[TaskResult] = []
    if task_checkpoint := context.task_checkpoint():
        learner.load_state_dict(task_checkpoint["learner"])
        task_results = [TaskResult(**result) for result in task_checkpoint["stops"]]

    def save_task_checkpoint() -> None:
        context.save_task_checkpoint(
            {"learner": learner.state_dict(), "stops": [asdict(result) for result in task_results]}
        )

    for place in range(len(task_results), len(tasks)):
        task = tasks.all[place]
        learner.replayed = 0
        if task.kind == "learn":
            learner.learn(samples(task))
        else:
            method.on_request(learner, tasks, place)
            save_task_checkpoint()
            method.after_request(learner, tasks, place)
        with context.paused():
            accuracy = accuracy_by_class(learner.predict(held_out.images), held_out)
            task_results.append(TaskResult(accuracy, context.seconds, learner.stored_samples, learner.replayed))
        save_task_checkpoint()
    return task_results


def accuracy_by_class(predicted: Tensor, samples: Batch) -> dict[int, float]:
    labels = samples.labels.cpu()
    return {number: (predicted[labels == number] == number).double().mean().item() for number in samples.classes}


@contextmanager
def without_denormals() -> Iterator[None]:
    """Confident softmaxes and idle optimizer state underflow to denormal numbers, on which a CPU is very slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
