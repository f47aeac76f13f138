"""`private/`: which images a model has learned, a row for each, and their sums. All of it is personal data."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lethe_ray.exact.sums import BLOCK, Codes
from lethe_ray.scenarios.deletion.ledger import Forgotten
from lethe_ray.storage.records import VersionedModel

INDEX, ROWS, SUMS = "images.json", "rows.bin", "sums.safetensors"
Rows = NDArray[Any]
_MODULUS, _CHECK_BYTES = 256, 16


class Learned(NamedTuple):
    path: str
    label: str
    sha256: str


class Index(VersionedModel):
    keeps_features: bool
    width: int
    images: list[Learned] = []
    """The learned images, in the order of their rows."""
    deleted: list[Forgotten] = []

    @property
    def layout(self) -> "RowLayout":
        return RowLayout(self.width, self.keeps_features)


@dataclass(frozen=True)
class RowLayout:
    """What is kept of an image: its codes, or else only the last byte of each and a hash of them all.

    Another device computes slightly different codes. Of all with those last bytes, the nearest are the ones that were
    added, and the hash confirms it.
    """

    width: int
    keeps_features: bool

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.keeps_features:
            return np.dtype([("codes", "<i4", (self.width,))])
        return np.dtype([("last_bytes", "u1", (self.width,)), ("check", "u1", (_CHECK_BYTES,))])

    def pack(self, codes: Codes) -> Rows:
        rows = np.empty(len(codes), self.dtype)
        if self.keeps_features:
            rows["codes"] = codes
        else:
            rows["last_bytes"] = codes % _MODULUS
            rows["check"] = [list(hashlib.sha256(one.astype("<i4")).digest()[:_CHECK_BYTES]) for one in codes]
        return rows

    def recover(self, rows: Rows, computed: Codes) -> tuple[Codes, NDArray[np.bool_]]:
        """Return the codes that were added, from some that are computed now, and which of them were near enough."""
        stored = rows["codes" if self.keeps_features else "last_bytes"].astype(np.int32)
        codes = computed + (stored - computed + _MODULUS // 2) % _MODULUS - _MODULUS // 2
        return codes, self.pack(codes) == rows

    def blocks(self, file: Path) -> Iterator[Rows]:
        with file.open("rb") as stream:
            while content := stream.read(BLOCK * self.dtype.itemsize):
                yield np.frombuffer(content, self.dtype)

    def select(self, file: Path, numbers: Sequence[int]) -> Iterator[Rows]:
        """Yield these rows, a block at a time."""
        size = self.dtype.itemsize
        with file.open("rb") as stream:
            for start in range(0, len(numbers), BLOCK):
                content = bytearray()
                for number in numbers[start : start + BLOCK]:
                    stream.seek(number * size)
                    content += stream.read(size)
                yield np.frombuffer(content, self.dtype)

    def without(self, file: Path, numbers: Iterable[int]) -> Iterator[Rows]:
        """Yield all rows but these, a block at a time."""
        dropped = set(numbers)
        for at, rows in enumerate(self.blocks(file)):
            yield rows[[number not in dropped for number in range(at * BLOCK, at * BLOCK + len(rows))]]
