"""Trains the reference models, applies a method to the Original, and measures the result."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from lethe_ray.data.arrays import Images, Integers, hash_array
from lethe_ray.data.images import ImageSet
from lethe_ray.data.spec import Dataset
from lethe_ray.models.classifier import Blueprint, Classifier
from lethe_ray.one_shot.methods.base import Method
from lethe_ray.one_shot.metrics import Measurement, Predictions, gap_without_retrain, gaps_to_retrain, measure
from lethe_ray.one_shot.partition import Partition
from lethe_ray.options import Count, Options, Seed
from lethe_ray.records import Split, Yardsticks
from lethe_ray.scenario import Metrics, Outcome, Reference, Scenario, split_file
from lethe_ray.storage import digest
from lethe_ray.training.context import Context, Host, derive_seed
from lethe_ray.training.loop import Diverged, fit_images, predict
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.references import ReferenceCache, ReferenceEntry

ORIGINAL, RETRAIN, RETRAIN_AGAIN = "original", "retrain", "retrain_again"
YARDSTICKS = Yardsticks(untouched=ORIGINAL, target=RETRAIN, noise=RETRAIN_AGAIN)
_CURVE_SAMPLE = 256

_resident: dict[tuple[str, torch.device], ImageSet] = {}


class Training(Recipe):
    """How the Original and both Retrains are made."""

    epochs: Count = 45
    augment: bool = False
    """Also applies to the methods."""
    seed: Seed = 0


class OneShot(Scenario):
    def __init__(self, dataset: Dataset, blueprint: Blueprint, training: Training, partition: Partition) -> None:
        self.dataset = dataset
        self.blueprint = blueprint
        self.training = training
        self.partition = partition
        self._model_key = blueprint.key()
        classes = partition.forgotten_classes
        request = partition.forget_count if classes is None else hash_array(classes)
        self.key = digest([self._inputs(ORIGINAL, seed=0), dataset.test_key, request])

    def references(self, seed: int) -> list[Reference]:
        one_forget_set = self.partition.forgotten_classes is not None
        return [
            Reference(name, self._key(name, seed), self.training.epochs, shared=name == ORIGINAL or one_forget_set)
            for name in YARDSTICKS.names
        ]

    def epochs(self, method: Options) -> int:
        return int(getattr(method, "epochs", 1))

    def train_reference(self, name: str, seed: int, cache: ReferenceCache, host: Host) -> None:
        train = self._train(host)
        torch.manual_seed(derive_seed(self._training_seed(name), "weights"))
        model = self.blueprint.build().to(host.device)
        monitor = _accuracy_monitor(model, validation=train[self.partition.validation])
        context = Context(self._training_seed(name), host, augment=self.training.augment, monitor=monitor)
        diverged = None
        try:
            fit_images(model, train[self._rows(name, seed)], self.training, context)
        except Diverged as error:
            diverged = f"{error}. Lower scenario.training.lr"
        entry = ReferenceEntry(
            inputs=self._inputs(name, seed), seconds=context.seconds, curves=context.curves, diverged=diverged
        )
        cache.save(self._key(name, seed), entry, None if diverged else model.serialise())

    def measure_references(self, seed: int, split: Split, cache: ReferenceCache, host: Host) -> dict[str, Outcome]:
        entries, measurements = {}, {}
        for name in YARDSTICKS.names:
            entries[name], weights = cache.load(self._key(name, seed))
            measurements[name] = self._measure(self.blueprint.restore(weights).to(host.device), seed, split, host)
        measured = {name: measurement.metrics for name, measurement in measurements.items()}
        return {
            name: Outcome("ok", _judge(measurements[name], measured, entry.seconds), entry.curves)
            for name, entry in entries.items()
        }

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
        train = self._train(host)
        forget, retain = train[self.partition.forget(seed)], train[self.partition.retain(seed)]
        model = self.blueprint.restore(cache.load(self._key(ORIGINAL, seed))[1]).to(host.device)
        monitor = _accuracy_monitor(model, forget=forget, validation=train[self.partition.judged_validation])
        context = Context(derive_seed(seed, "method"), host, augment=self.training.augment, monitor=monitor)
        try:
            method.unlearn(model, forget, retain, context)
            seconds = context.seconds
            metrics = _judge(self._measure(model, seed, split, host), measured, seconds)
        except Diverged as error:
            return Outcome("diverged", curves=context.curves, error=str(error))
        return Outcome("ok", metrics, context.curves, weights=model.serialise)

    def export(self, weights: bytes, seed: int, cache: ReferenceCache) -> dict[str, bytes]:
        parts = {"forget": self.partition.forget(seed), "validation": self.partition.validation}
        return {
            "model.safetensors": weights,
            "config.json": self.blueprint.config(self.dataset.class_names),
            "split.json": split_file(self.dataset.train, seed, parts),
        }

    def _measure(self, model: Classifier, seed: int, split: Split, host: Host) -> Measurement:
        train = self._train(host)
        if split == "validation":
            held_out = train[self.partition.judged_validation]
        else:
            held_out = ImageSet.on(host.device, self.dataset.test)[self.partition.judged_test]
        parts = train[self.partition.forget(seed)], train[self.partition.retain(seed)], held_out
        forget, retain, unseen = (Predictions.of(predict(model, part), part.labels) for part in parts)
        return measure(forget, retain, unseen, derive_seed(seed, "attack"))

    def _train(self, host: Host) -> ImageSet:
        return _on_device(self.dataset.train_key, self.dataset.train, host.device)

    def _rows(self, name: str, seed: int) -> Integers:
        return self.partition.trained if name == ORIGINAL else self.partition.retain(seed)

    def _training_seed(self, name: str) -> int:
        return self.training.seed + (name == RETRAIN_AGAIN)

    def _inputs(self, name: str, seed: int) -> dict[str, Any]:
        """Everything that a reference model depends on. A key added here would orphan every cached model."""
        return {
            "data": self.dataset.train_key,
            "rows": hash_array(self._rows(name, seed)),
            "model": self._model_key,
            "training": self.training.model_dump() | {"seed": self._training_seed(name)},
        }

    def _key(self, name: str, seed: int) -> str:
        return digest(self._inputs(name, seed))


def _judge(measurement: Measurement, references: Mapping[str, Metrics], seconds: float) -> Metrics:
    return (
        measurement.metrics
        | gaps_to_retrain(measurement.metrics, references[RETRAIN])
        | gap_without_retrain(measurement, references[ORIGINAL])
        | {"seconds": seconds}
    )


def _accuracy_monitor(model: Classifier, **sets: ImageSet) -> Callable[[], dict[str, float]]:
    """Curves come from a fixed sample of each set, so that they cost little beside an epoch."""
    samples = {
        name: images[np.random.RandomState(0).permutation(len(images))[:_CURVE_SAMPLE]] for name, images in sets.items()
    }
    return lambda: {
        f"accuracy/{name}": Predictions.of(predict(model, images), images.labels).accuracy
        for name, images in samples.items()
    }


def _on_device(key: str, images: Images, device: torch.device) -> ImageSet:
    """A reused worker keeps its latest data set on the device from one job to the next."""
    if (key, device) not in _resident:
        _resident.clear()
        _resident[key, device] = ImageSet.on(device, images)
    return _resident[key, device]
