"""Measures before any training the model's accuracy, and a job's memory and speed."""

import math
import time
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor

from lethe_ray.data.images import ImageSet
from lethe_ray.deletion.search import BATCH_SIZE
from lethe_ray.errors import Diverged, InputError, one_line
from lethe_ray.evaluation.one_shot import PARTS
from lethe_ray.models.classifier import Classifier
from lethe_ray.scenarios.deletion.scenario import Deletion
from lethe_ray.training.loop import cross_entropy, predict
from lethe_ray.training.runtime import WorkerRuntime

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
    def run(cls, scenario: Deletion) -> "Preflight":
        runtime = WorkerRuntime.on_best_device()
        model, parts = scenario.factory.build().to(runtime.device), scenario.parts(0, "validation", runtime)
        torch.manual_seed(0)
        samples = {part: parts[part].sample(_SAMPLE) for part in PARTS}
        try:
            predicted = {part: predict(model, images).argmax(dim=1) for part, images in samples.items()}
        except Diverged as error:
            raise InputError("the model's outputs on these images are not finite. Check its weights.") from error
        accuracy = {part: 100 * _share(predicted[part] == samples[part].labels.cpu()) for part in PARTS}
        try:
            return cls(accuracy, *_probe(model, samples["retain"][:_PROBE_BATCH]))
        except RuntimeError as error:
            raise InputError(f"the model cannot be trained ({one_line(error)}).") from error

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


def _share(hits: Tensor) -> float:
    return hits.double().mean().item()


def _probe(model: Classifier, images: ImageSet) -> tuple[float, int]:
    """Time a training step, and return the seconds per image and the estimated bytes that a job needs."""
    batch, saved, times = images.inputs(model.input_shape), [], []

    def count(tensor: Tensor) -> Tensor:
        saved.append(0 if tensor.is_leaf or (tensor._base is not None and tensor._base.is_leaf) else tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        cross_entropy(model, batch).backward()
    timed = images[torch.arange(BATCH_SIZE) % len(images)].inputs(model.input_shape) if sum(saved) < 2e8 else batch
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for _ in range(2):
            began = time.perf_counter()
            loss = cross_entropy(model, timed)
            torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)[0].sum().item()
            times.append((time.perf_counter() - began) / len(timed))
    finally:
        torch.set_num_threads(threads)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    return min(times), _PROCESS_BYTES + _COPIES_OF_WEIGHTS * weights + sum(saved) * BATCH_SIZE // len(batch)
