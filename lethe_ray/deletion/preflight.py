"""Measures before any training the model's accuracy, and a job's memory and speed."""

import logging
import math
import time
from collections import Counter
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor

from lethe_ray.data.images import ImageSet
from lethe_ray.deletion.candidates import first_candidate
from lethe_ray.deletion.case import Case
from lethe_ray.deletion.search import BATCH_SIZE
from lethe_ray.errors import Diverged, InputError, counted, one_line, some_of
from lethe_ray.models.classifier import Classifier
from lethe_ray.scenarios.deletion.inventory import classes_of
from lethe_ray.scenarios.deletion.scenario import Deletion
from lethe_ray.training.loop import accuracy, cross_entropy

logger = logging.getLogger(__name__)
_SAMPLE = 256
_PROBE_BATCH = 8
_PROCESS_BYTES = 10**9
_COPIES_OF_WEIGHTS = 10
"""This allows for gradients, the optimizer's state, a teacher, a snapshot and a checkpoint that is being saved."""


@dataclass(frozen=True)
class Preflight:
    accuracy: dict[str, float]
    """The accuracy in percent on a sample of each part of the data."""
    seconds_per_image: float
    """The time of a training step divided by its batch size, on one thread or on the GPU."""
    job_bytes: int

    @classmethod
    def run(cls, case: Case, *, timed: bool) -> "Preflight":
        model = case.scenario.factory.build().to(case.runtime.device)
        parts = {"retained": case.retain, "listed": case.forget, "validation": case.validation.sample}
        try:
            accuracies = {
                name: 100 * accuracy(model, part.sample(_SAMPLE).images) for name, part in parts.items() if part
            }
        except Diverged as error:
            raise InputError("the model's outputs on these images are not finite. Check its weights.") from error
        try:
            return cls(accuracies, *_probe(model, (case.retain or case.forget).images[:_PROBE_BATCH], timed=timed))
        except RuntimeError as error:
            raise InputError(f"the model cannot be trained ({one_line(error)}).") from error

    def log(self, case: Case, search_seconds: float | None) -> None:
        """Log the image counts, the model's accuracy and the estimated duration of a search."""
        inventory = case.inventory
        counts = (f"{len(getattr(inventory, part)):,} {part}" for part in ("forget", "retain", "validation", "test"))
        classes = len(classes_of(inventory.trained))
        logger.info(f"Images: {', '.join(counts)}, in {classes:,} class{'es' * (classes > 1)}")
        by_class = Counter(file.class_name for file in inventory.forget).most_common()
        shares = [
            f"{'all ' * (name in inventory.whole_classes)}{count:,} of {'class ' * name.isdecimal()}{name}"
            for name, count in by_class
        ]
        logger.info(f"To forget: {some_of(shares, 20)}.")
        if case.subjects:
            others = counted(case.unseen_subjects, "subject")
            logger.info(
                f"The column {case.subjects.column} gives the subjects. Test has {others} that the model never saw."
            )
        *first, last = (f"{value:.1f}% on {name}" for name, value in self.accuracy.items())
        logger.info(
            f"The model scores {' and '.join(filter(None, [', '.join(first), last]))} images (up to 256 of each)."
        )
        if case.scenario.assumed:
            logger.info(
                "If your own figures differ from these, the model is not run as you run it: give the options above."
            )
        if search_seconds is not None:
            logger.info(f"The whole search should take about {_duration(search_seconds)} on this machine.\n")

    def log_steering(self, case: Case, budget: float) -> None:
        """Log the first run and its estimated duration. The tests and the aims add about half to its training."""
        candidate, count = first_candidate(case), len(case.inventory.trained)
        images, threads = (
            candidate.images(budget * count),
            torch.get_num_threads() if case.runtime.device.type == "cpu" else 1,
        )
        seconds = 1.5 * images * self.seconds_per_image / threads
        logger.info(
            f"The first run is {candidate.name}, for {images / count:.1f} of the {budget:g} passes in the budget. "
            f"With its tests, it should take about {_duration(seconds)} on this machine."
        )

    def cores_per_job(self, cores: int) -> int:
        """Return 1, or more if one job on every core would not fit in memory."""
        jobs = max(1, int(0.7 * psutil.virtual_memory().total // self.job_bytes))
        return 1 if torch.cuda.is_available() else math.ceil(cores / jobs)

    def seconds(self, scenario: Deletion, epochs: float, runs: int, workers: int) -> float:
        """Estimate the search's duration. Inference, after each epoch and each run, costs a third of a step."""
        trained, evaluated = epochs * len(scenario.partition.trained), runs * len(scenario.dataset.train.labels)
        sizes = scenario.partition.forget_count, len(scenario.partition.validation)
        monitored = epochs * sum(min(_SAMPLE, size) for size in sizes)
        return (trained + (evaluated + monitored) / 3) * self.seconds_per_image / workers


def _duration(seconds: float) -> str:
    return counted(max(1, round(seconds / 60)), "minute")


def _probe(model: Classifier, images: ImageSet, *, timed: bool) -> tuple[float, int]:
    """Time a training step, and return the seconds per image and the estimated bytes that a job needs."""
    batch, saved, times = images.inputs(model.input_shape), [], []

    def count(tensor: Tensor) -> Tensor:
        saved.append(0 if tensor.is_leaf or (tensor._base is not None and tensor._base.is_leaf) else tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        cross_entropy(model, batch).backward()
    if not timed:
        return 0.0, 0
    larger = images[torch.arange(BATCH_SIZE) % len(images)].inputs(model.input_shape) if sum(saved) < 2e8 else batch
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for _ in range(2):
            began = time.perf_counter()
            loss = cross_entropy(model, larger)
            torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)[0].sum().item()
            times.append((time.perf_counter() - began) / len(larger))
    finally:
        torch.set_num_threads(threads)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    return min(times), _PROCESS_BYTES + _COPIES_OF_WEIGHTS * weights + sum(saved) * BATCH_SIZE // len(batch)
