"""Runs one job in a group of Ray Train workers.

The Tune trial and Train's controller only pass the job on, as bytes. So neither spends seconds on importing PyTorch.
"""

import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray.train
from ray import tune
from ray.train.v2._internal.execution.callback import ControllerCallback
from ray.train.v2.api import data_parallel_trainer
from ray.train.v2.api.callback import UserCallback
from ray.util.queue import Queue

from lethe_ray.distributed.news import OUR_CONNECTION, News


class _Ended(Exception):
    """Carries a worker's bad news. Were it returned, the others would go on waiting for that worker."""


@dataclass(frozen=True)
class TrainJob:
    work: bytes
    """A pickled function from a worker's rank and a way to tell news, to its last news."""
    workers: int
    bundle: dict[str, float]

    def __call__(self) -> None:
        """Raises if a worker dies. Checkpoints and retries are ours, not Train's.

        So is the process group. That of `TorchTrainer` would listen on every network interface, even for one worker.
        """
        scaling = ray.train.ScalingConfig(
            num_workers=self.workers, use_gpu="GPU" in self.bundle, resources_per_worker=self.bundle
        )
        news = News()
        with (
            tempfile.TemporaryDirectory(prefix="lethe-train-") as scratch,
            _without_idle_cleaner(),
            _relayed() as callback,
        ):
            run = ray.train.RunConfig(name=Path(scratch).name, storage_path=scratch, callbacks=[callback])
            trainer = data_parallel_trainer.DataParallelTrainer(
                _in_worker, train_loop_config={"work": self.work}, scaling_config=scaling, run_config=run
            )
            try:
                trainer.fit()
            except Exception as error:
                ended = [one for one in getattr(error, "worker_failures", {}).values() if isinstance(one, _Ended)]
                if not ended:
                    raise
                news = ended[0].args[0]
        tune.report({"news": news})


def _in_worker(config: dict[str, Any]) -> Any:
    group: Any = ray.util.get_current_placement_group()
    _tell(News(group=group.id.hex()))
    news = pickle.loads(config["work"])(ray.train.get_context().get_world_rank(), _tell)
    if news.error or news.fault or news.unfit:
        raise _Ended(news)


def _tell(news: News) -> None:
    ray.train.report({"news": news})


class _Forward(UserCallback):
    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self._queue.put(metrics[0])


@contextmanager
def _relayed() -> Iterator[Any]:
    """Passes the workers' reports on to Tune, and ends only when Tune has them all.

    With Ray's `TuneReportCallback`, a trial hangs for good if it reports while one of Train's is still on its way.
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


@contextmanager
def _without_idle_cleaner() -> Iterator[None]:
    """Train's placement-group cleaner needs the dashboard, and without one adds 12 s to each job.

    The driver removes the group of a job that it loses, and the others end with a connection that we have made.
    """
    with ExitStack() as stack:
        if OUR_CONNECTION in os.environ:
            stack.enter_context(
                patch.object(data_parallel_trainer, "PlacementGroupCleanerCallback", ControllerCallback)
            )
        yield
