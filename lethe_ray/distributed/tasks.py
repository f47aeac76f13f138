"""Runs independent functions side by side as Ray tasks."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import ray
import torch

from lethe_ray.distributed.cluster import Cluster
from lethe_ray.distributed.fitness import HasModels, check_worker
from lethe_ray.distributed.layout import Layout
from lethe_ray.errors import SweepError, WorkerUnfit, last_line
from lethe_ray.search.settings import Resources
from lethe_ray.training.context import Host
from lethe_ray.training.precision import tf32

Shared = TypeVar("Shared", bound=HasModels)
Made = TypeVar("Made")


def run_tasks(
    cluster: Cluster,
    resources: Resources,
    tasks: Sequence[Callable[[Shared, Host], Made]],
    shared: Shared,
    say: Callable[[str], None],
) -> Generator[tuple[int, Made]]:
    """Yields each task's place and result as it finishes. Ray repeats one whose worker is lost."""
    layout = cluster.layout(resources, say)
    remote: Any = ray.remote(num_cpus=layout.cpus, num_gpus=layout.gpus, max_calls=0)(_run)
    sent, said = ray.put(shared), set[str]()
    pending = {remote.remote(task, sent, layout): place for place, task in enumerate(tasks)}
    try:
        for done in cluster.as_completed(list(pending), layout, say):
            place, (made, notes) = pending.pop(done), ray.get(done)
            for note in notes - said:
                say(note)
            said |= notes
            yield place, made
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), WorkerUnfit):
            raise cause from None
        raise SweepError(f"a task failed ({last_line(str(error))}). Those that have finished are kept.") from error
    finally:
        for left in pending:
            ray.cancel(left, force=True)


def _run(task: Callable[[Any, Host], Any], shared: HasModels, layout: Layout) -> tuple[Any, set[str]]:
    """Returns the task's result, and its notes for the user."""
    torch.set_num_threads(layout.cpus)
    use_gpu, notes = layout.gpus > 0 and torch.cuda.is_available(), set[str]()
    if layout.tests_workers:
        check_worker(shared, layout.speed, None, use_gpu=use_gpu)
    with tf32(allowed=False):
        return task(shared, Host(torch.device("cuda" if use_gpu else "cpu"), speed=layout.speed, note=notes.add)), notes
