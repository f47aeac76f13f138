"""Runs a queue on a private Ray or on a cluster. Ray is imported only once there is a job to run."""

import logging
import os
import sys

from lethe_ray.config.settings import Resources
from lethe_ray.errors import SweepError, one_line
from lethe_ray.executors.ray.address import check_address
from lethe_ray.executors.ray.capacity import Capacity
from lethe_ray.executors.ray.log_file import LOG, redirect_output
from lethe_ray.executors.resources import Node, ResourcePlan, check_fits_here
from lethe_ray.storage import display_path
from lethe_ray.storage.lease import Lease
from lethe_ray.tuning.queue import JobQueue

logger = logging.getLogger(__name__)


class RayExecutor:
    def __init__(self, resources: Resources, address: str | None, *, dry_run: bool) -> None:
        self._resources = resources
        address = address or os.environ.get("RAY_ADDRESS") or None
        self._address = None if address == "local" else address
        connected = sys.modules.get("ray") is not None and sys.modules["ray"].is_initialized()
        self._private = self._address is None and not connected
        if self._private:
            check_fits_here(resources)
        elif self._address and not connected and not dry_run:
            check_address(self._address)

    @property
    def on_this_cpu(self) -> bool:
        return self._private and not ResourcePlan.of(self._resources, [Node.here()]).gpus

    def run(self, queue: JobQueue, lease: Lease) -> None:
        with redirect_output(root := queue.context.folder.root):
            try:
                from lethe_ray.executors.ray.cluster import connected
            except ImportError as error:
                advice = "Install it, or add --set resources.runner=local to run without it."
                raise SweepError(f"Ray cannot be imported ({one_line(error)}). {advice}") from error
            from lethe_ray.executors.ray.storage_access import StorageAccess
            from lethe_ray.executors.ray.tune import run_experiment

            with connected(self._address) as cluster:
                resource_plan = cluster.resource_plan(self._resources)
                if not cluster.private:
                    StorageAccess.of(lease.claim).check_nodes()
                capacity = Capacity(resource_plan, cluster.nodes, elastic=not cluster.private)
                description = resource_plan.describe(capacity.max_workers)
                logger.info("Jobs run %s. Ray's log: %s", description, display_path(root.path(LOG)))
                run_experiment(queue, resource_plan, capacity, lease)
