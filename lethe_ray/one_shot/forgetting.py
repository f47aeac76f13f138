"""What is the same wherever one trained model forgets some images: a method is applied to it, and is measured."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lethe_ray.data.arrays import Images
from lethe_ray.data.images import ImageSet
from lethe_ray.data.spec import Dataset
from lethe_ray.models.classifier import Blueprint, Classifier
from lethe_ray.one_shot.methods import METHODS
from lethe_ray.one_shot.methods.base import Method, OneShotContext
from lethe_ray.one_shot.metrics import PARTS, Measurement, Predictions, measure
from lethe_ray.one_shot.partition import Partition
from lethe_ray.options import Options
from lethe_ray.records import Precision, Split
from lethe_ray.scenario import Metrics, Outcome, Scenario
from lethe_ray.storage import digest
from lethe_ray.training.context import Host, derive_seed
from lethe_ray.training.loop import Diverged, predict
from lethe_ray.training.precision import gains_from_bf16
from lethe_ray.training.references import ReferenceCache

ORIGINAL = "original"
UNCHANGED = "it left the Original's weights as they were."
_CURVE_SAMPLE = 256

Parts = Mapping[str, ImageSet]

# A reused worker keeps these from one job to the next: its latest data set, and what methods have worked out.
_resident: dict[tuple[str, torch.device], ImageSet] = {}
_worked_out: dict[tuple[Any, ...], dict[str, Any]] = {}


class Forgetting(Scenario):
    compared_with: tuple[str, ...] = (ORIGINAL,)
    """The reference models that a winner is shown beside."""

    def __init__(self, dataset: Dataset, blueprint: Blueprint, partition: Partition, *, augment: bool) -> None:
        self.dataset = dataset
        self.blueprint = blueprint
        self.partition = partition
        self.augment = augment

    @abstractmethod
    def reference_model(self, name: str, seed: int, cache: ReferenceCache, host: Host) -> Classifier: ...

    @abstractmethod
    def _judge(
        self,
        logits: Mapping[str, Tensor],
        seed: int,
        split: Split,
        measured: Mapping[str, Metrics],
        cache: ReferenceCache,
        host: Host,
    ) -> tuple[Metrics, list[str]]:
        """The metrics but for the time, and the caveats."""

    def in_precision(self, precision: Precision) -> Self:
        assert self.precision is None
        variant = copy.copy(self)
        variant.precision, variant.key = precision, digest([self.key, precision])
        return variant

    def gains_from_bf16(self) -> bool:
        with torch.device("meta"):
            return gains_from_bf16(self.blueprint.empty())

    def sample_models(self) -> list[tuple[nn.Module, tuple[int, ...]]]:
        return [(self.blueprint.build(), self.blueprint.input_shape)]

    def epochs(self, method: Options) -> int:
        return method.declared_epochs()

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
        parts = self.parts(seed, split, host)
        forget = parts["forget"]
        validation = self.train(host)[self.partition.judged_validation]
        model = self.reference_model(ORIGINAL, seed, cache, host)
        before = model.serialise()
        memo = _memo(hashlib.sha256(before).digest(), self.key, seed, host.device, torch.get_num_threads())
        context = OneShotContext(
            derive_seed(seed, "method"),
            host,
            augment=self.augment,
            monitor=accuracy_monitor(model, forget=forget, validation=validation),
            unseen=None if self.partition.whole_classes else validation,
            # A user's method may change the weights and then call one of ours, whose work would not be the Original's.
            memo=memo if type(method) in METHODS.values() else None,
        )
        try:
            apply(method, model, forget, parts["retain"], context)
            seconds = context.seconds
            # What is judged is what would be exported: the weights alone, without hooks or wrappers.
            weights = self._as_exported(model.serialise())
            logits = self._logits(weights, parts, host)
        except Diverged as error:
            return Outcome("diverged", curves=context.curves, error=str(error))
        finally:
            if forget.pool._version or forget.pool_labels._version:
                _resident.clear()
                raise TypeError("unlearn wrote to the pool of images or labels, which other trials share. Use a copy.")
        metrics, caveats = self._judge(logits, seed, split, measured, cache, host)
        caveats = [UNCHANGED] * (weights == before) + caveats
        return Outcome("ok", metrics | {"seconds": seconds}, context.curves, weights=lambda: weights, caveats=caveats)

    def parts(self, seed: int, split: Split, host: Host) -> dict[str, ImageSet]:
        """The images on which a model is measured. In the search, `test` is the validation set."""
        train = self.train(host)
        if split == "validation":
            held_out = train[self.partition.judged_validation]
        else:
            held_out = ImageSet.on(host.device, self.dataset.test)[self.partition.judged_test]
        sets = train[self.partition.forget(seed)], train[self.partition.retain(seed)], held_out
        return dict(zip(PARTS, sets, strict=True))

    def train(self, host: Host) -> ImageSet:
        return on_device(self.dataset.train_key, self.dataset.train, host.device)

    def _as_exported(self, weights: bytes) -> bytes:
        return weights

    def _logits(self, weights: bytes, parts: Parts, host: Host) -> dict[str, Tensor]:
        model = self.blueprint.restore(weights).to(host.device)
        return {part: predict(model, images) for part, images in parts.items()}


def apply(method: Method, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
    unlearn: Callable[..., object] = method.unlearn
    returned = unlearn(model, forget, retain, context)
    if isinstance(returned, torch.nn.Module) and returned is not model:
        raise TypeError("unlearn returned another model. It must change the one that it is given, in place.")


def measure_logits(logits: Mapping[str, Tensor], parts: Parts, seed: int) -> Measurement:
    forget, retain, unseen = (Predictions.of(logits[part], parts[part].labels) for part in PARTS)
    return measure(forget, retain, unseen, derive_seed(seed, "attack"))


def accuracy_monitor(model: Classifier, **sets: ImageSet) -> Callable[[], dict[str, float]]:
    """Curves come from a fixed sample of each set, so that they cost little beside an epoch."""
    samples = {
        name: images[np.random.RandomState(0).permutation(len(images))[:_CURVE_SAMPLE]] for name, images in sets.items()
    }
    return lambda: {
        f"accuracy/{name}": Predictions.of(predict(model, images), images.labels).accuracy
        for name, images in samples.items()
    }


def on_device(key: str, images: Images, device: torch.device) -> ImageSet:
    if (key, device) not in _resident:
        _resident.clear()
        _resident[key, device] = ImageSet.on(device, images)
    return _resident[key, device]


def _memo(*key: Any) -> dict[str, Any]:
    if key not in _worked_out:
        _worked_out.clear()
    return _worked_out.setdefault(key, {})
