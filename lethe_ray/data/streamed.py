"""The data set protocol, and images that are read through it on demand because they are too many to keep."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
R = TypeVar("R")
Rows = NDArray[np.int64]
_PENDING_BATCHES = 6


class ImageReader(Protocol):
    """A source of single images. It is sent to workers, so it holds where the images are and not their pixels."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of images, and then the shape of each."""

    @property
    def dtype(self) -> type[np.generic]: ...

    @property
    def threads(self) -> int:
        """How many images may be read at once in the background. With 0, the caller's thread reads them."""

    @property
    def is_local(self) -> bool:
        """Whether another machine may be unable to read it."""

    def read(self, row: int) -> NDArray[Any]: ...


class Streamed:
    """Stands in for an array of images. `sha256` is that array's hash, so that keys do not depend on streaming."""

    def __init__(self, reader: ImageReader, sha256: str = "") -> None:
        self.reader, self.sha256, self.shape = reader, sha256, reader.shape
        self._threads = ThreadPoolExecutor(reader.threads, "lethe-images") if reader.threads else None
        self._pending: dict[bytes, list[Future[NDArray[Any]]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Streamed, (self.reader, self.sha256)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        return self.take(rows)

    def take(self, rows: Rows, ahead: Sequence[Rows] = ()) -> NDArray[Any]:
        """Return these images, and start on the batches `ahead`, which will be asked for next."""
        pixels = np.empty((len(rows), *self.shape[1:]), self.reader.dtype)
        futures = self._pending.pop(rows.tobytes(), None) or self._start(rows)
        for batch in ahead:
            if batch.tobytes() not in self._pending:
                self._pending[batch.tobytes()] = self._start(batch)
        while len(self._pending) > _PENDING_BATCHES:
            for future in self._pending.pop(next(iter(self._pending))):
                future.cancel()
        for index, row in enumerate(rows.tolist()):
            pixels[index] = futures[index].result() if futures else self.reader.read(row)
        return pixels

    def _start(self, rows: Rows) -> list[Future[NDArray[Any]]]:
        return [self._threads.submit(self.reader.read, row) for row in rows.tolist()] if self._threads else []


@dataclass(frozen=True)
class Extended:
    """A reader whose images are followed by those of an array."""

    first: ImageReader
    more: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first.shape[0] + len(self.more), *self.first.shape[1:]

    @property
    def dtype(self) -> type[np.generic]:
        return self.first.dtype

    @property
    def threads(self) -> int:
        return self.first.threads

    @property
    def is_local(self) -> bool:
        return self.first.is_local

    def read(self, row: int) -> NDArray[Any]:
        count = self.first.shape[0]
        return self.first.read(row) if row < count else self.more[row - count]


def in_order(function: Callable[[T], R], items: Sequence[T], threads: int) -> Iterator[R]:
    """Map `function` over the items on several threads, with few results in memory at a time."""
    if not threads:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), 32 * threads):
            yield from pool.map(function, items[start : start + 32 * threads])


def hash_images(images: Iterator[NDArray[Any]]) -> str:
    """Return the SHA-256 of the array that these images would make."""
    checksum = hashlib.sha256()
    for image in images:
        checksum.update(np.ascontiguousarray(image).data)
    return checksum.hexdigest()
