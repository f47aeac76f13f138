"""Runs a job in the process that an executor has given it to."""

import logging
import socket
import time
import traceback
from collections.abc import Callable

import torch

from lethe_ray.errors import DeviceLost, PeerLost, StorageError
from lethe_ray.executors.resources import ResourcePlan
from lethe_ray.storage.checkpoints import Checkpoints
from lethe_ray.storage.records import Curves
from lethe_ray.training.distributed import DistributedContext
from lethe_ray.training.precision import tf32
from lethe_ray.training.runtime import WorkerCache, WorkerRuntime
from lethe_ray.training.self_test import self_test
from lethe_ray.training.speed import SpeedSettings
from lethe_ray.tuning.jobs import Job, JobContext
from lethe_ray.tuning.queue import OUT_OF_MEMORY

logger = logging.getLogger(__name__)
_REPORT_EVERY_SECONDS = 3
_SAVE_SHARE = 0.02
"""The share of a worker's time that checkpoints may take."""
OnProgress = Callable[[int, Curves], None]


class Worker:
    """Runs jobs one at a time, and holds the caches that a process keeps between them."""

    def __init__(self, context: JobContext, resource_plan: ResourcePlan) -> None:
        self.context, self.resource_plan = context, resource_plan
        self._checkpoints = Checkpoints(context.folder.checkpoints)
        self._cache = WorkerCache()
        self._tested: set[str] = set()
        self._seconds_to_save = 0.0

    def run(self, job: Job, on_progress: OnProgress, distributed: DistributedContext | None = None) -> str | None:
        """Run a job from its latest checkpoint, and return its traceback if it failed.

        A fault that is not the job's own is raised: `StorageError`, `SelfTestError`, `DeviceLost` or `PeerLost`.
        """
        distributed = distributed or DistributedContext()
        start = distributed.broadcast_object(self._checkpoints.load(job.id) if distributed.is_main_process else None)
        precision = self.context.workload(job.scenario).precision or self.resource_plan.precision
        speed = SpeedSettings(precision, self.resource_plan.compile if distributed.size == 1 else False)
        on_epoch = self._on_epoch(job, on_progress, distributed)
        runtime = WorkerRuntime(self._device(), on_epoch, start, distributed, speed, self._cache)
        threads = torch.get_num_threads()
        torch.set_num_threads(self.resource_plan.cpus)
        try:
            # The self-test covers what pip does not install: a GPU's driver and libraries, or a compiler.
            if (self.resource_plan.gpus or self.resource_plan.compile) and job.scenario not in self._tested:
                self._self_test(job, runtime)
            return self._attempt(job, runtime)
        finally:
            torch.set_num_threads(threads)

    def _attempt(self, job: Job, runtime: WorkerRuntime) -> str | None:
        try:
            with tf32(allowed=False):
                job.run(self.context, runtime)
        except (StorageError, PeerLost):
            raise
        except (Exception, SystemExit) as error:
            # torch has no exception type for a failed allocation on the CPU.
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
                return traceback.format_exc() + OUT_OF_MEMORY
            return traceback.format_exc()
        finally:
            if runtime.device.type == "cuda":
                _release_gpu(runtime.device)
        return None

    def _device(self) -> torch.device:
        if self.resource_plan.gpus:
            if torch.cuda.is_available():
                return torch.device("cuda", torch.cuda.current_device())
            host = socket.gethostname()
            logger.warning("Ray counts a GPU on %s, but PyTorch finds none. Jobs there use the CPU.", host)
        return torch.device("cpu")

    def _self_test(self, job: Job, runtime: WorkerRuntime) -> None:
        try:
            self.context.folder.root.try_writing()
        except StorageError as error:
            raise StorageError(f"the worker on {socket.gethostname()} failed its self-test: {error}") from error
        for model, shape in self.context.workload(job.scenario).sample_models():
            self_test(model, shape, runtime.device, runtime.speed)
        self._tested.add(job.scenario)

    def _on_epoch(self, job: Job, on_progress: OnProgress, distributed: DistributedContext) -> Callable[..., None]:
        """Return the hook that reports and checkpoints. It skips short epochs, and saves large states less often."""
        reported = saved = time.monotonic()

        def on_epoch(epochs: int, curves: Curves, checkpoint: Callable[[], bytes]) -> None:
            nonlocal reported, saved
            if (now := time.monotonic()) < reported + _REPORT_EVERY_SECONDS:
                return
            if distributed.is_main_process and now >= saved + self._seconds_to_save / _SAVE_SHARE:
                self._checkpoints.save(job.id, checkpoint())
                saved = time.monotonic()
                self._seconds_to_save = saved - now
            reported = now
            on_progress(epochs, curves)

        return on_epoch


def _release_gpu(device: torch.device) -> None:
    """Free the GPU's cache. This raises `DeviceLost` after a fault of the GPU, but not after a method's error."""
    try:
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
    except RuntimeError as error:
        raise DeviceLost(str(error)) from error
