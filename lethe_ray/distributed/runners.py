"""The two ways in which a Tune trial runs a job: in its own reused actor, or in a Ray Train worker."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import ray
from ray import tune

from lethe_ray.distributed.layout import Layout
from lethe_ray.distributed.news import News
from lethe_ray.records import Curves
from lethe_ray.search.jobs import Job, Workshop, execute
from lethe_ray.training.context import Host

_REPORT_EVERY_SECONDS = 3

_fetched: dict[str, Workshop] = {}


@dataclass(frozen=True)
class Runner:
    shared: "ray.ObjectRef[Workshop]"
    layout: Layout

    def in_actor(self, job: Job) -> None:
        reported = time.monotonic()

        def on_epoch(epochs: int, curves: Curves, checkpoint: Callable[[], bytes]) -> None:
            nonlocal reported
            if time.monotonic() - reported >= _REPORT_EVERY_SECONDS:  # each report waits for the driver
                tune.report({"news": News(epochs, curves)})
                reported = time.monotonic()

        error = self._execute(job, Host(on_epoch=on_epoch))
        tune.report({"news": News(error=error)})

    def in_train(self, job: Job) -> None:
        from lethe_ray.distributed.trainer import train

        checkpoints = self._workshop().folder.checkpoints
        error = train(lambda host: self._execute(job, host), checkpoints, job.id, self.layout)
        tune.report({"news": News(error=error)})

    def _execute(self, job: Job, host: Host) -> str | None:
        return execute(job, self._workshop(), host, threads=self.layout.cpus, use_gpu=self.layout.gpus > 0)

    def _workshop(self) -> Workshop:
        """Its pixels stay in Ray's object store, where the workers of a machine share one copy."""
        if self.shared.hex() not in _fetched:
            _fetched.clear()
            _fetched[self.shared.hex()] = ray.get(self.shared)
        return _fetched[self.shared.hex()]
