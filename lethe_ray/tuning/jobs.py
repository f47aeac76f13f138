"""The units of work. Each is a plain function of its inputs, which every executor calls in the same way."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from lethe_ray.errors import CorruptFileError, Diverged
from lethe_ray.lazy import nn
from lethe_ray.methods.method_type import MethodType
from lethe_ray.options import Options
from lethe_ray.scenarios.base import ByModel, Outcome, Reference, Scenario
from lethe_ray.storage import digest
from lethe_ray.storage.checkpoints import Checkpoints
from lethe_ray.storage.records import SPLITS, AddedMetrics, Metrics, Phase, Precision, Record, SweepFolder, Value
from lethe_ray.storage.references import ReferenceCache

if TYPE_CHECKING:
    from lethe_ray.training.runtime import WorkerRuntime


class Workload(Protocol):
    """A scenario or an audit's inputs, from which a worker gets its precision and its self-test's models."""

    @property
    def precision(self) -> Precision | None: ...

    def sample_models(self) -> list[tuple[nn.Module, tuple[int, ...]]]: ...


@dataclass(frozen=True)
class JobContext:
    """The scenarios, by key, and the storage that all jobs of a sweep share. It is sent to each worker once."""

    scenarios: dict[str, Scenario]
    folder: SweepFolder
    cache: ReferenceCache
    manifest: str

    def workload(self, scenario: str) -> Workload:
        return self.scenarios[scenario]


@dataclass(frozen=True)
class TrialConfig:
    """One set of options for one method."""

    label: str
    type: MethodType
    id: str
    number: int
    params: dict[str, Value]
    epochs: int
    data_parallel: bool


def record_id(scenario: str, method: str, trial: str | None, phase: Phase, seed: int) -> str:
    return digest([scenario, method, trial, phase, seed])


@dataclass(frozen=True)
class Job(ABC):
    """A unit of work on one seed of one scenario, which is given by its key."""

    scenario: str
    seed: int

    @property
    @abstractmethod
    def id(self) -> str:
        """An ID that is the same for the same work, in any sweep and at any start."""

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    def epochs(self) -> int:
        return 1

    def workers(self, most: int) -> int:
        return 1

    @abstractmethod
    def run(self, context: JobContext, runtime: WorkerRuntime) -> None:
        """Do the work and store its result."""

    def is_stored(self, context: JobContext) -> bool:
        """Return whether the result is stored, as it may be if the worker was lost at the very end."""
        return False


@dataclass(frozen=True)
class TrainReference(Job):
    reference: Reference

    @property
    def id(self) -> str:
        return self.reference.key

    @property
    def title(self) -> str:
        return f"training {self.reference.name}" + ("" if self.reference.shared else f", seed {self.seed}")

    @property
    def epochs(self) -> int:
        return self.reference.epochs

    def workers(self, most: int) -> int:
        return most if self.reference.data_parallel else 1

    def is_stored(self, context: JobContext) -> bool:
        with suppress(CorruptFileError):
            entry = context.cache.entry(self.id)
            return entry is not None and bool(entry.diverged or context.cache.load(self.id))
        return False

    def run(self, context: JobContext, runtime: WorkerRuntime) -> None:
        context.scenarios[self.scenario].train_reference(self.reference.name, self.seed, context.cache, runtime)


@dataclass(frozen=True)
class MeasureReferences(Job):
    phase: Phase
    names: tuple[str, ...]

    @property
    def id(self) -> str:
        return digest([self.scenario, self.phase, self.seed, self.names])

    @property
    def title(self) -> str:
        return f"measuring {', '.join(self.names)}, seed {self.seed}"

    def run(self, context: JobContext, runtime: WorkerRuntime) -> None:
        scenario = context.scenarios[self.scenario]
        outcomes = scenario.measure_references(self.seed, SPLITS[self.phase], context.cache, runtime, self.names)
        for name, outcome in outcomes.items():
            context.folder.save(_record(self, self.phase, name, outcome, context, runtime))


@dataclass(frozen=True)
class AddMetrics(Job):
    """Measures, from stored weights, the metrics that a record of an earlier release lacks."""

    record: Record

    @property
    def id(self) -> str:
        return digest([self.record.id, "added metrics"])

    @property
    def title(self) -> str:
        return f"adding the newer metrics to {self.record.method}, {self.record.phase} seed {self.seed}"

    def run(self, context: JobContext, runtime: WorkerRuntime) -> None:
        record, folder = self.record, context.folder
        model = record.method if record.trial is None else folder.weights.read(SweepFolder.weights_name(record.id))
        scenario = context.scenarios[self.scenario]
        metrics = scenario.measure_again(model, self.seed, SPLITS[record.phase], context.cache, runtime)
        AddedMetrics(metrics=metrics).save(folder.added_metrics, f"{record.id}.json")


@dataclass(frozen=True)
class TrialJob(Job):
    """Work on one run of a trial."""

    phase: Phase
    config: TrialConfig

    @property
    def run_id(self) -> str:
        return record_id(self.scenario, self.config.label, self.config.id, self.phase, self.seed)

    @property
    def epochs(self) -> int:
        return self.config.epochs

    def workers(self, most: int) -> int:
        return most if self.config.data_parallel else 1

    def options(self) -> Options:
        return self.config.type.load().parse(self.config.params)


@dataclass(frozen=True)
class RunMethod(TrialJob):
    measured: ByModel
    keep_weights: bool
    earlier_costs: Metrics
    """The costs of a finished run that is repeated only for its weights. A new timing could change the winner."""

    @property
    def id(self) -> str:
        return self.run_id

    @property
    def title(self) -> str:
        return f"{self.config.label} #{self.config.number}, {self.phase} seed {self.seed}"

    def is_stored(self, context: JobContext) -> bool:
        folder = context.folder
        with suppress(CorruptFileError, FileNotFoundError):
            record = folder.load(self.id)
            if record.manifest == context.manifest and record.status != "failed":
                return not self.earlier_costs or folder.weights.exists(SweepFolder.weights_name(self.id))
        return False

    def run(self, context: JobContext, runtime: WorkerRuntime) -> None:
        scenario = context.scenarios[self.scenario]
        options = self.options()
        outcome = scenario.run(options, self.seed, SPLITS[self.phase], self.measured, context.cache, runtime)
        if not runtime.distributed.is_main_process:
            return
        if outcome.status == "ok":
            outcome = replace(outcome, metrics=outcome.metrics | self.earlier_costs)
        if self.keep_weights and outcome.learner:
            context.folder.weights.write(SweepFolder.learner_name(self.id), outcome.learner())
        if self.keep_weights and outcome.weights:
            context.folder.weights.write(SweepFolder.weights_name(self.id), outcome.weights())
        context.folder.save(self.record(outcome, context, runtime))

    def record(self, outcome: Outcome, context: JobContext, runtime: WorkerRuntime | None = None) -> Record:
        config = self.config
        trial = {"id": self.id, "trial": config.id, "number": config.number, "params": config.params}
        method = {"type": config.type.name, "code": config.type.code}
        return _record(self, self.phase, config.label, outcome, context, runtime).model_copy(update=trial | method)


@dataclass(frozen=True)
class RunAhead(TrialJob):
    """Trains a trial on a worker that would otherwise wait for a Retrain. `RunMethod` evaluates it later."""

    @property
    def id(self) -> str:
        return digest([self.run_id, "ahead"])

    @property
    def title(self) -> str:
        return f"training {self.config.label} #{self.config.number} ahead, {self.phase} seed {self.seed}"

    def is_stored(self, context: JobContext) -> bool:
        return Checkpoints(context.folder.checkpoints).has(self.run_id)

    def run(self, context: JobContext, runtime: WorkerRuntime) -> None:
        options = self.options()
        with suppress(Diverged):  # the trial's own job diverges again, and records it
            checkpoint = context.scenarios[self.scenario].run_ahead(options, self.seed, context.cache, runtime)
            if runtime.distributed.is_main_process:
                Checkpoints(context.folder.checkpoints).save(self.run_id, checkpoint)


def _record(
    job: Job, phase: Phase, method: str, outcome: Outcome, context: JobContext, runtime: WorkerRuntime | None
) -> Record:
    return Record(
        id=record_id(job.scenario, method, None, phase, job.seed),
        manifest=context.manifest,
        scenario=job.scenario,
        method=method,
        type=method,
        phase=phase,
        seed=job.seed,
        status=outcome.status,
        metrics=outcome.metrics,
        curves=outcome.curves,
        grids=outcome.grids,
        caveats=outcome.caveats,
        error=outcome.error,
        finished_at=time.time(),
        environment=runtime.describe() if runtime else {},
    )
