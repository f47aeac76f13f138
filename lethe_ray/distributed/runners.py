"""The two ways in which a Tune trial runs a job: in its own reused actor, or in a Ray Train worker."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ray
import ray.train
from ray import tune

from lethe_ray.distributed.layout import Layout
from lethe_ray.records import Curves
from lethe_ray.search.jobs import Job, Workshop, execute
from lethe_ray.training.context import Host

RETRIES = 2
_REPORT_EVERY_SECONDS = 3
_CHECKPOINT = "state.pt"

_fetched: dict[str, Workshop] = {}


@dataclass(frozen=True)
class News:
    """A job's report to the driver. It travels as one object because Tune would flatten the curves' names."""

    epochs: int = 0
    curves: Curves | None = None
    error: str | None = None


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
        import pyarrow.fs
        from ray.train.torch import TorchTrainer
        from ray.tune.integration.ray_train import TuneReportCallback

        checkpoints = self._workshop().folder.checkpoints
        filesystem = None
        if not checkpoints.is_local:
            filesystem = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(checkpoints.filesystem))
        resources = {"CPU": self.layout.cpus} | ({"GPU": self.layout.gpus} if self.layout.gpus else {})
        # A trainer resumes whatever it finds under its name, and a job's id stands for exactly one computation.
        run = ray.train.RunConfig(
            name=job.id,
            storage_path=checkpoints.location.removeprefix("s3://"),
            storage_filesystem=filesystem,
            callbacks=[TuneReportCallback()],
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            failure_config=ray.train.FailureConfig(max_failures=RETRIES),
        )
        scaling = ray.train.ScalingConfig(num_workers=1, use_gpu=self.layout.gpus > 0, resources_per_worker=resources)
        result = TorchTrainer(lambda: self._in_train_worker(job), scaling_config=scaling, run_config=run).fit()
        (checkpoints / job.id).clear()
        tune.report({"news": News(error=result.return_value)})

    def _in_train_worker(self, job: Job) -> str | None:
        def on_epoch(epochs: int, curves: Curves, checkpoint: Callable[[], bytes]) -> None:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, _CHECKPOINT).write_bytes(checkpoint())
                ray.train.report({"news": News(epochs, curves)}, ray.train.Checkpoint.from_directory(folder))

        state = None
        if (latest := ray.train.get_checkpoint()) is not None:
            with latest.as_directory() as folder:
                state = Path(folder, _CHECKPOINT).read_bytes()
        return self._execute(job, Host(on_epoch=on_epoch, checkpoint=state))

    def _execute(self, job: Job, host: Host) -> str | None:
        return execute(job, self._workshop(), host, threads=self.layout.cpus, use_gpu=self.layout.gpus > 0)

    def _workshop(self) -> Workshop:
        """Its pixels stay in Ray's object store, where the workers of a machine share one copy."""
        if self.shared.hex() not in _fetched:
            _fetched.clear()
            _fetched[self.shared.hex()] = ray.get(self.shared)
        return _fetched[self.shared.hex()]
