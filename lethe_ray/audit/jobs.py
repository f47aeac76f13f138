"""The audit's jobs: shadow models, and relearning."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from lethe_ray.data.arrays import Images, Integers
from lethe_ray.data.images import ImageSet
from lethe_ray.errors import CorruptFileError, Diverged
from lethe_ray.evaluation.lira import margins, memberships
from lethe_ray.evaluation.one_shot import ORIGINAL
from lethe_ray.methods.method_type import MethodType
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.one_shot.context import Extras, OneShotContext
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.scenarios.one_shot.spec import ReferenceRecipe
from lethe_ray.scenarios.requests import apply_method
from lethe_ray.scenarios.unlearning import UnlearningScenario
from lethe_ray.storage import digest
from lethe_ray.storage.records import Precision, SweepFolder, Value, VersionedModel
from lethe_ray.training.context import Context
from lethe_ray.training.loop import accuracy, fit_images, predict
from lethe_ray.training.relearning import relearn
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed
from lethe_ray.tuning.jobs import Job, JobContext

RELEARNING_LRS = 1e-5, 1e-4, 1e-3
Winner = tuple[MethodType, dict[str, Value]]
"""The type and the options of a method's best trial."""


@dataclass(frozen=True)
class AuditInputs:
    """The inputs of every audit job. `images` holds the scenario's training images, followed by the unseen ones."""

    key: str
    seed: int
    images: Images
    forget: Integers
    unseen: Integers
    """The indices of test images that match the forget set's class counts, as far as the test set has enough."""
    retain: Integers
    validation: Integers | None
    factory: ModelFactory
    augment: bool
    weights: dict[str, bytes]
    precision: Precision | None
    steering: Integers
    """The validation images that a method may steer by."""
    requests: int

    @classmethod
    def of(cls, scenario: UnlearningScenario, seed: int, weights: dict[str, bytes]) -> "AuditInputs":
        train, test, partition = scenario.dataset.train, scenario.dataset.test, scenario.partition
        forget, rng = partition.forget(seed), np.random.RandomState(derive_seed(seed, "audit"))
        classes = zip(*np.unique(train.labels[forget], return_counts=True), strict=True)
        alike = np.concatenate(
            [rng.permutation(np.flatnonzero(test.labels == label))[:size] for label, size in classes]
        )
        images = train.followed_by(test, alike)
        unseen = np.arange(len(train.labels), len(images.labels))
        validation = None if partition.whole_classes else partition.judged_validation
        key, retain = digest([scenario.key, seed, "audit"]), partition.retain(seed)
        indices = forget, unseen, retain, validation
        settings = scenario.factory, scenario.augment, weights, scenario.precision
        return cls(key, seed, images, *indices, *settings, partition.halves(train.labels)[0], partition.requests)

    @property
    def candidates(self) -> Integers:
        return np.concatenate([self.forget, self.unseen])

    def pool(self, runtime: WorkerRuntime) -> ImageSet:
        return runtime.image_set(self.key, self.images)

    def sample_models(self) -> list[tuple[nn.Module, tuple[int, ...]]]:
        return [(self.factory.build(), self.factory.input_shape)]


class _Measurement(VersionedModel):
    values: list[float]


def load_measurement(folder: SweepFolder, name: str) -> list[float] | None:
    """Return what a job stored for one model. The list is empty if the training diverged."""
    with suppress(FileNotFoundError, CorruptFileError):
        return _Measurement.load(folder.audit / "pieces", name).values
    return None


@dataclass(frozen=True)
class AuditContext(JobContext):
    inputs: AuditInputs

    def workload(self, scenario: str) -> AuditInputs:
        return self.inputs


@dataclass(frozen=True)
class AuditJob(Job):
    """A job that measures some models. `files` gives the name of each model's result file."""

    files: dict[str, str]

    @property
    def id(self) -> str:
        return digest(self.files)

    @abstractmethod
    def measure(self, inputs: AuditInputs, runtime: WorkerRuntime) -> dict[str, list[float]]:
        """Return the values of each model whose training did not diverge."""

    def run(self, context: JobContext, runtime: WorkerRuntime) -> None:
        assert isinstance(context, AuditContext)
        # One job trains several models, which one checkpoint cannot hold.
        values = self.measure(context.inputs, WorkerRuntime(runtime.device, speed=runtime.speed, cache=runtime.cache))
        for model, name in self.files.items():
            _Measurement(values=values.get(model, [])).save(context.folder.audit / "pieces", name)

    def is_stored(self, context: JobContext) -> bool:
        return all(load_measurement(context.folder, name) is not None for name in self.files.values())


@dataclass(frozen=True)
class Shadow(AuditJob):
    """A shadow model. It trains on the retain set and half of the candidates, and each method unlearns that half."""

    number: int
    training: ReferenceRecipe
    methods: dict[str, Winner]

    @property
    def title(self) -> str:
        return f"shadow model {self.number + 1}"

    def measure(self, inputs: AuditInputs, runtime: WorkerRuntime) -> dict[str, list[float]]:
        device = runtime.device
        pool, seed = inputs.pool(runtime), derive_seed(inputs.seed, "shadow", self.number)
        candidates, retain = pool[inputs.candidates], pool[inputs.retain]
        forget = candidates[np.flatnonzero(memberships(self.number, len(candidates), inputs.seed))]
        values: dict[str, list[float]] = {}

        def observe(name: str, model: Classifier) -> None:
            values[name] = margins(predict(model, candidates), candidates.labels).tolist()

        def untrained() -> Classifier:
            torch.default_generator.manual_seed(seed)
            return inputs.factory.build()

        base, whole = untrained().to(device), inputs.validation is None
        requests = min(inputs.requests, len(forget.labels.unique() if whole else forget))
        try:
            fit_images(base, retain + forget, self.training, Context(seed, runtime, augment=inputs.augment))
            observe(ORIGINAL, base)
        except Diverged:
            return values
        for name, (method_type, params) in self.methods.items():
            method, model = method_type.load().parse(params), inputs.factory.restore(base.serialise()).to(device)
            assert isinstance(method, OneShotMethod)
            unseen = None if inputs.validation is None else pool[inputs.validation]
            extras = Extras(pool[inputs.steering], inputs.factory.build_uninitialized, untrained, self.training.epochs)
            own = derive_seed(seed, "method")
            context = OneShotContext(
                own, runtime, augment=inputs.augment, unseen=unseen, whole_classes=whole, extras=extras
            )
            with suppress(Diverged):
                apply_method(method, model, forget, retain, context, requests)
                observe(name, inputs.factory.restore(model.serialise()).to(device))
        return values


@dataclass(frozen=True)
class Relearning(AuditJob):
    """Fine-tuning on the retain set alone (Siddiqui et al., 2025). Accuracy that returns was never forgotten."""

    model: str
    lr: float
    relearn_epochs: int

    @property
    def title(self) -> str:
        return f"relearning from {self.model} at {self.lr:g}"

    def measure(self, inputs: AuditInputs, runtime: WorkerRuntime) -> dict[str, list[float]]:
        """Return the accuracy on the forget set, and on the unseen images if there are any."""
        pool, model = inputs.pool(runtime), inputs.factory.restore(inputs.weights[self.model]).to(runtime.device)
        try:
            retain = pool[inputs.retain]
            relearn(model, retain, self.lr, self.relearn_epochs, inputs.seed, runtime, augment=inputs.augment)
            sets = [pool[indices] for indices in (inputs.forget, inputs.unseen) if len(indices)]
            return {self.model: [100 * accuracy(model, images) for images in sets]}
        except Diverged:
            return {}
