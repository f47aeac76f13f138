"""Runs one job at a time in this process, for notebooks, debuggers and machines without Ray."""

import logging
import traceback
from functools import partial

from lethe_ray.config.settings import Resources
from lethe_ray.errors import DeviceLost
from lethe_ray.executors.resources import Node, ResourcePlan, check_fits_here
from lethe_ray.storage.lease import Lease
from lethe_ray.tuning.queue import JobQueue

logger = logging.getLogger(__name__)


class LocalExecutor:
    def __init__(self, resources: Resources) -> None:
        check_fits_here(resources)
        self._resources = resources

    @property
    def on_this_cpu(self) -> bool:
        return not ResourcePlan.of(self._resources, [Node.here()]).gpus

    def run(self, queue: JobQueue, lease: Lease) -> None:
        from lethe_ray.executors.worker import Worker  # imports torch

        worker = Worker(queue.context, ResourcePlan.of(self._resources, [Node.here()]))
        logger.info("Jobs run %s.", worker.resource_plan.describe(1))
        while job := queue.take():
            queue.running(job)
            try:
                error = worker.run(job, partial(queue.running, job))
            except DeviceLost:
                queue.lost(job, traceback.format_exc())
            else:
                lease.check()
                queue.finish(job, error)
