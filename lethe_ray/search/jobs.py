"""The units of work. Each is a plain function of its inputs, which both runners call in the same way."""

import os
import socket
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import torch

from lethe_ray.errors import StorageError
from lethe_ray.records import SPLITS, Damaged, Phase, Record, SweepFolder, Value
from lethe_ray.scenario import Metrics, Outcome, Reference, Scenario
from lethe_ray.search.method_type import MethodType
from lethe_ray.storage import digest
from lethe_ray.training.context import Host
from lethe_ray.training.precision import tf32
from lethe_ray.training.references import ReferenceCache
from lethe_ray.training.team import TeamBroken

OUT_OF_MEMORY = (
    "It ran out of memory. Lower its batch_size, or raise resources.workers_per_trial to spread each batch. If jobs "
    "share a GPU or a machine, raise resources.gpus_per_trial or cpus_per_trial, so that fewer run at once."
)


@dataclass(frozen=True)
class Workshop:
    """What every job of a sweep needs. It is sent to each worker once."""

    scenarios: dict[str, Scenario]
    """By key."""
    folder: SweepFolder
    cache: ReferenceCache
    manifest: str


@dataclass(frozen=True)
class Candidate:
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
    scenario: str
    seed: int

    @property
    @abstractmethod
    def id(self) -> str:
        """The same for the same work, in any sweep and at any start."""

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    def epochs(self) -> int:
        return 1

    @property
    def data_parallel(self) -> bool:
        return False

    @abstractmethod
    def run(self, workshop: Workshop, host: Host) -> None:
        """Does the work and stores its result."""

    def is_stored(self, workshop: Workshop) -> bool:
        """Whether a worker that was lost had already finished it."""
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

    @property
    def data_parallel(self) -> bool:
        return self.reference.data_parallel

    def is_stored(self, workshop: Workshop) -> bool:
        with suppress(Damaged):
            entry = workshop.cache.entry(self.id)
            return entry is not None and bool(entry.diverged or workshop.cache.load(self.id))
        return False

    def run(self, workshop: Workshop, host: Host) -> None:
        workshop.scenarios[self.scenario].train_reference(self.reference.name, self.seed, workshop.cache, host)


@dataclass(frozen=True)
class MeasureReferences(Job):
    phase: Phase
    names: tuple[str, ...]

    @property
    def id(self) -> str:
        """By the first name, so that it stays the same if the noise floor's model is finished while this runs."""
        return digest([self.scenario, self.phase, self.seed, self.names[0]])

    @property
    def title(self) -> str:
        return f"measuring {', '.join(self.names)}, seed {self.seed}"

    def run(self, workshop: Workshop, host: Host) -> None:
        scenario = workshop.scenarios[self.scenario]
        outcomes = scenario.measure_references(self.seed, SPLITS[self.phase], workshop.cache, host, self.names)
        for name, outcome in outcomes.items():
            workshop.folder.save(_record(self, self.phase, name, outcome, workshop, host))


@dataclass(frozen=True)
class RunMethod(Job):
    phase: Phase
    candidate: Candidate
    measured: Mapping[str, Metrics]
    keep_weights: bool
    earlier_costs: Metrics
    """Of a finished run that is repeated only for its weights. A new timing could hand the win to another trial."""

    @property
    def id(self) -> str:
        return record_id(self.scenario, self.candidate.label, self.candidate.id, self.phase, self.seed)

    @property
    def title(self) -> str:
        return f"{self.candidate.label} #{self.candidate.number}, {self.phase} seed {self.seed}"

    @property
    def epochs(self) -> int:
        return self.candidate.epochs

    @property
    def data_parallel(self) -> bool:
        return self.candidate.data_parallel

    def is_stored(self, workshop: Workshop) -> bool:
        folder = workshop.folder
        with suppress(Damaged, FileNotFoundError):
            record = folder.load(self.id)
            if record.manifest == workshop.manifest and record.status != "failed":
                return not self.earlier_costs or folder.weights.exists(SweepFolder.weights_name(self.id))
        return False

    def run(self, workshop: Workshop, host: Host) -> None:
        scenario = workshop.scenarios[self.scenario]
        options = self.candidate.type.load().parse(self.candidate.params)
        outcome = scenario.run(options, self.seed, SPLITS[self.phase], self.measured, workshop.cache, host)
        if not host.team.leads:
            return
        if outcome.status == "ok":
            outcome = replace(outcome, metrics=outcome.metrics | self.earlier_costs)
        if self.keep_weights and outcome.weights:
            workshop.folder.weights.write(SweepFolder.weights_name(self.id), outcome.weights())
        workshop.folder.save(self.record(outcome, workshop, host))

    def record(self, outcome: Outcome, workshop: Workshop, host: Host | None = None) -> Record:
        candidate = self.candidate
        own = {
            "type": candidate.type.name,
            "code": candidate.type.code,
            "trial": candidate.id,
            "number": candidate.number,
        }
        record = _record(self, self.phase, candidate.label, outcome, workshop, host)
        return record.model_copy(update=own | {"id": self.id, "params": candidate.params})


def execute(job: Job, workshop: Workshop, host: Host, *, threads: int, use_gpu: bool) -> str | None:
    """Runs a job, and returns its traceback if it failed. Faults of storage, GPU or other workers are raised."""
    torch.set_num_threads(threads)
    host = replace(host, speed=host.speed.fixed_to(workshop.scenarios[job.scenario].precision))
    if use_gpu:
        host = replace(host, device=torch.device("cuda", torch.cuda.current_device()))
    try:
        with tf32(allowed=False):
            job.run(workshop, host)
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            return traceback.format_exc() + OUT_OF_MEMORY
        if isinstance(error, StorageError | TeamBroken) or "CUDA error" in str(error):
            raise
        return traceback.format_exc()
    finally:
        torch.cuda.empty_cache()
    return None


def _record(job: Job, phase: Phase, method: str, outcome: Outcome, workshop: Workshop, host: Host | None) -> Record:
    environment: dict[str, Value] = {}
    if host is not None:
        device = torch.cuda.get_device_name(host.device) if host.device.type == "cuda" else "cpu"
        environment = {"device": device, "threads": torch.get_num_threads(), "torch": str(torch.__version__)}
        environment |= {"workers": host.team.size, "node": socket.gethostname()}
        if (precision := host.speed.precision_on(host.device)) != "fp32":
            environment["precision"] = precision
        if cards := os.environ.get("CUDA_VISIBLE_DEVICES"):
            environment["visible_gpus"] = cards
    return Record(
        id=record_id(job.scenario, method, None, phase, job.seed),
        manifest=workshop.manifest,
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
        environment=environment,
    )
