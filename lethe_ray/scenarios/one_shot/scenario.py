"""Trains the Original and the Retrains, and evaluates a method by its distance from Retrain."""

from collections.abc import Sequence
from functools import cache as memoised
from typing import Any

import torch
from torch import Tensor

from lethe_ray.data.arrays import Integers
from lethe_ray.data.images import ImageSet
from lethe_ray.data.spec import Dataset
from lethe_ray.errors import Diverged
from lethe_ray.evaluation.chance import near_chance_warnings
from lethe_ray.evaluation.one_shot import ORIGINAL, RETRAIN, RETRAIN_AGAIN, ModelOutputs
from lethe_ray.evaluation.registry import evaluate
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.scenarios.base import Outcome, Reference
from lethe_ray.scenarios.one_shot.spec import ReferenceRecipe
from lethe_ray.scenarios.partition import Partition, split_file
from lethe_ray.scenarios.unlearning import Logits, UnlearningScenario, accuracy_monitor, labels_of
from lethe_ray.storage import digest, hash_array
from lethe_ray.storage.records import Metrics, Split
from lethe_ray.storage.references import ReferenceCache, ReferenceEntry
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit_images, predict
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed

_TRAIN_BETTER = "Change scenario.training, or use more data or pretrained weights."


class OneShot(UnlearningScenario):
    scenario_type = "one_shot"
    compared_with = ORIGINAL, RETRAIN

    def __init__(
        self, dataset: Dataset, factory: ModelFactory, training: ReferenceRecipe, partition: Partition
    ) -> None:
        super().__init__(dataset, factory, partition, augment=training.augment)
        self.training = training
        self._model_key = factory.key()
        request = partition.forget_count if partition.fixed is None else hash_array(partition.fixed)
        self.key = digest([self._inputs(ORIGINAL, seed=0), dataset.test_key, request])

    def references(self, seed: int) -> list[Reference]:
        one_forget_set = self.partition.fixed is not None
        return [
            Reference(name, self._key(name, seed), self.training.epochs, shared=name == ORIGINAL or one_forget_set)
            for name in (ORIGINAL, RETRAIN, RETRAIN_AGAIN)
        ]

    def train_reference(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> None:
        train = self.train(runtime)
        torch.manual_seed(derive_seed(self._training_seed(name), "weights"))
        model = self.factory.build().to(runtime.device)
        monitor = accuracy_monitor(model, validation=train[self.partition.validation])
        context = Context(self._training_seed(name), runtime, augment=self.training.augment, monitor=monitor)
        diverged = None
        try:
            fit_images(model, train[self._rows(name, seed)], self.training, context)
        except Diverged as error:
            diverged = f"{error}. Lower scenario.training.lr"
        inputs = self._inputs(name, seed)
        entry = ReferenceEntry(inputs=inputs, seconds=context.seconds, curves=context.curves, diverged=diverged)
        if runtime.distributed.is_main_process:
            cache.save(digest(inputs), entry, None if diverged else model.serialise())

    def measure_references(
        self, seed: int, split: Split, cache: ReferenceCache, runtime: WorkerRuntime, names: Sequence[str] = ()
    ) -> dict[str, Outcome]:
        names = names or (ORIGINAL, RETRAIN, RETRAIN_AGAIN)
        parts, retrain = self.parts(seed, split, runtime), self._retrain_logits(seed, split, cache, runtime)
        runs, curves, measured = {}, {}, dict[str, Metrics]()
        for name in dict.fromkeys([*self.compared_with, *names]):
            entry, weights = cache.load(self._key(name, seed))
            logits = retrain if name == RETRAIN else self._logits(weights, parts, runtime)
            runs[name] = ModelOutputs(logits, labels_of(parts), seed, entry.seconds, measured, retrain)
            curves[name], measured[name] = entry.curves, runs[name].measurement.metrics
        caveats = {ORIGINAL: near_chance_warnings(runs[ORIGINAL].logits, parts, _TRAIN_BETTER)}
        return {
            name: Outcome("ok", evaluate(self.scenario_type, run), curves[name], caveats=caveats.get(name, []))
            for name, run in runs.items()
            if name in names
        }

    def export(self, weights: bytes, seed: int, cache: ReferenceCache) -> dict[str, bytes]:
        parts = {"forget": self.partition.forget(seed), "validation": self.partition.validation}
        split = split_file(self.dataset.train, seed, parts)
        return self.factory.export(weights, self.dataset.class_names) | {"split.json": split}

    def reference_model(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> Classifier:
        return self.factory.restore(cache.load(self._key(name, seed))[1]).to(runtime.device)

    def _retrain_logits(self, seed: int, split: Split, cache: ReferenceCache, runtime: WorkerRuntime) -> Logits:
        model = memoised(lambda: self.reference_model(RETRAIN, seed, cache, runtime))

        def logits(part: str, images: ImageSet) -> Tensor:
            pool = self.dataset.test_key if (part, split) == ("test", "test") else self.dataset.train_key
            key = digest([pool, hash_array(images.rows.cpu().numpy())])
            return torch.tensor(cache.logits(self._key(RETRAIN, seed), key, lambda: predict(model(), images).numpy()))

        return {part: logits(part, images) for part, images in self.parts(seed, split, runtime).items()}

    def _rows(self, name: str, seed: int) -> Integers:
        return self.partition.trained if name == ORIGINAL else self.partition.retain(seed)

    def _training_seed(self, name: str) -> int:
        return self.training.seed + (name == RETRAIN_AGAIN)

    def _inputs(self, name: str, seed: int) -> dict[str, Any]:
        """Return all that a reference model depends on. A new entry that is always set orphans every cached model."""
        return {
            "data": self.dataset.train_key,
            "rows": hash_array(self._rows(name, seed)),
            "model": self._model_key,
            "training": self.training.model_dump() | {"seed": self._training_seed(name)},
        } | ({"precision": self.precision} if self.precision else {})

    def _key(self, name: str, seed: int) -> str:
        return digest(self._inputs(name, seed))
