"""The base of the one-shot and deletion scenarios, which apply a method to one trained model and measure it."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from lethe_ray.data.images import ImageSet
from lethe_ray.data.spec import Dataset
from lethe_ray.errors import Diverged
from lethe_ray.evaluation.one_shot import ORIGINAL, PARTS, ModelOutputs, Predictions
from lethe_ray.evaluation.registry import evaluate
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.one_shot.context import OneShotContext
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.options import Options
from lethe_ray.scenarios.base import ByModel, Outcome, Scenario
from lethe_ray.scenarios.partition import Partition
from lethe_ray.storage import digest
from lethe_ray.storage.records import Metrics, Precision, Split
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.loop import predict
from lethe_ray.training.precision import gains_from_bf16
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed

UNCHANGED = "it left the Original's weights as they were."
_CURVE_SIZE = 256

Logits = dict[str, Tensor]


class UnlearningScenario(Scenario):
    scenario_type: ClassVar[str]
    compared_with: tuple[str, ...] = (ORIGINAL,)
    """The reference models that are shown beside a winner."""

    def __init__(self, dataset: Dataset, factory: ModelFactory, partition: Partition, *, augment: bool) -> None:
        self.dataset = dataset
        self.factory = factory
        self.partition = partition
        self.augment = augment

    @abstractmethod
    def reference_model(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> Classifier: ...

    def in_precision(self, precision: Precision) -> Self:
        assert self.precision is None
        variant = copy.copy(self)
        variant.precision, variant.key = precision, digest([self.key, precision])
        return variant

    def gains_from_bf16(self) -> bool:
        return gains_from_bf16(self.factory.build_on_meta())

    def sample_models(self) -> list[tuple[nn.Module, tuple[int, ...]]]:
        return [(self.factory.build(), self.factory.input_shape)]

    def epochs(self, method: Options) -> int:
        return method.declared_epochs()

    def run(
        self, method: Options, seed: int, split: Split, measured: ByModel, cache: ReferenceCache, runtime: WorkerRuntime
    ) -> Outcome:
        assert isinstance(method, OneShotMethod)
        parts = self.parts(seed, split, runtime)
        forget = parts["forget"]
        validation = self.train(runtime)[self.partition.judged_validation]
        model = self.reference_model(ORIGINAL, seed, cache, runtime)
        before = model.serialise()
        depends_on = hashlib.sha256(before).digest(), self.key, seed, runtime.device, torch.get_num_threads()
        # A user's method may change the weights and then call one of ours, so only ours may share cached work.
        built_in = type(method) in built_in_methods(OneShotMethod).values()
        context = OneShotContext(
            derive_seed(seed, "method"),
            runtime,
            augment=self.augment,
            monitor=accuracy_monitor(model, forget=forget, validation=validation),
            unseen=None if self.partition.whole_classes else validation,
            memo=runtime.cache.get("memo", depends_on, dict) if built_in else None,
        )
        try:
            apply_method(method, model, forget, parts["retain"], context)
            seconds = context.seconds
            # Evaluate what would be exported: the weights alone, without hooks or wrappers.
            weights = self._as_exported(model.serialise())
            logits = self._logits(weights, parts, runtime)
        except Diverged as error:
            return Outcome("diverged", curves=context.curves, error=str(error))
        finally:
            if forget.pool._version or forget.pool_labels._version:
                runtime.cache.slots.clear()
                raise TypeError("unlearn wrote to the pool of images or labels, which other trials share. Use a copy.")
        retrain = self._retrain_logits(seed, split, cache, runtime)
        metrics = evaluate(self.scenario_type, ModelOutputs(logits, labels_of(parts), seed, seconds, measured, retrain))
        caveats = [UNCHANGED] * (weights == before) + self._caveats(metrics, split)
        return Outcome("ok", metrics, context.curves, weights=lambda: weights, caveats=caveats)

    def parts(self, seed: int, split: Split, runtime: WorkerRuntime) -> dict[str, ImageSet]:
        """Return the images on which a model is measured. In the search, `test` is the validation set."""
        train = self.train(runtime)
        if split == "validation":
            held_out = train[self.partition.judged_validation]
        else:
            held_out = ImageSet.on(runtime.device, self.dataset.test)[self.partition.judged_test]
        sets = train[self.partition.forget(seed)], train[self.partition.retain(seed)], held_out
        return dict(zip(PARTS, sets, strict=True))

    def train(self, runtime: WorkerRuntime) -> ImageSet:
        return runtime.image_set(self.dataset.train_key, self.dataset.train)

    def _retrain_logits(self, seed: int, split: Split, cache: ReferenceCache, runtime: WorkerRuntime) -> Logits:
        return {}

    def _caveats(self, metrics: Metrics, split: Split) -> list[str]:
        return []

    def _as_exported(self, weights: bytes) -> bytes:
        return weights

    def _logits(self, weights: bytes, parts: Mapping[str, ImageSet], runtime: WorkerRuntime) -> Logits:
        model = self.factory.restore(weights).to(runtime.device)
        return {part: predict(model, images) for part, images in parts.items()}


def apply_method(
    method: OneShotMethod, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext
) -> None:
    unlearn: Callable[..., object] = method.unlearn
    returned = unlearn(model, forget, retain, context)
    if isinstance(returned, torch.nn.Module) and returned is not model:
        raise TypeError("unlearn returned another model. It must change the one that it is given, in place.")


def labels_of(parts: Mapping[str, ImageSet]) -> dict[str, Tensor]:
    return {part: images.labels for part, images in parts.items()}


def accuracy_monitor(model: Classifier, **sets: ImageSet) -> Callable[[], dict[str, float]]:
    """Return a function that measures accuracy for the curves, on a fixed sample of each set so that it is cheap."""
    orders = {name: np.random.RandomState(0).permutation(len(images)) for name, images in sets.items()}
    samples = {f"accuracy/{name}": sets[name][order[:_CURVE_SIZE]] for name, order in orders.items()}
    return lambda: {curve: Predictions.of(predict(model, one), one.labels).accuracy for curve, one in samples.items()}
