"""Trains the Original and the Retrains, and judges a method by its distance from Retrain."""

from collections.abc import Mapping, Sequence
from functools import cache as memoised
from typing import Any

import torch
from torch import Tensor

from lethe_ray.data.arrays import Integers, hash_array
from lethe_ray.data.spec import Dataset
from lethe_ray.models.classifier import Blueprint, Classifier
from lethe_ray.one_shot.chance import near_chance_warnings
from lethe_ray.one_shot.forgetting import ORIGINAL, Forgetting, Parts, accuracy_monitor, measure_logits
from lethe_ray.one_shot.metrics import (
    Measurement,
    divergences,
    gap_without_retrain,
    gaps_to_retrain,
)
from lethe_ray.one_shot.partition import Partition
from lethe_ray.options import Count, Seed
from lethe_ray.records import Split, Yardsticks
from lethe_ray.scenario import Metrics, Outcome, Reference, split_file
from lethe_ray.storage import digest
from lethe_ray.training.context import Context, Host, derive_seed
from lethe_ray.training.loop import Diverged, fit_images, predict
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.references import ReferenceCache, ReferenceEntry

RETRAIN, RETRAIN_AGAIN = "retrain", "retrain_again"
YARDSTICKS = Yardsticks(untouched=ORIGINAL, target=RETRAIN, noise=RETRAIN_AGAIN)
_TRAIN_BETTER = "Change scenario.training, or use more data or pretrained weights."


class Training(Recipe):
    """How the Original and both Retrains are made."""

    epochs: Count = 45
    augment: bool = False
    """Also applies to the methods."""
    seed: Seed = 0


class OneShot(Forgetting):
    compared_with = ORIGINAL, RETRAIN

    def __init__(self, dataset: Dataset, blueprint: Blueprint, training: Training, partition: Partition) -> None:
        super().__init__(dataset, blueprint, partition, augment=training.augment)
        self.training = training
        self._model_key = blueprint.key()
        request = partition.forget_count if partition.fixed is None else hash_array(partition.fixed)
        self.key = digest([self._inputs(ORIGINAL, seed=0), dataset.test_key, request])

    def references(self, seed: int) -> list[Reference]:
        one_forget_set = self.partition.fixed is not None
        return [
            Reference(name, self._key(name, seed), self.training.epochs, shared=name == ORIGINAL or one_forget_set)
            for name in YARDSTICKS.names
        ]

    def train_reference(self, name: str, seed: int, cache: ReferenceCache, host: Host) -> None:
        train = self.train(host)
        torch.manual_seed(derive_seed(self._training_seed(name), "weights"))
        model = self.blueprint.build().to(host.device)
        monitor = accuracy_monitor(model, validation=train[self.partition.validation])
        context = Context(self._training_seed(name), host, augment=self.training.augment, monitor=monitor)
        diverged = None
        try:
            fit_images(model, train[self._rows(name, seed)], self.training, context)
        except Diverged as error:
            diverged = f"{error}. Lower scenario.training.lr"
        entry = ReferenceEntry(
            inputs=self._inputs(name, seed), seconds=context.seconds, curves=context.curves, diverged=diverged
        )
        if host.team.leads:
            cache.save(self._key(name, seed), entry, None if diverged else model.serialise())

    def measure_references(
        self, seed: int, split: Split, cache: ReferenceCache, host: Host, names: Sequence[str] = ()
    ) -> dict[str, Outcome]:
        entries, measurements, caveats, names = {}, {}, {}, names or YARDSTICKS.names
        parts = self.parts(seed, split, host)
        retrain = self._retrain_logits(seed, split, parts, cache, host)
        for name in dict.fromkeys([*self.compared_with, *names]):
            entries[name], weights = cache.load(self._key(name, seed))
            logits = retrain if name == RETRAIN else self._logits(weights, parts, host)
            measurements[name] = _measure(logits, retrain, parts, seed)
            caveats[name] = near_chance_warnings(logits, parts, _TRAIN_BETTER) if name == ORIGINAL else []
        measured = {name: measurement.metrics for name, measurement in measurements.items()}
        return {
            name: Outcome(
                "ok",
                _with_gaps(measurements[name], measured) | {"seconds": entry.seconds},
                entry.curves,
                caveats=caveats[name],
            )
            for name, entry in entries.items()
            if name in names
        }

    def export(self, weights: bytes, seed: int, cache: ReferenceCache) -> dict[str, bytes]:
        parts = {"forget": self.partition.forget(seed), "validation": self.partition.validation}
        split = split_file(self.dataset.train, seed, parts)
        return self.blueprint.export(weights, self.dataset.class_names) | {"split.json": split}

    def reference_model(self, name: str, seed: int, cache: ReferenceCache, host: Host) -> Classifier:
        return self.blueprint.restore(cache.load(self._key(name, seed))[1]).to(host.device)

    def _judge(
        self,
        logits: Mapping[str, Tensor],
        seed: int,
        split: Split,
        measured: Mapping[str, Metrics],
        cache: ReferenceCache,
        host: Host,
    ) -> tuple[Metrics, list[str]]:
        parts = self.parts(seed, split, host)
        retrain = self._retrain_logits(seed, split, parts, cache, host)
        return _with_gaps(_measure(logits, retrain, parts, seed), measured), []

    def _retrain_logits(
        self, seed: int, split: Split, parts: Parts, cache: ReferenceCache, host: Host
    ) -> dict[str, Tensor]:
        model = memoised(lambda: self.reference_model(RETRAIN, seed, cache, host))

        def of(part: str) -> Tensor:
            pool = self.dataset.test_key if (part, split) == ("test", "test") else self.dataset.train_key
            images = digest([pool, hash_array(parts[part].rows.cpu().numpy())])
            return cache.logits(self._key(RETRAIN, seed), images, lambda: predict(model(), parts[part]))

        return {part: of(part) for part in parts}

    def _rows(self, name: str, seed: int) -> Integers:
        return self.partition.trained if name == ORIGINAL else self.partition.retain(seed)

    def _training_seed(self, name: str) -> int:
        return self.training.seed + (name == RETRAIN_AGAIN)

    def _inputs(self, name: str, seed: int) -> dict[str, Any]:
        """Everything that a reference model depends on. An entry added for all would orphan every cached model."""
        return {
            "data": self.dataset.train_key,
            "rows": hash_array(self._rows(name, seed)),
            "model": self._model_key,
            "training": self.training.model_dump() | {"seed": self._training_seed(name)},
        } | ({"precision": self.precision} if self.precision else {})

    def _key(self, name: str, seed: int) -> str:
        return digest(self._inputs(name, seed))


def _measure(logits: Mapping[str, Tensor], retrain: Mapping[str, Tensor], parts: Parts, seed: int) -> Measurement:
    own = measure_logits(logits, parts, seed)
    return Measurement(own.metrics | divergences(logits, retrain), own.unseen)


def _with_gaps(measurement: Measurement, references: Mapping[str, Metrics]) -> Metrics:
    return (
        measurement.metrics
        | gaps_to_retrain(measurement.metrics, references[RETRAIN])
        | gap_without_retrain(measurement, references[ORIGINAL])
    )
