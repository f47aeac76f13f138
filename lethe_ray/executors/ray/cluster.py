"""Starts a private Ray on this machine, or joins a cluster."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import ray

from lethe_ray.config.settings import Resources
from lethe_ray.data.cache import on_one_machine
from lethe_ray.errors import one_line
from lethe_ray.executors.ray import compat
from lethe_ray.executors.ray.address import unreachable
from lethe_ray.executors.ray.autoscaler import autoscaler_reasons
from lethe_ray.executors.ray.capacity import WaitReporter
from lethe_ray.executors.resources import Node, ResourcePlan

_POLL_SECONDS = 2
_FOR_WORKERS = {
    "RAY_TRAIN_V2_ENABLED": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # it is a process for each group, and we retry a lost job ourselves
    # The C library keeps up to 1 GiB of freed memory. Otherwise each step's tensors would come as fresh pages.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}
_FOR_PRIVATE_RAY = {
    "RAY_worker_niceness": "0",
    "RAY_prestart_worker_first_driver": "0",  # Tune's actors have an environment of their own, and cannot use these
    "RAY_enable_worker_prestart": "0",
}
_FOR_DRIVER = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # The records are our state. Tune's snapshots grow with every trial and are never read.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # `Capacity` sets the limit
}


@dataclass(frozen=True)
class Cluster:
    private: bool
    """Whether it runs on this machine alone, and shuts down with the sweep."""

    def nodes(self) -> list[Node]:
        resources = [machine["Resources"] for machine in ray.nodes() if machine["Alive"]]
        # Ray counts every core of the machine, also those that taskset or Slurm keeps from us.
        allowed = Node.here().cpus if self.private else math.inf
        return [Node(min(found.get("CPU", 0), allowed), found.get("GPU", 0)) for found in resources]

    def resource_plan(self, resources: Resources) -> ResourcePlan:
        """Resolve `resources`. A cluster with only its head does not show whether it has GPUs, so await a worker."""
        if resources.gpus_per_trial is None and not any(one.cpus for one in self.nodes()):
            self._wait_for_first_worker()
        resource_plan = ResourcePlan.of(resources, self.nodes())
        if self.private:
            resource_plan.check_fits(*self.nodes())
        return resource_plan

    def _wait_for_first_worker(self) -> None:
        """Submit a dummy task, since an autoscaler reacts only to pending work, and wait for a node with cores."""
        task = ray.remote(num_cpus=1, max_retries=-1)(lambda: None).remote()
        reporter = WaitReporter(autoscaler_reasons)
        try:
            while not any(one.cpus for one in self.nodes()):
                reporter.waiting("a first worker with 1 core", self.nodes())
                time.sleep(_POLL_SECONDS)
        finally:
            ray.cancel(task)


@contextmanager
def connected(address: str | None) -> Iterator[Cluster]:
    """Connect to Ray for the block. If the caller has started Ray already, use it and leave it running."""
    with ExitStack() as stack:
        stack.enter_context(compat.environment(_FOR_DRIVER | _FOR_WORKERS))
        private = address is None and not ray.is_initialized()
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address is None:
                stack.enter_context(compat.environment(_FOR_PRIVATE_RAY | {compat.OUR_CONNECTION: "1"}))
                stack.enter_context(compat.without_autoscaler())
                stack.enter_context(compat.on_loopback())
                stack.enter_context(on_one_machine())
                ray.init(address="local", include_dashboard=False, num_gpus=int(Node.here().gpus))
            else:
                _join(address)
        yield Cluster(private)


def _join(address: str) -> None:
    """Join a cluster, and send it this package, so that a node with another release cannot mix its results in."""
    environment = {
        "env_vars": _FOR_WORKERS | {compat.OUR_CONNECTION: "1"},
        "py_modules": [str(Path(__file__).parents[2])],
    }
    try:
        with compat.one_connection_attempt():
            ray.init(address=address, runtime_env=environment)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise unreachable(address, one_line(error)) from error
