"""The self-test that a worker takes before its first job of each scenario."""

import socket
import uuid
from typing import Protocol

import torch
from torch import nn

from lethe_ray.errors import StorageError
from lethe_ray.storage import Folder
from lethe_ray.training.self_test import self_test
from lethe_ray.training.speed import Speed

_passed: set[tuple[str, Speed]] = set()


class HasModels(Protocol):
    """A scenario, or the inputs of an audit."""

    @property
    def key(self) -> str: ...

    def sample_models(self) -> list[tuple[nn.Module, tuple[int, ...]]]: ...


def check_worker(work: HasModels, speed: Speed, storage: Folder | None, *, use_gpu: bool) -> None:
    """Tests this process once for each piece of work. `storage` is where it will write, if anywhere.

    Raises `WorkerUnfit` if it cannot train the models, and `StorageError` if it cannot use the storage.
    """
    if (work.key, speed) in _passed:
        return
    if storage is not None:
        try:
            storage.write(name := f".check-{uuid.uuid4().hex}", b"")
            storage.read(name)
            storage.remove(name)
        except StorageError as error:
            raise StorageError(f"the worker on {socket.gethostname()} failed its self-test: {error}") from error
    for model, shape in work.sample_models():
        self_test(model, shape, torch.device("cuda" if use_gpu else "cpu"), speed)
    _passed.add((work.key, speed))
