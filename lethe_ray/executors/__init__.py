"""Runs the jobs of a queue, in this process or on Ray. Every executor gives the same records."""

from typing import Protocol

from lethe_ray.config.settings import Resources
from lethe_ray.errors import BadValue
from lethe_ray.executors.local import LocalExecutor
from lethe_ray.executors.ray.executor import RayExecutor
from lethe_ray.storage.lease import Lease
from lethe_ray.tuning.queue import JobQueue


class Executor(Protocol):
    @property
    def on_this_cpu(self) -> bool:
        """Whether the jobs will train on this machine's CPU."""

    def run(self, queue: JobQueue, lease: Lease) -> None:
        """Run jobs until the queue is done. Raise `SweepError` on a lost lease, and `KeyboardInterrupt` on Ctrl-C."""


def executor_for(resources: Resources, address: str | None, *, dry_run: bool = False) -> Executor:
    """Return the executor that `resources` asks for, after the checks that need neither Ray nor any data."""
    if resources.runner != "local":
        return RayExecutor(resources, address, dry_run=dry_run)
    if address not in (None, "local"):
        raise BadValue(("resources", "runner"), f"runs in this process, and cannot join {address}. Remove one of them.")
    return LocalExecutor(resources)
