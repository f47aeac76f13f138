"""Every patch and use of Ray's internals, each with its reason. test_compat.py fails when Ray changes under one."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self

import ray.tune
from ray._private import node, ray_constants, worker
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.autoscaler.v2.utils import is_autoscaler_v2

_TIMEOUT_SECONDS = 5
MEMORY_KILL = "running low on memory"
OUR_CONNECTION = "LETHE_RAY_CONNECTED"
"""An environment variable that tells a job that the connection to Ray ends with the sweep."""


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and afterwards put back the whole environment, to which Ray adds its own."""
    before = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)  # raises if Ray has renamed it
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def on_loopback() -> Iterator[None]:
    """Start Ray's processes so that they neither listen nor call beyond this machine."""
    with (
        # Despite its name, this is the switch on every system between loopback and a public address. Ray reads it on
        # import, and a program may have imported Ray already, so this process needs the constant too.
        environment({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}),
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, this server asks the clouds' metadata addresses where it is
        # running. Ray has no setting for it.
        _replaced(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield


def without_autoscaler() -> AbstractContextManager[None]:
    """Start Ray without the autoscaler's process, which one machine does not need. `ray.init` has no setting for it."""
    return _replaced(node.Node, "start_monitor", lambda _: None)


def one_connection_attempt() -> AbstractContextManager[None]:
    """Stop Ray from retrying a dead head for 15 minutes. Its setting is read on import, and local starts need it."""
    return _replaced(ray_constants, "NUM_REDIS_GET_RETRIES", 1)


def fit_lean(trainer: Any) -> None:
    """Fit without Train's helpers for Ray Data and for cleaning up, each of which is a process that takes seconds.

    The cleaner stays if the connection is the user's. With our own, the placement groups end with it.
    """
    unused = {"DatasetsCallback"} | ({"PlacementGroupCleanerCallback"} if OUR_CONNECTION in os.environ else set())
    callbacks = [one for one in trainer._create_default_callbacks() if type(one).__name__ not in unused]
    trainer._create_default_callbacks = lambda: callbacks
    trainer.fit()


def keep_idle_actors(tune_controller: Any, resources: Any, count: int) -> None:
    """Let Tune keep this many actors that have no trial. It would keep one, and the others would import torch anew."""
    tune_controller._actor_cache.increase_max(resources, count)


class DriverOnly:
    """A base for driver state that Tune must not pickle or deep-copy with its searcher, scheduler and callbacks."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: object) -> Self:
        return self


def live_trials(tune_controller: Any) -> list[Any]:
    """Return the live trials from Tune's private controller. A trial scheduler has no public way to get them."""
    return list(tune_controller.get_live_trials())


def fit_unwrapped(tuner: Any) -> None:
    """Fit, and raise a callback's own error, such as a full disk, in place of the `TuneError` that wraps it."""
    try:
        tuner.fit()
    except ray.tune.TuneError as error:
        raise error.__context__ or error from None


def was_killed_for_memory(trial_error: str) -> bool:
    """Recognise Ray's `OutOfMemoryError` by its text, which is all that Tune keeps of it."""
    return MEMORY_KILL in trial_error


def autoscaler_state() -> tuple[str, Any, Path]:
    """Return the traceback of the autoscaler's crash, its status and its event log, as `ray status` reads them.

    The status is a dict for autoscaler v1, and a `ClusterStatus` for v2. Ray has no public interface for any of this.
    """
    head: Any = worker.global_worker.node
    if head is None:
        raise ConnectionError("Ray is not connected")
    gcs, event_log = head.get_gcs_client(), Path(head.get_logs_dir_path(), "events", "event_AUTOSCALER.log")
    keys = ray_constants.DEBUG_AUTOSCALING_STATUS, ray_constants.DEBUG_AUTOSCALING_ERROR
    status, crash = (gcs.internal_kv_get(key.encode(), timeout=_TIMEOUT_SECONDS) or b"" for key in keys)
    if not (status or crash) and is_autoscaler_v2(fetch_from_server=True, gcs_client=gcs):
        return "", get_cluster_status(head.gcs_address, timeout=_TIMEOUT_SECONDS), event_log
    return crash.decode(), json.loads(status or "{}"), event_log
