"""The two ways in which a Tune trial runs a job: in its own reused actor, or in Ray Train workers."""

import logging
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial
from logging.handlers import BufferingHandler
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist
from ray import cloudpickle, tune

from lethe_ray.errors import SelfTestError, StorageError
from lethe_ray.executors.ray.storage_access import StorageAccess
from lethe_ray.executors.ray.worker_report import WorkerReport
from lethe_ray.executors.resources import ResourcePlan
from lethe_ray.executors.worker import Worker
from lethe_ray.storage.records import Curves
from lethe_ray.storage.s3 import outage_seconds
from lethe_ray.training.distributed import DistributedContext
from lethe_ray.tuning.jobs import Job, JobContext

_PEER_SECONDS = 1800
Report = Callable[[WorkerReport], None]


@dataclass
class Runner:
    """Runs jobs on the worker's side. Each actor unpickles one copy and keeps it, so its `Worker` is reused."""

    context: "ray.ObjectRef[JobContext]"
    resource_plan: ResourcePlan
    storage: StorageAccess

    def in_actor(self, job: Job) -> None:
        def report(content: WorkerReport) -> None:
            tune.report({"report": content})

        report(self._run(job, DistributedContext(), report))

    def for_train(self, job: Job) -> Callable[[], None]:
        from lethe_ray.executors.ray.train import TrainJob

        work = cloudpickle.dumps(partial(self._in_train_worker, job))
        return TrainJob(work, job.workers(self.resource_plan.workers), self.resource_plan.bundle)

    @cached_property
    def _worker(self) -> Worker:
        """The process's worker. Those on one machine share the pixels, with the driver or in Ray's object store."""
        return Worker(ray.get(self.context), self.resource_plan)

    def _in_train_worker(self, job: Job, rank: int, report: Report) -> WorkerReport:
        distributed = DistributedContext(rank, job.workers(self.resource_plan.workers))
        if distributed.size > 1:
            _join_process_group(distributed, whole_gpus=self.resource_plan.gpus == 1 and torch.cuda.is_available())
        return self._run(job, distributed, report)

    def _run(self, job: Job, distributed: DistributedContext, report: Report) -> WorkerReport:
        """Run a job, and return its last report. Each report carries the log messages since the one before."""
        log = BufferingHandler(capacity=1000)

        def with_messages(**content: Any) -> WorkerReport:
            records, log.buffer = log.buffer, []
            return WorkerReport(messages=tuple((one.levelno, one.getMessage()) for one in records), **content)

        def on_progress(epochs: int, curves: Curves) -> None:
            report(with_messages(epochs=epochs, curves=curves))

        logging.getLogger("lethe_ray").addHandler(log)
        try:
            self.storage.enter()
            return with_messages(error=self._worker.run(job, on_progress, distributed))
        except (StorageError, SelfTestError) as error:
            return with_messages(fatal=error)
        finally:
            logging.getLogger("lethe_ray").removeHandler(log)


def _join_process_group(distributed: DistributedContext, *, whole_gpus: bool) -> None:
    """Join the group on Ray's network interface. NCCL refuses two workers on one GPU, so fractional GPUs use gloo."""
    from ray.train.collective import broadcast_from_rank_zero  # an actor never needs Ray Train

    host = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, name)
    tcp_store = vars(dist)["TCPStore"]  # public, but torch's annotations omit it
    timeout = timedelta(seconds=_PEER_SECONDS + outage_seconds())
    if distributed.is_main_process:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        host, port = broadcast_from_rank_zero((host, listener.getsockname()[1]))
        store = tcp_store(host, port, distributed.size, True, timeout, master_listen_fd=listener.detach())
    else:
        rendezvous: Any = broadcast_from_rank_zero(None)
        store = tcp_store(rendezvous[0], rendezvous[1], distributed.size, False, timeout)
    backend = "nccl" if whole_gpus else "gloo"
    dist.init_process_group(backend, store=store, rank=distributed.rank, world_size=distributed.size, timeout=timeout)
