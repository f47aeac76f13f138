"""Hands jobs to an executor, and decides what becomes of a job whose worker is lost."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from lethe_ray.storage.checkpoints import Checkpoints
from lethe_ray.storage.records import Curves, Record
from lethe_ray.tuning.jobs import Job, JobContext

logger = logging.getLogger(__name__)
ATTEMPTS = 3
"""A job fails once it has lost its worker this often without getting any further."""
OUT_OF_MEMORY = (
    "It ran out of memory. Lower its batch_size, or raise resources.workers_per_trial to spread each batch. If jobs "
    "share a GPU or a machine, raise resources.gpus_per_trial or cpus_per_trial, so that fewer run at once."
)
_KEEPS_DYING = (
    f"Its worker died {ATTEMPTS} times without getting further, which often means too little memory. "
    "Lower its batch_size, or raise resources.cpus_per_trial so that fewer jobs run at once."
)


@dataclass(frozen=True)
class JobEvent:
    """A change in a job's state, as sent to a queue's listeners. `epochs` counts the epochs done so far."""

    kind: Literal["running", "requeued", "finished"]
    job: Job
    epochs: int = 0
    curves: Curves = field(default_factory=dict)
    record: Record | None = None
    error: str | None = None


class JobQueue(ABC):
    """A source of jobs. An executor calls `take`, then `running`, and at the end `finish` or `lost`."""

    def __init__(self, context: JobContext) -> None:
        self.context = context
        self.listeners: list[Callable[[JobEvent], None]] = []
        self._checkpoints = Checkpoints(context.folder.checkpoints)
        self._issued: set[str] = set()
        self._running: dict[str, int] = {}
        self._losses: dict[str, list[int]] = {}
        self._next: Job | None = None
        self._waiting = False

    @abstractmethod
    def _pending(self) -> Iterator[Job]:
        """Yield the jobs whose dependencies are met, most urgent first. Those already issued may be among them."""

    @abstractmethod
    def _collect(self, job: Job, error: str | None) -> Record | None:
        """Read back what a job stored, and return its record if it has one."""

    def title(self, job: Job) -> str:
        return job.title

    @property
    def done(self) -> bool:
        return self._peek() is None and not self._running

    def take(self) -> Job | None:
        """Return the next job, or `None` if all that is left waits for a job in progress."""
        job, self._next = self._peek(), None
        if job is not None:
            self._issued.add(job.id)
            self._running[job.id] = 0
        return job

    def running(self, job: Job, epochs: int = 0, curves: Curves | None = None) -> None:
        self._running[job.id] = epochs
        self._notify(JobEvent("running", job, epochs, curves or {}))

    def finish(self, job: Job, error: str | None = None) -> Record | None:
        del self._running[job.id]
        self._waiting = False
        if not self._has_no_attempts_left(job.id):
            self._checkpoints.remove(job.id)
        record = self._collect(job, error)
        self._notify(JobEvent("finished", job, record=record, error=error))
        return record

    def lost(self, job: Job, cause: str, *, out_of_memory: bool = False) -> None:
        """Offer the job again, unless it had stored its result, ran out of memory or has had all its attempts."""
        if (stored := job.is_stored(self.context)) or out_of_memory:
            self.finish(job, None if stored else f"{cause}\n{OUT_OF_MEMORY}")
            return
        epochs, losses = self._running[job.id], self._losses.get(job.id, [])
        self._losses[job.id] = [epochs] if epochs > max(losses, default=-1) else [*losses, epochs]
        if self._has_no_attempts_left(job.id):
            self.finish(job, f"{cause}\n{_KEEPS_DYING}")
            return
        self._issued.remove(job.id)
        del self._running[job.id]
        self._waiting = False
        logger.warning("%s: its worker was lost, so it goes on elsewhere.", self.title(job))
        self._notify(JobEvent("requeued", job))

    def remove_checkpoints(self) -> None:
        """Remove the checkpoints at the end. Jobs that failed through lost workers keep theirs for the next start."""
        self._checkpoints.keep_only([job for job in self._losses if self._has_no_attempts_left(job)])

    def _has_no_attempts_left(self, job: str) -> bool:
        return len(self._losses.get(job, ())) >= ATTEMPTS

    def _peek(self) -> Job | None:
        if self._next is None and not self._waiting:
            self._next = next((job for job in self._pending() if job.id not in self._issued), None)
            self._waiting = self._next is None
        return self._next

    def _notify(self, event: JobEvent) -> None:
        for listener in self.listeners:
            listener(event)
