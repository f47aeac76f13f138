"""Takes a learner through a sequence of tasks, and tests it after each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from lethe_ray.continual.methods.base import Learner, Method
from lethe_ray.continual.tasks import Task, Tasks
from lethe_ray.data.images import Batch
from lethe_ray.training.context import Context


@dataclass(frozen=True)
class Stop:
    """How things stand after a task."""

    accuracy: dict[int, float]
    seconds: float
    """Since the run began."""
    stored_samples: int
    replay_size: int


def follow(
    method: Method, learner: Learner, tasks: Tasks, samples: Callable[[Task], Batch], held_out: Batch, context: Context
) -> list[Stop]:
    """Each checkpoint holds the learner of one task only, so nothing that a request deleted outlives it."""
    stops: list[Stop] = []
    if settled := context.settled():
        learner.load_state_dict(settled["learner"])
        stops = [Stop(**stop) for stop in settled["stops"]]

    def settle() -> None:
        context.settle({"learner": learner.state_dict(), "stops": [asdict(stop) for stop in stops]})

    for place in range(len(stops), len(tasks)):
        task = tasks.all[place]
        learner.replayed = 0
        if task.kind == "learn":
            learner.learn(samples(task))
        else:
            method.on_request(learner, tasks, place)
            settle()
            method.after_request(learner, tasks, place)
        with context.paused():
            accuracy = accuracy_by_class(learner.predict(held_out.images), held_out)
            stops.append(Stop(accuracy, context.seconds, learner.stored_samples, learner.replayed))
        settle()
    return stops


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
