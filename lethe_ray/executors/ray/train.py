"""Runs one job in a group of Ray Train workers.

The Tune trial and Train's controller only pass the job on, as bytes. So neither spends seconds on importing PyTorch.
"""

import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray.train
from ray import tune
from ray.train.v2.api.callback import UserCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from lethe_ray.executors.ray import compat
from lethe_ray.executors.ray.worker_report import OUR_CONNECTION, WorkerReport


class _WorkerFailed(Exception):
    """Carries a failed worker's report. If the worker returned it, the others would keep waiting for that worker."""


@dataclass(frozen=True)
class TrainJob:
    """A callable that a Tune trial runs to start Ray Train's workers and relay their reports."""

    work: bytes
    """A pickled function that takes a worker's rank and a function to report with, and returns the last report."""
    workers: int
    bundle: dict[str, float]

    def __call__(self) -> None:
        """Run the job, and raise if a worker dies. Checkpoints and retries are ours, not Train's.

        So is the process group, because `TorchTrainer`'s would listen on every network interface, even for one worker.
        """
        scaling = ray.train.ScalingConfig(
            num_workers=self.workers, use_gpu="GPU" in self.bundle, resources_per_worker=self.bundle
        )
        content = WorkerReport()
        with tempfile.TemporaryDirectory(prefix="lethe-train-") as scratch, _relayed() as callback:
            run = ray.train.RunConfig(name=Path(scratch).name, storage_path=scratch, callbacks=[callback])
            trainer = DataParallelTrainer(
                _in_worker, train_loop_config={"work": self.work}, scaling_config=scaling, run_config=run
            )
            try:
                # The driver removes the group of a job that it loses, and the others end with our own connection.
                compat.fit_without_cleaner(trainer) if OUR_CONNECTION in os.environ else trainer.fit()
            except Exception as error:
                failures = getattr(error, "worker_failures", {}).values()
                reported = [failure for failure in failures if isinstance(failure, _WorkerFailed)]
                if not reported:
                    raise
                content = reported[0].args[0]
        tune.report({"report": content})


def _in_worker(config: dict[str, Any]) -> Any:
    group: Any = ray.util.get_current_placement_group()
    _report(WorkerReport(group=group.id.hex()))
    content = pickle.loads(config["work"])(ray.train.get_context().get_world_rank(), _report)
    if content.error or content.fatal:
        raise _WorkerFailed(content)
    _report(content)


def _report(content: WorkerReport) -> None:
    ray.train.report({"report": content})


class _Forward(UserCallback):
    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self._queue.put(metrics[0])


@contextmanager
def _relayed() -> Iterator[Any]:
    """Yield a callback that relays the workers' reports to Tune. The block ends only when Tune has them all.

    With Ray's `TuneReportCallback`, a trial hangs forever if it reports while one of Train's is still on its way.
    """
    queue = Queue(actor_options={"num_cpus": 0})

    def relay() -> None:
        for report in iter(queue.get, None):
            tune.report(report)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield _Forward(queue)
    finally:
        queue.put(None)
        thread.join()
