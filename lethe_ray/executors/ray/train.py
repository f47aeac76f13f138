"""Runs jobs in groups of Ray Train workers, each of which serves one job after another.

A Tune trial only submits its job to the dispatcher, an actor beside the driver, and relays the reports.
"""

import asyncio
import pickle
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import ray.train
from ray import cloudpickle, tune
from ray.train.collective import barrier, broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lethe_ray.errors import SweepError
from lethe_ray.executors.ray import compat
from lethe_ray.executors.ray.dispatcher import Dispatcher, JobFailed, Order
from lethe_ray.executors.ray.runner import Runner
from lethe_ray.executors.ray.worker_report import WorkerReport

_CALLS_AT_ONCE = 100_000
"""Each trial and each group keeps one call to the dispatcher waiting."""
_CLOSING_SECONDS = 10


@contextmanager
def dispatching(runner: Runner, scratch: str) -> Iterator[Any]:
    """Yield the dispatcher's handle. At the end its groups are stopped, since the user's Ray may stay up."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": _CALLS_AT_ONCE, "scheduling_strategy": here}
    actor: Any = ray.remote(**options)(Dispatcher)
    run_group = partial(_run_group, cloudpickle.dumps(runner), runner.resource_plan.bundle, scratch)
    dispatcher = actor.remote(run_group, _release)
    try:
        yield dispatcher
    finally:
        with suppress(ray.exceptions.RayError):
            ray.get(dispatcher.close.remote(), timeout=_CLOSING_SECONDS)
        ray.kill(dispatcher)


def relay(dispatcher: Any, order: Order) -> None:
    """Run a job from a Tune trial, and raise if a worker dies. Checkpoints and retries are ours, not Train's."""
    try:
        ray.get(dispatcher.submit.remote(order))
        last = False
        while not last:
            content, last = ray.get(dispatcher.next_report.remote(order.number))
            tune.report({"report": content})
    except ray.exceptions.ActorDiedError:
        problem = "the process that hands jobs to Ray Train has died. Run it again to go on from here."
        tune.report({"report": WorkerReport(fatal=SweepError(problem))})


async def _run_group(runner: bytes, bundle: dict[str, float], scratch: str, number: int, size: int) -> None:
    """Run a group. It is no `TorchTrainer`, whose process group would listen on every network interface."""
    config = {"runner": runner, "dispatcher": ray.get_runtime_context().current_actor, "number": number}
    scaling = ray.train.ScalingConfig(num_workers=size, use_gpu="GPU" in bundle, resources_per_worker=bundle)
    run = ray.train.RunConfig(name=f"group-{number}", storage_path=scratch)

    def fit() -> None:
        trainer = DataParallelTrainer(_serve, train_loop_config=config, scaling_config=scaling, run_config=run)
        try:
            compat.fit_lean(trainer)
        except Exception as error:
            failures = getattr(error, "worker_failures", {}).values()
            raise next((failure for failure in failures if isinstance(failure, JobFailed)), error) from None

    with ThreadPoolExecutor(1) as thread:
        await asyncio.wrap_future(thread.submit(fit))


def _release(placement: str) -> None:
    ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(placement)))


def _serve(config: dict[str, Any]) -> Any:
    """Run jobs in one worker of a group. The first worker speaks for all."""
    runner: Runner = pickle.loads(config["runner"])
    dispatcher, number, context = config["dispatcher"], config["number"], ray.train.get_context()
    placement: Any = ray.util.get_current_placement_group()
    distributed = runner.join_group(context.get_world_rank(), context.get_world_size())

    def next_job() -> bytes | None:
        job = ray.get(dispatcher.take.remote(number, placement.id.hex())) if distributed.is_main_process else None
        return job if distributed.size == 1 else broadcast_from_rank_zero(job)

    def report(content: WorkerReport, *, last: bool = False) -> None:
        if distributed.is_main_process:
            ray.get(dispatcher.report.remote(number, content, last))

    for job in iter(next_job, None):
        content = runner.run(pickle.loads(job), distributed, report)
        if distributed.size > 1:
            if content.error or content.fatal:
                raise JobFailed(content)
            barrier()
        report(content, last=True)
