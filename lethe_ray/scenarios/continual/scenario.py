"""Trains the joint baseline, takes a method through the tasks, and measures both."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from lethe_ray.data.arrays import Integers
from lethe_ray.data.images import Batch
from lethe_ray.data.mixture import Mixture
from lethe_ray.data.tasks import Task, Tasks
from lethe_ray.errors import Diverged
from lethe_ray.evaluation.continual import JOINT, TaskSequenceResult, pooled
from lethe_ray.evaluation.registry import evaluate
from lethe_ray.methods.continual.base import ContinualMethod, Setting
from lethe_ray.models import networks
from lethe_ray.options import Options
from lethe_ray.scenarios.base import ByModel, Outcome, Reference, Rows, Scenario
from lethe_ray.scenarios.continual import task_loop
from lethe_ray.scenarios.continual.inputs import FEATURES, Features, Pixels
from lethe_ray.scenarios.continual.saved import SavedLearner
from lethe_ray.scenarios.partition import TaskPartition, of_classes, split_file
from lethe_ray.storage import digest, hash_array
from lethe_ray.storage.records import FORMAT_VERSION, Split
from lethe_ray.storage.references import ReferenceCache, ReferenceEntry
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit, outputs
from lethe_ray.training.recipe import INFERENCE_BATCH, Recipe
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed


class Continual(Scenario):
    precision = "fp32"
    """Its models are small, and their losses need full precision."""

    def __init__(
        self, inputs: Pixels | Features, partition: TaskPartition, tasks: Tasks, setting: Setting, joint: Recipe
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
            encoder = self.inputs.encoder.factory
            models.append((nn.Sequential(encoder.build()), encoder.input_shape))  # the wrapper prevents compiling
        return models

    def epochs(self, method: Options) -> int:
        assert isinstance(method, ContinualMethod)
        training = (task for index, task in enumerate(self.tasks) if method.trains_at(self.tasks, index))
        return sum(method.epochs_of_task(self.setting.paper, len(self._rows(task.classes))) for task in training)

    def train_reference(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> None:
        if name == FEATURES:
            assert isinstance(self.inputs, Features)
            self.inputs.encode(cache, runtime)
            return
        samples = self.inputs.take("train", self._rows(self.tasks.retained), cache, runtime)
        context = Context(derive_seed(seed, JOINT), runtime)
        model = networks.build_network(self.setting.network, self.setting.shape, self.setting.classes)
        model.to(runtime.device)
        diverged = None
        try:
            with task_loop.without_denormals():
                fit(model, Mixture(samples, self.joint.batch_size), self.joint, context, curve="classifier")
            outputs(model, [samples.images[:INFERENCE_BATCH]])  # the last step may be the one that diverges
        except Diverged as error:
            diverged = f"{error}. Lower scenario.training.lr"
        inputs = self._joint_inputs(seed)
        entry = ReferenceEntry(inputs=inputs, seconds=context.seconds, curves=context.curves, diverged=diverged)
        if runtime.distributed.is_main_process:
            cache.save(digest(inputs), entry, None if diverged else networks.serialise(model))

    def measure_references(
        self, seed: int, split: Split, cache: ReferenceCache, runtime: WorkerRuntime, names: Sequence[str] = ()
    ) -> dict[str, Outcome]:
        entry, weights = cache.load(digest(self._joint_inputs(seed)))
        held_out = self._held_out(split, cache, runtime)
        model = networks.restore(weights).to(runtime.device)
        logits = outputs(model, held_out.images.split(INFERENCE_BATCH))
        accuracy = task_loop.accuracy_by_class(logits.argmax(1), held_out)
        # The joint model never learned the suppressed classes, so it has no suppression metric.
        parts = {"retention": self.tasks.retained, "suppressed_acc": self.tasks.suppressed}
        counts = Counter(held_out.labels.tolist())
        metrics = {name: pooled(accuracy, counts, classes) for name, classes in parts.items() if classes}
        samples = len(self._rows(self.tasks.retained))
        size = samples * held_out.images[0].nbytes + sum(one.nbytes for one in model.state_dict().values())
        costs = {"stored_samples": samples, "stored_bytes": size, "seconds": entry.seconds}
        return {JOINT: Outcome("ok", metrics | costs, entry.curves)}

    def run(
        self, method: Options, seed: int, split: Split, measured: ByModel, cache: ReferenceCache, runtime: WorkerRuntime
    ) -> Outcome:
        assert isinstance(method, ContinualMethod)
        held_out = self._held_out(split, cache, runtime)
        context = Context(derive_seed(seed, "method"), runtime)

        def samples(task: Task) -> Batch:
            with context.paused():
                return self.inputs.take("train", self._rows(task.classes), cache, runtime)

        learner = method.learner(self.setting, context)
        try:
            with task_loop.without_denormals():
                task_results = task_loop.run_tasks(method, learner, self.tasks, samples, held_out, context)
        except Diverged as error:
            return Outcome("diverged", curves=context.curves, error=str(error))
        counts, weights = Counter(held_out.labels.tolist()), networks.serialise(learner.network())
        return Outcome(
            "ok",
            evaluate("continual", TaskSequenceResult(self.tasks, task_results, counts)),
            context.curves | task_loop.curves_of(self.tasks, task_results, counts),
            weights=lambda: weights,
            learner=SavedLearner(self.setting, self.tasks, context.seed, learner.state_dict()).serialise,
            grids=task_loop.grids_of(self.tasks, task_results, self.dataset.class_names),
            caveats=list(dict.fromkeys(learner.caveats)),
        )

    def reference_model(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> nn.Sequential:
        return self.restore(cache.load(digest(self._joint_inputs(seed)))[1]).to(runtime.device)

    def restore(self, weights: bytes) -> nn.Sequential:
        return networks.restore(weights)

    def rows(self, seed: int, split: Split) -> dict[str, Rows]:
        forget, retain = (Rows("train", self._rows(part)) for part in (self.tasks.suppressed, self.tasks.retained))
        return {"forget": forget, "retain": retain, "held_out": self._held_out_rows(split)}

    def model_inputs(self, rows: Rows, cache: ReferenceCache, runtime: WorkerRuntime) -> Iterator[Tensor]:
        for start in range(0, len(rows.indices), INFERENCE_BATCH):
            yield self.inputs.take(rows.part, rows.indices[start : start + INFERENCE_BATCH], cache, runtime).images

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

    def _held_out(self, split: Split, cache: ReferenceCache, runtime: WorkerRuntime) -> Batch:
        return self.inputs.take(*self._held_out_rows(split), cache, runtime)

    def _held_out_rows(self, split: Split) -> Rows:
        if split == "validation":
            return Rows("train", of_classes(self.partition.validation, self.dataset.train.labels, self.tasks.classes))
        return Rows("test", np.flatnonzero(np.isin(self.dataset.test.labels, self.tasks.classes)))

    def _joint_inputs(self, seed: int) -> dict[str, Any]:
        """Return all that a joint model depends on. A new entry here would orphan every cached model."""
        return {
            "data": self.inputs.key,
            "rows": hash_array(self._rows(self.tasks.retained)),
            "network": self.setting.network,
            "training": self.joint.model_dump() | {"seed": seed},
        }
