"""The base of the one-shot and deletion scenarios, which apply a method to one trained model and measure it."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from lethe_ray.data.images import ImageSet, to_input
from lethe_ray.data.spec import Dataset
from lethe_ray.errors import Diverged
from lethe_ray.evaluation.one_shot import CAME_BACK, ORIGINAL, PARTS, ModelOutputs, Predictions, gap_without_retrain
from lethe_ray.evaluation.own_metrics import OwnMetrics, Run
from lethe_ray.evaluation.registry import evaluate
from lethe_ray.methods.one_shot.base import OneShotMethod, beginning_of, later_options_of
from lethe_ray.methods.one_shot.context import Extras, OneShotContext
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.options import Options
from lethe_ray.scenarios.base import ByModel, Outcome, Rows, Scenario
from lethe_ray.scenarios.partition import Partition
from lethe_ray.scenarios.requests import BY_REQUEST, History, apply_method, came_back, grid_of
from lethe_ray.storage import digest
from lethe_ray.storage.records import Metrics, Precision, Split
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.branches import Branches
from lethe_ray.training.loop import predict
from lethe_ray.training.precision import gains_from_bf16
from lethe_ray.training.recipe import INFERENCE_BATCH
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed

UNCHANGED = "it left the Original's weights as they were."
_CURVE_SIZE = 256

Logits = dict[str, Tensor]


@dataclass(frozen=True)
class Bench:
    """The images of one seed and split, with the reference models' cache and the worker that measures on them."""

    parts: dict[str, ImageSet]
    seed: int
    split: Split
    cache: ReferenceCache
    runtime: WorkerRuntime


class UnlearningScenario(Scenario):
    scenario_type: ClassVar[str]
    compared_with: tuple[str, ...] = (ORIGINAL,)
    """The reference models that are shown beside a winner."""
    own_metrics = OwnMetrics()
    training_epochs: int | None = None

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

    def with_metrics(self, own: OwnMetrics, key: str) -> Self:
        variant = copy.copy(self)
        variant.own_metrics, variant.key = own, digest([self.key, key])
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
        bench = Bench(self.parts(seed, split, runtime), seed, split, cache, runtime)
        if "unseen" in method.data_needed() and split == "validation":  # what steers may not judge
            bench.parts["test"] = self._halves(runtime)[1]
            measured = {name: self._plain_metrics(name, bench) for name in self.compared_with}
        model, before, context = self._start(method, bench)
        try:
            weights, seconds, history = self._unlearned(method, model, context, bench)
            logits = self._logits(weights, bench.parts, runtime)
            metrics = evaluate(self.scenario_type, self._outputs(logits, seconds, measured, bench))
            metrics |= self._further_metrics(weights, bench)
        except Diverged as error:
            return Outcome("diverged", curves=context.curves, error=str(error))
        finally:
            _check_pool_is_unchanged(bench)
        caveats, grids = [UNCHANGED] * (weights == before) + self._caveats(metrics, logits, bench), {}
        if history:
            metrics[CAME_BACK], grids[BY_REQUEST] = came_back(history), grid_of(history)
        return Outcome("ok", metrics, context.curves, weights=lambda: weights, grids=grids, caveats=caveats)

    def run_ahead(self, method: Options, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> bytes:
        assert isinstance(method, OneShotMethod)
        bench = Bench(self.parts(seed, "validation", runtime), seed, "validation", cache, runtime)
        model, _, context = self._start(method, bench)
        try:
            weights, seconds, history = self._unlearned(method, model, context, bench)
        finally:
            _check_pool_is_unchanged(bench)
        content = torch.frombuffer(bytearray(weights), dtype=torch.uint8)
        return context.final_checkpoint({"weights": content, "seconds": seconds, "history": history})

    def _unlearned(
        self, method: OneShotMethod, model: Classifier, context: OneShotContext, bench: Bench
    ) -> tuple[bytes, float, History]:
        """Return the weights as they would be exported, without hooks or wrappers, and the time that they took."""
        if ahead := context.result:
            return ahead["weights"].numpy().tobytes(), ahead["seconds"], ahead["history"]
        forget, retain = bench.parts["forget"], bench.parts["retain"]
        history = apply_method(method, model, forget, retain, context, self.partition.requests)
        seconds = context.seconds
        return self.as_exported(model.serialise()), seconds, history

    def _halves(self, runtime: WorkerRuntime) -> list[ImageSet]:
        """Return the validation images that a method may steer by, and those on which it is then judged."""
        return [self.train(runtime)[rows] for rows in self.partition.halves(self.dataset.train.labels)]

    def _start(self, method: OneShotMethod, bench: Bench) -> tuple[Classifier, bytes, OneShotContext]:
        """Return a copy of the Original, its weights, and the run's context, whose clock is already running."""
        runtime, partition = bench.runtime, self.partition
        model = self.reference_model(ORIGINAL, bench.seed, bench.cache, runtime)
        before = model.serialise()
        unseen = self._halves(runtime)[0] if "unseen" in method.data_needed() else None
        validation = self.train(runtime)[partition.judged_validation]
        depends_on = hashlib.sha256(before).digest(), self.key, bench.seed, runtime.device, torch.get_num_threads()
        branches = None
        if later_options_of(type(method)) and runtime.distributed.size == 1:
            key = *depends_on, type(method), beginning_of(method)
            branches = Branches(runtime.cache.get("branches", runtime.speed, dict), key)
        # A user's method may change the weights and then call one of ours, so only ours may share cached work.
        shares = type(method) in built_in_methods(OneShotMethod).values() and partition.requests == 1
        context = OneShotContext(
            derive_seed(bench.seed, "method"),
            runtime,
            augment=self.augment,
            monitor=accuracy_monitor(model, forget=bench.parts["forget"], validation=validation),
            unseen=None if partition.whole_classes else validation,
            memo=runtime.cache.get("memo", depends_on, dict) if shares else None,
            whole_classes=partition.whole_classes,
            extras=Extras(unseen, self.factory.build_uninitialized, self._starting_model(), self.training_epochs),
            branches=branches,
        )
        return model, before, context

    def parts(self, seed: int, split: Split, runtime: WorkerRuntime) -> dict[str, ImageSet]:
        """Return the images on which a model is measured. In the search, `test` is the validation set."""
        train = self.train(runtime)
        if split == "validation":
            held_out = train[self.partition.judged_validation]
        else:
            held_out = ImageSet.on(runtime.device, self.dataset.test)[self.partition.judged_test]
        sets = train[self.partition.forget(seed)], train[self.partition.retain(seed)], held_out
        return dict(zip(PARTS, sets, strict=True))

    def restore(self, weights: bytes) -> Classifier:
        return self.factory.restore(weights)

    def rows(self, seed: int, split: Split) -> dict[str, Rows]:
        partition = self.partition
        held_out = (
            Rows("test", partition.judged_test) if split == "test" else Rows("train", partition.judged_validation)
        )
        forget, retain = Rows("train", partition.forget(seed)), Rows("train", partition.retain(seed))
        return {"forget": forget, "retain": retain, "held_out": held_out}

    def model_inputs(self, rows: Rows, cache: ReferenceCache, runtime: WorkerRuntime) -> Iterator[Tensor]:
        pool = self.train(runtime) if rows.part == "train" else ImageSet.on(runtime.device, self.dataset.test)
        return (to_input(one.pixels, self.factory.input_shape) for one in pool[rows.indices].batches(INFERENCE_BATCH))

    def train(self, runtime: WorkerRuntime) -> ImageSet:
        return runtime.image_set(self.dataset.train_key, self.dataset.train)

    def reference_logits(self, name: str, bench: Bench) -> Logits:
        model = self.reference_model(name, bench.seed, bench.cache, bench.runtime)
        return {part: predict(model, images) for part, images in bench.parts.items()}

    def _starting_model(self) -> Callable[[], Classifier] | None:
        return None

    def _outputs(self, logits: Logits, seconds: float, measured: ByModel, bench: Bench) -> ModelOutputs:
        return ModelOutputs(logits, labels_of(bench.parts), bench.seed, seconds, measured, {})

    def _plain_metrics(self, name: str, bench: Bench) -> Metrics:
        """Return those metrics of a reference model with which a method's are compared."""
        found = ModelOutputs(
            self.reference_logits(name, bench), labels_of(bench.parts), bench.seed, 0, {}, {}
        ).measurement
        return found.metrics | gap_without_retrain(found, found.metrics)

    def _further_metrics(self, weights: bytes, bench: Bench) -> Metrics:
        """Return the metrics that need the model itself, and not only its logits."""

        def model(name: str) -> Classifier | None:
            if name in self.compared_with:
                return self.reference_model(name, bench.seed, bench.cache, bench.runtime).eval()
            return self.factory.restore(weights).to(bench.runtime.device).eval() if name == "model" else None

        return self.own_metrics.compute(lambda: Run(model, bench.parts, bench.seed, bench.split))

    def _caveats(self, metrics: Metrics, logits: Logits, bench: Bench) -> list[str]:
        return []

    def as_exported(self, weights: bytes) -> bytes:
        return weights

    def _logits(self, weights: bytes, parts: Mapping[str, ImageSet], runtime: WorkerRuntime) -> Logits:
        model = self.factory.restore(weights).to(runtime.device)
        return {part: predict(model, images) for part, images in parts.items()}


def _check_pool_is_unchanged(bench: Bench) -> None:
    forget = bench.parts["forget"]
    if any(isinstance(one, Tensor) and one._version for one in (forget.pool, forget.pool_labels)):
        bench.runtime.cache.slots.clear()
        raise TypeError("unlearn wrote to the pool of images or labels, which other trials share. Use a copy.")


def labels_of(parts: Mapping[str, ImageSet]) -> dict[str, Tensor]:
    return {part: images.labels for part, images in parts.items()}


def accuracy_monitor(model: Classifier, **sets: ImageSet) -> Callable[[], dict[str, float]]:
    """Return a function that measures accuracy for the curves, on a fixed sample of each set so that it is cheap."""
    orders = {name: np.random.RandomState(0).permutation(len(images)) for name, images in sets.items()}
    samples = {f"accuracy/{name}": sets[name][order[:_CURVE_SIZE]] for name, order in orders.items()}
    return lambda: {curve: Predictions.of(predict(model, one), one.labels).accuracy for curve, one in samples.items()}
