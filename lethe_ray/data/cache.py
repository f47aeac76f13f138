"""Allocates decoded images in a file that one machine's processes share, in memory or else on disk.

The file has no name, so the system frees it when the sweep ends, however it ends.
"""

import math
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from lethe_ray.data.streamed import Streamed

LIMIT_VARIABLE = "LETHE_RAY_PIXELS_IN_MEMORY"
_SHARE_OF_MEMORY = 0.1
_WORTH_SHARING = 2**24
_on_one_machine = ContextVar("on_one_machine", default=False)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lethe_ray"


def memory_limit(share: float = _SHARE_OF_MEMORY) -> int:
    """Return how many bytes of decoded images may stay in memory."""
    return int(os.environ.get(LIMIT_VARIABLE) or share * psutil.virtual_memory().total)


def allocate(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    size = math.prod(shape)
    in_memory = size <= memory_limit()
    if in_memory and size < _WORTH_SHARING:
        return np.empty(shape, np.uint8)
    descriptor = os.memfd_create("pixels") if in_memory else _on_disk(size)
    pixels = np.memmap(f"/proc/{os.getpid()}/fd/{descriptor}", np.uint8, "r+", shape=shape)
    weakref.finalize(pixels, os.close, descriptor)
    return pixels


@contextmanager
def on_one_machine() -> Iterator[None]:
    """Pickle shared images as the path of their file inside the block. Only workers on this machine can open it."""
    token = _on_one_machine.set(True)
    try:
        yield
    finally:
        _on_one_machine.reset(token)


def for_workers(pixels: NDArray[np.uint8] | Streamed) -> Any:
    """Return what to pickle for these images. Other machines may lack a local folder, so they get it if it fits."""
    if isinstance(pixels, Streamed):
        if _on_one_machine.get() or not pixels.reader.is_local or math.prod(pixels.shape) > memory_limit(0.5):
            return pixels
        stream, pixels = pixels, allocate(pixels.shape)
        for start in range(0, len(pixels), 256):
            pixels[start : start + 256] = stream[np.arange(start, min(start + 256, len(pixels)))]
    if isinstance(pixels, np.memmap) and not isinstance(pixels.base, np.ndarray) and _on_one_machine.get():
        return _Mapped(str(pixels.filename), pixels.shape)
    return np.asarray(pixels)


@dataclass(frozen=True)
class _Mapped:
    path: str
    shape: tuple[int, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.memmap, (self.path, np.uint8, "r", 0, self.shape)


def _on_disk(size: int) -> int:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            os.posix_fallocate(file.fileno(), 0, size)  # a map that meets a full disk later would kill the process
            return os.dup(file.fileno())
    except OSError as error:
        raise OSError(
            f"decoded, it needs {size / 1e9:.1f} GB in {cache_folder()} ({error.strerror}). Set XDG_CACHE_HOME"
        ) from error
