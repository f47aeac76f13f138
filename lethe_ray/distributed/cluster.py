"""Starts a private Ray on this machine, or joins a cluster."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import ray
from ray._private import node, ray_constants

from lethe_ray.distributed.layout import Node
from lethe_ray.errors import SweepError, one_line

_FOR_WORKERS = {
    # Train collects reports at each of these checks, which by default holds up every epoch for as much as 2 s.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    "RAY_TRAIN_V2_ENABLED": "1",
}
_FOR_DRIVER = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # The records are our state. Tune's snapshots grow with every trial and are never read.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
}
_PRIVATE = "LETHE_RAY_PRIVATE"
_FOR_PRIVATE_RAY = {
    _PRIVATE: "1",
    "RAY_worker_niceness": "0",
    # Despite its name, this is the switch on every system between loopback and a public address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def connected(address: str | None) -> Iterator[list[Node]]:
    """Yields the cluster's machines. A Ray that the caller has started is used, and left running."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _FOR_DRIVER | _FOR_WORKERS))
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address is None:
                stack.enter_context(patch.dict(os.environ, _FOR_PRIVATE_RAY))
                stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
                # Even with the dashboard and usage statistics off, this server's one module would ask the clouds'
                # metadata addresses where it is running. Ray has no public switch for it.
                with patch.object(node.Node, "start_api_server", lambda *_, **__: None):
                    ray.init(address="local", include_dashboard=False, num_gpus=int(Node.here().gpus))
            else:
                try:
                    ray.init(address=address, runtime_env={"env_vars": _FOR_WORKERS})
                except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                    raise SweepError(f"cannot join the Ray cluster at {address} ({one_line(error)}).") from error
        resources = [machine["Resources"] for machine in ray.nodes() if machine["Alive"]]
        # Ray counts every core of the machine, also those that taskset or Slurm keeps from us.
        allowed = Node.here().cpus if _PRIVATE in os.environ else math.inf
        yield [Node(min(found.get("CPU", 0), allowed), found.get("GPU", 0)) for found in resources]


@contextmanager
def without_idle_cleaner() -> Iterator[None]:
    """Train's placement-group cleaner needs the API server. On a private Ray it could only add 12 s to each job."""
    from ray.train.v2._internal.execution.callback import ControllerCallback
    from ray.train.v2.api import data_parallel_trainer

    with ExitStack() as stack:
        if _PRIVATE in os.environ:
            stack.enter_context(
                patch.object(data_parallel_trainer, "PlacementGroupCleanerCallback", ControllerCallback)
            )
        yield
