"""Runs jobs in a Ray process: a reused Tune actor, or a Ray Train worker. Only running one imports torch."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from logging.handlers import BufferingHandler
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from lethe_ray.errors import SelfTestError, StorageError
from lethe_ray.executors.ray.storage_access import StorageAccess
from lethe_ray.executors.ray.worker_report import WorkerReport
from lethe_ray.executors.resources import ResourcePlan
from lethe_ray.lazy import collect_garbage_rarely
from lethe_ray.storage.records import Curves

if TYPE_CHECKING:
    from lethe_ray.executors.worker import Worker
    from lethe_ray.training.distributed import DistributedContext
    from lethe_ray.tuning.jobs import Job, JobContext

Report = Callable[[WorkerReport], None]


@dataclass
class Runner:
    """Runs jobs on the worker's side. Each process unpickles one copy and keeps it, so its `Worker` is reused."""

    context: ray.ObjectRef[JobContext]
    resource_plan: ResourcePlan
    storage: StorageAccess

    def in_actor(self, job: Job) -> None:
        def report(content: WorkerReport) -> None:
            tune.report({"report": content})

        report(self.run(job, None, report))

    def join_group(self, rank: int, size: int) -> DistributedContext:
        """Connect a Ray Train worker to the others of its group."""
        collect_garbage_rarely()
        from lethe_ray.executors.ray.process_group import join_process_group
        from lethe_ray.training.distributed import DistributedContext

        distributed = DistributedContext(rank, size)
        if size > 1:
            self.storage.set_variables()  # the time for which workers wait for each other depends on them
            join_process_group(distributed, whole_gpus=self.resource_plan.gpus == 1)
        return distributed

    @cached_property
    def _worker(self) -> Worker:
        """The process's worker. Those on one machine share the pixels, with the driver or in Ray's object store."""
        collect_garbage_rarely()
        from lethe_ray.executors.worker import Worker

        return Worker(ray.get(self.context), self.resource_plan)

    def run(self, job: Job, distributed: DistributedContext | None, report: Report) -> WorkerReport:
        """Run a job, and return its last report. Each report carries the log messages since the one before."""
        log = BufferingHandler(capacity=1000)

        def with_messages(**content: Any) -> WorkerReport:
            records, log.buffer = log.buffer, []
            return WorkerReport(messages=tuple((one.levelno, one.getMessage()) for one in records), **content)

        def on_progress(epochs: int, curves: Curves) -> None:
            report(with_messages(epochs=epochs, curves=curves))

        logging.getLogger("lethe_ray").addHandler(log)
        try:
            self.storage.enter()
            return with_messages(error=self._worker.run(job, on_progress, distributed))
        except (StorageError, SelfTestError) as error:
            return with_messages(fatal=error)
        finally:
            logging.getLogger("lethe_ray").removeHandler(log)
