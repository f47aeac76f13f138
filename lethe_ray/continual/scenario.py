"""Trains the joint baseline, takes a method through the tasks, and measures both."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import nn

from lethe_ray.continual.course import accuracy_by_class, follow, without_denormals
from lethe_ray.continual.inputs import FEATURES, Features, Pixels
from lethe_ray.continual.methods.base import Method
from lethe_ray.continual.metrics import pooled
from lethe_ray.continual.partition import Partition, of_classes
from lethe_ray.continual.results import curves_of, grids_of, metrics_of
from lethe_ray.continual.setting import Setting
from lethe_ray.continual.stream import Mixture
from lethe_ray.continual.tasks import Task, Tasks
from lethe_ray.data.arrays import Integers, hash_array
from lethe_ray.data.images import Batch
from lethe_ray.models import networks
from lethe_ray.options import Options
from lethe_ray.records import FORMAT_VERSION, Split, Yardsticks
from lethe_ray.scenario import Metrics, Outcome, Reference, Scenario, split_file
from lethe_ray.storage import digest
from lethe_ray.training.context import Context, Host, derive_seed
from lethe_ray.training.loop import INFERENCE_BATCH, Diverged, fit, outputs
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.references import ReferenceCache, ReferenceEntry

JOINT = "joint"
YARDSTICKS = Yardsticks(target=JOINT)


class Continual(Scenario):
    precision = "fp32"
    """Its models are small, and their losses need full precision."""

    def __init__(
        self, inputs: Pixels | Features, partition: Partition, tasks: Tasks, setting: Setting, joint: Recipe
    ) -> None:
        self.inputs = inputs
        self.dataset = inputs.dataset
        self.partition = partition
        self.tasks = tasks
        self.setting = setting
        self.joint = joint
        sequence = [[task.kind, task.classes] for task in tasks]
        self.key = digest([self._joint_inputs(0), self.dataset.test_key, sequence, setting.paper.name, setting.solver])

    def references(self, seed: int) -> list[Reference]:
        first = self.inputs.references()
        needs = tuple(reference.key for reference in first)
        return [*first, Reference(JOINT, digest(self._joint_inputs(seed)), self.joint.epochs, needs=needs)]

    def sample_models(self) -> list[tuple[nn.Module, tuple[int, ...]]]:
        network = networks.build_network(self.setting.network, self.setting.shape, self.setting.classes)
        models: list[tuple[nn.Module, tuple[int, ...]]] = [(network, self.setting.shape)]
        if isinstance(self.inputs, Features):
            encoder = self.inputs.encoder.blueprint
            models.append((nn.Sequential(encoder.build()), encoder.input_shape))  # wrapped, it is never compiled
        return models

    def epochs(self, method: Options) -> int:
        assert isinstance(method, Method)
        training = (task for place, task in enumerate(self.tasks) if method.trains_at(self.tasks, place))
        return sum(method.epochs_of_task(self.setting.paper, len(self._rows(task.classes))) for task in training)

    def train_reference(self, name: str, seed: int, cache: ReferenceCache, host: Host) -> None:
        if name == FEATURES:
            assert isinstance(self.inputs, Features)
            self.inputs.encode(cache, host)
            return
        samples = self.inputs.take("train", self._rows(self.tasks.retained), cache, host.device)
        context = Context(derive_seed(seed, JOINT), host)
        model = networks.build_network(self.setting.network, self.setting.shape, self.setting.classes).to(host.device)
        diverged = None
        try:
            with without_denormals():
                fit(model, Mixture(samples, self.joint.batch_size), self.joint, context, curve="classifier")
            outputs(model, [samples.images[:INFERENCE_BATCH]])  # the last step may be the one that diverges
        except Diverged as error:
            diverged = f"{error}. Lower scenario.training.lr"
        inputs = self._joint_inputs(seed)
        entry = ReferenceEntry(inputs=inputs, seconds=context.seconds, curves=context.curves, diverged=diverged)
        if host.team.leads:
            cache.save(digest(inputs), entry, None if diverged else networks.serialise(model))

    def measure_references(
        self, seed: int, split: Split, cache: ReferenceCache, host: Host, names: Sequence[str] = ()
    ) -> dict[str, Outcome]:
        entry, weights = cache.load(digest(self._joint_inputs(seed)))
        held_out = self._held_out(split, cache, host)
        logits = outputs(networks.restore(weights).to(host.device), held_out.images.split(INFERENCE_BATCH))
        accuracy = accuracy_by_class(logits.argmax(1), held_out)
        # It never knew the classes that end suppressed, so it has no fall to report.
        parts = {"retention": self.tasks.retained, "suppressed_acc": self.tasks.suppressed}
        counts = Counter(held_out.labels.tolist())
        metrics = {name: pooled(accuracy, counts, classes) for name, classes in parts.items() if classes}
        costs = {"stored_samples": len(self._rows(self.tasks.retained)), "seconds": entry.seconds}
        return {JOINT: Outcome("ok", metrics | costs, entry.curves)}

    def run(
        self,
        method: Options,
        seed: int,
        split: Split,
        measured: Mapping[str, Metrics],
        cache: ReferenceCache,
        host: Host,
    ) -> Outcome:
        assert isinstance(method, Method)
        held_out = self._held_out(split, cache, host)
        context = Context(derive_seed(seed, "method"), host)

        def samples(task: Task) -> Batch:
            with context.paused():
                return self.inputs.take("train", self._rows(task.classes), cache, host.device)

        learner = method.learner(self.setting, context)
        try:
            with without_denormals():
                stops = follow(method, learner, self.tasks, samples, held_out, context)
        except Diverged as error:
            return Outcome("diverged", curves=context.curves, error=str(error))
        counts, weights = Counter(held_out.labels.tolist()), networks.serialise(learner.network())
        return Outcome(
            "ok",
            metrics_of(self.tasks, stops, counts),
            context.curves | curves_of(self.tasks, stops, counts),
            weights=lambda: weights,
            grids=grids_of(self.tasks, stops, self.dataset.class_names),
            caveats=list(dict.fromkeys(learner.caveats)),
        )

    def export(self, weights: bytes, seed: int, cache: ReferenceCache) -> dict[str, bytes]:
        inputs, files = self.inputs.describe(cache)
        config = {"layers": networks.layers_of(weights), **inputs, "label_names": self.dataset.class_names}
        config |= {"retained_classes": self.tasks.retained, "lethe_ray_format_version": FORMAT_VERSION}
        trained = np.union1d(self.partition.tasks, self.partition.encoder)
        forget = of_classes(trained, self.dataset.train.labels, self.tasks.suppressed)
        parts = {"forget": forget, "validation": self.partition.validation, "encoder": self.partition.encoder}
        return files | {
            "model.safetensors": weights,
            "config.json": json.dumps(config, indent=1).encode(),
            "split.json": split_file(self.dataset.train, seed, parts),
        }

    def _rows(self, classes: Sequence[int]) -> Integers:
        return of_classes(self.partition.tasks, self.dataset.train.labels, classes)

    def _held_out(self, split: Split, cache: ReferenceCache, host: Host) -> Batch:
        if split == "validation":
            part, rows, labels = "train", self.partition.validation, self.dataset.train.labels
        else:
            part, rows, labels = "test", np.arange(len(self.dataset.test.labels)), self.dataset.test.labels
        return self.inputs.take(part, of_classes(rows, labels, self.tasks.classes), cache, host.device)

    def _joint_inputs(self, seed: int) -> dict[str, Any]:
        """Everything that a joint model depends on. A key added here would orphan every cached model."""
        return {
            "data": self.inputs.key,
            "rows": hash_array(self._rows(self.tasks.retained)),
            "network": self.setting.network,
            "training": self.joint.model_dump() | {"seed": seed},
        }
