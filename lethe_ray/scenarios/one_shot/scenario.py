"""Trains the Original and the Retrains, and evaluates a method by its distance from Retrain."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache as memoised
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lethe_ray.data.arrays import Integers
from lethe_ray.data.images import ImageSet
from lethe_ray.data.spec import Dataset
from lethe_ray.errors import Diverged
from lethe_ray.evaluation.by_image import BY_IMAGE, IMAGE_GAP
from lethe_ray.evaluation.chance import near_chance_warnings
from lethe_ray.evaluation.one_shot import ORIGINAL, RELEARNED, RETRAIN, RETRAIN_AGAIN, ModelOutputs
from lethe_ray.evaluation.registry import evaluate
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.scenarios.base import ByModel, Outcome, Reference
from lethe_ray.scenarios.one_shot.spec import ReferenceRecipe
from lethe_ray.scenarios.partition import Partition, split_file
from lethe_ray.scenarios.unlearning import Bench, Logits, UnlearningScenario, accuracy_monitor, labels_of
from lethe_ray.storage import digest, hash_array
from lethe_ray.storage.records import Metrics, Split
from lethe_ray.storage.references import ReferenceCache, ReferenceEntry
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit_images, predict
from lethe_ray.training.relearning import quickly_relearned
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
        self.training, self.training_epochs = training, training.epochs
        self._model_key = factory.key()
        request = partition.forget_count if partition.fixed is None else hash_array(partition.fixed)
        among = [hash_array(partition.pool)] * (partition.fixed is None and partition.candidates is not None)
        sequence = [partition.requests] * (partition.requests > 1)
        self.key = digest([self._inputs(ORIGINAL, seed=0), dataset.test_key, request, *among, *sequence])

    def references(self, seed: int) -> list[Reference]:
        epochs, one_forget_set = self.training.epochs, self.partition.fixed is not None
        return [
            Reference(ORIGINAL, self._key(ORIGINAL, seed), epochs, shared=True, is_start=True),
            *(Reference(name, self._key(name, seed), epochs, one_forget_set) for name in (RETRAIN, RETRAIN_AGAIN)),
        ]

    def train_reference(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> None:
        train = self.train(runtime)
        model = self._untrained(name).to(runtime.device)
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
        bench, outcomes = Bench(self.parts(seed, split, runtime), seed, split, cache, runtime), {}
        measured = {name: self._plain_metrics(name, bench) for name in self.compared_with}
        for name in names or (ORIGINAL, RETRAIN, RETRAIN_AGAIN):
            (entry, weights), logits = cache.load(self._key(name, seed)), self.reference_logits(name, bench)
            run = self._outputs(logits, entry.seconds, measured, bench, name)
            metrics = evaluate(self.scenario_type, run) | self._further_metrics(weights, bench)
            caveats = near_chance_warnings(logits, bench.parts, _TRAIN_BETTER) if name == ORIGINAL else []
            outcomes[name] = Outcome("ok", metrics, entry.curves, caveats=caveats)
        return outcomes

    def is_outdated(self, metrics: Metrics) -> bool:
        return IMAGE_GAP not in metrics

    def measure_again(
        self, model: str | bytes, seed: int, split: Split, cache: ReferenceCache, runtime: WorkerRuntime
    ) -> Metrics:
        bench = Bench(self.parts(seed, split, runtime), seed, split, cache, runtime)
        name, weights = (model, cache.load(self._key(model, seed))[1]) if isinstance(model, str) else ("", model)
        metrics = self._relearned(weights, bench) if split == "test" else {}
        del bench.parts["retain"]
        logits = self._logits(weights, bench.parts, runtime)
        return metrics | BY_IMAGE.compute(self._outputs(logits, 0, {}, bench, name))

    def export(self, weights: bytes, seed: int, cache: ReferenceCache) -> dict[str, bytes]:
        parts = {"forget": self.partition.forget(seed), "validation": self.partition.validation}
        split = split_file(self.dataset.train, seed, parts)
        return self.factory.export(weights, self.dataset.class_names) | {"split.json": split}

    def reference_model(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> Classifier:
        return self.factory.restore(cache.load(self._key(name, seed))[1]).to(runtime.device)

    def reference_logits(self, name: str, bench: Bench) -> Logits:
        model = memoised(lambda: self.reference_model(name, bench.seed, bench.cache, bench.runtime))

        def logits(part: str, images: ImageSet) -> Tensor:
            pool = self.dataset.test_key if (part, bench.split) == ("test", "test") else self.dataset.train_key
            key = digest([pool, hash_array(images.rows.cpu().numpy())])
            return torch.tensor(
                bench.cache.logits(self._key(name, bench.seed), key, lambda: predict(model(), images).numpy())
            )

        return {part: logits(part, images) for part, images in bench.parts.items()}

    def _outputs(self, logits: Logits, seconds: float, measured: ByModel, bench: Bench, name: str = "") -> ModelOutputs:
        retrain = self.reference_logits(RETRAIN, bench)
        compared = replace(bench, parts={part: bench.parts[part] for part in ("forget", "test")})
        yardstick = retrain if name == RETRAIN_AGAIN else self.reference_logits(RETRAIN_AGAIN, compared)
        return ModelOutputs(logits, labels_of(bench.parts), bench.seed, seconds, measured, retrain, yardstick)

    def _further_metrics(self, weights: bytes, bench: Bench) -> Metrics:
        confirming = bench.split == "test" and bench.runtime.distributed.is_main_process
        return (self._relearned(weights, bench) if confirming else {}) | super()._further_metrics(weights, bench)

    def _relearned(self, weights: bytes, bench: Bench) -> Metrics:
        def copy() -> Classifier:
            return self.factory.restore(weights).to(bench.runtime.device)

        sets = bench.parts["forget"], bench.parts["retain"]
        found = quickly_relearned(copy, *sets, bench.seed, bench.runtime, augment=self.augment)
        return {} if found is None else {RELEARNED: found}

    def _starting_model(self) -> Callable[[], Classifier]:
        return partial(self._untrained, ORIGINAL)

    def _untrained(self, name: str) -> Classifier:
        torch.default_generator.manual_seed(derive_seed(self._training_seed(name), "weights"))
        return self.factory.build()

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
