"""Runs one job in a Ray Train worker, with a checkpoint after each epoch."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.fs
import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.tune.integration.ray_train import TuneReportCallback

from lethe_ray.distributed.cluster import without_idle_cleaner
from lethe_ray.distributed.layout import RETRIES, Layout
from lethe_ray.distributed.news import News
from lethe_ray.records import Curves
from lethe_ray.storage import Folder
from lethe_ray.training.context import Host

_CHECKPOINT = "state.pt"


class _OneWorker(TorchConfig):
    """One worker needs no process group, whose rendezvous would listen on every network interface."""

    @property
    def backend_cls(self) -> Any:
        return Backend


def train(work: Callable[[Host], str | None], checkpoints: Folder, name: str, layout: Layout) -> str | None:
    """Returns what `work` does. A trainer resumes whatever it finds under `name`, which must stand for this work."""
    filesystem = None
    if not checkpoints.is_local:
        filesystem = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(checkpoints.filesystem))
    callback: Any = TuneReportCallback()
    run = ray.train.RunConfig(
        name=name,
        storage_path=checkpoints.location.removeprefix("s3://"),
        storage_filesystem=filesystem,
        callbacks=[callback],
        checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
        failure_config=ray.train.FailureConfig(max_failures=RETRIES),
    )
    resources = {"CPU": layout.cpus} | ({"GPU": layout.gpus} if layout.gpus else {})
    scaling = ray.train.ScalingConfig(num_workers=1, use_gpu=layout.gpus > 0, resources_per_worker=resources)

    def in_worker() -> Any:
        return work(Host(on_epoch=_report, checkpoint=_latest_checkpoint()))

    trainer = TorchTrainer(in_worker, torch_config=_OneWorker(), scaling_config=scaling, run_config=run)
    with without_idle_cleaner():
        result: Any = trainer.fit()  # Ray's annotations are those of Train V1, whose result has no return value
    checkpoints.remove_folder(name)
    error: str | None = result.return_value
    return error


def _report(epochs: int, curves: Curves, checkpoint: Callable[[], bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _CHECKPOINT).write_bytes(checkpoint())
        ray.train.report({"news": News(epochs, curves)}, ray.train.Checkpoint.from_directory(folder))


def _latest_checkpoint() -> bytes | None:
    latest = ray.train.get_checkpoint()
    if latest is None:
        return None
    with latest.as_directory() as folder:
        return Path(folder, _CHECKPOINT).read_bytes()
