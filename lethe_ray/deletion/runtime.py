"""The device, precision and threads of the work that a request does in its own process."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lethe_ray.config.settings import Resources
from lethe_ray.executors.resources import check_fits_here
from lethe_ray.scenarios.deletion.scenario import Deletion
from lethe_ray.training.precision import cpu_has_bf16
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.speed import SpeedSettings


def runtime_for(resources: Resources | None, scenario: Deletion) -> WorkerRuntime:
    """Return this process's device and precision: those that `resources` asks for, or else the fastest."""
    runtime = WorkerRuntime.on_best_device()
    if resources:
        check_fits_here(resources)
    precision, device = resources.precision if resources else "auto", runtime.device
    device = torch.device("cpu") if resources and resources.gpus_per_trial == 0 else device
    if precision == "auto" and device.type == "cpu" and cpu_has_bf16() and scenario.gains_from_bf16():
        precision = "bf16"
    return WorkerRuntime(device, speed=SpeedSettings(precision, resources.compile if resources else None))


@contextmanager
def threads_of(resources: Resources) -> Iterator[None]:
    """Use the cores that `resources` asks for. Unless it does, torch keeps its own number."""
    threads = torch.get_num_threads()
    torch.set_num_threads(resources.cpus_per_trial if "cpus_per_trial" in resources.model_fields_set else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
