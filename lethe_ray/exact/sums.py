"""The sums from which the head is solved. They are integers, so a subtraction leaves no rounding error behind."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from lethe_ray.errors import InputError
from lethe_ray.scenarios.deletion.labels import natural_key
from lethe_ray.training import ridge

Codes = NDArray[np.int32]
"""Features as whole multiples of a model's unit, with a row for each image."""
LARGEST_CODE, BLOCK = 2**21, 1024
"""The products of a block of codes sum to at most 2⁵², so double precision multiplies them without error."""
_LARGEST_SUM = 2**63 - 2**53


@dataclass
class Sums:
    gram: NDArray[np.int64]
    by_class: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    """The sum of each class's codes, followed by their number. A class without images has no entry."""

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(np.zeros((width, width), np.int64))

    @classmethod
    def load(cls, content: bytes, classes: Sequence[str]) -> Self:
        arrays = safetensors.numpy.load(content)
        return cls(arrays["gram"].copy(), dict(zip(classes, arrays["by_class"], strict=True)))

    def serialise(self) -> bytes:
        return safetensors.numpy.save({"gram": self.gram, "by_class": self._table()})

    @property
    def classes(self) -> list[str]:
        """The classes in the order of the outputs, which is timm's: `cat2` comes before `cat10`."""
        return sorted(sorted(self.by_class), key=natural_key)

    def add(self, codes: Codes, labels: Sequence[str], sign: int = 1) -> None:
        """Add a block of images, or subtract it with a `sign` of -1."""
        assert len(labels) == len(codes) <= BLOCK
        if sign > 0 and self.gram.diagonal().max() > _LARGEST_SUM:
            raise InputError("there are too many images for the 64-bit sums of this backbone. Use fewer.")
        values, names = codes.astype(np.float64), np.array(labels, object)
        with ridge.one_blas_thread():
            self.gram += sign * (values.T @ values).astype(np.int64)
        for label in set(labels):
            own = codes[names == label]
            self.by_class[label] = self.by_class.get(label, 0) + sign * np.append(own.sum(0, np.int64), len(own))
            if not self.by_class[label][-1]:
                del self.by_class[label]

    def solve(self, unit: float) -> ridge.Head:
        """Return the head for features of which one code is `unit`."""
        table = self._table().astype(np.float64)
        return ridge.solve(self.gram.astype(np.float64) * unit**2, table[:, :-1] * unit, table[:, -1])

    def _table(self) -> NDArray[np.int64]:
        return np.stack([self.by_class[name] for name in self.classes])
