"""The two ways in which a Tune trial runs a job: in its own reused actor, or in Ray Train workers."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from logging.handlers import BufferingHandler
from typing import Any

import ray
import torch
from ray import cloudpickle, tune

from lethe_ray.errors import SelfTestError, StorageError
from lethe_ray.executors.ray.storage_access import StorageAccess
from lethe_ray.executors.ray.worker_report import WorkerReport
from lethe_ray.executors.resources import ResourcePlan
from lethe_ray.executors.worker import Worker
from lethe_ray.storage.records import Curves
from lethe_ray.training.distributed import DistributedContext
from lethe_ray.tuning.jobs import Job, JobContext

Report = Callable[[WorkerReport], None]


@dataclass
class Runner:
    """Each actor unpickles one copy and keeps it, and with it its `Worker`."""

    context: "ray.ObjectRef[JobContext]"
    resource_plan: ResourcePlan
    storage: StorageAccess

    def in_actor(self, job: Job) -> None:
        def report(content: WorkerReport) -> None:
            tune.report({"report": content})

        report(self._run(job, DistributedContext(), report))

    def for_train(self, job: Job) -> Callable[[], None]:
        from lethe_ray.executors.ray.train import TrainJob

        work = cloudpickle.dumps(partial(self._in_train_worker, job))
        return TrainJob(work, job.workers(self.resource_plan.workers), self.resource_plan.bundle)

    @cached_property
    def _worker(self) -> Worker:
        """The workers of a machine share one copy of the pixels: the driver's, or that in Ray's object store."""
        return Worker(ray.get(self.context), self.resource_plan)

    def _in_train_worker(self, job: Job, rank: int, report: Report) -> WorkerReport:
        from lethe_ray.executors.ray.process_group import join

        distributed = DistributedContext(rank, job.workers(self.resource_plan.workers))
        if distributed.size > 1:
            join(distributed, whole_gpus=self.resource_plan.gpus == 1 and torch.cuda.is_available())
        return self._run(job, distributed, report)

    def _run(self, job: Job, distributed: DistributedContext, report: Report) -> WorkerReport:
        """Return the job's last report. Each report carries what has been logged since the one before."""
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
