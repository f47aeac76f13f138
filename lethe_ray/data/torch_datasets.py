"""Reads a user's torch Datasets of (input, label), whose transforms have prepared the inputs already."""

import hashlib
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lethe_ray.data import cache
from lethe_ray.data.progress import with_progress
from lethe_ray.data.streamed import Streamed, hash_images
from lethe_ray.errors import InputError, one_line

Floats = NDArray[np.float32]
_TRIED_FOR_RANDOMNESS = 16


class UserDataset:
    """A Dataset in which each row is always the same input, since random transforms are seeded by the row."""

    def __init__(self, name: str, items: Any) -> None:
        if isinstance(items, str | torch.utils.data.IterableDataset) or not all(
            hasattr(items, one) for one in ("__len__", "__getitem__")
        ):
            fix = "Give its .dataset" if hasattr(items, "dataset") else "Give a Dataset with a length"
            raise InputError(f"{name}: is a {type(items).__name__}. {fix}, whose items are (input, label).")
        if not len(items):
            raise InputError(f"{name}: is empty.")
        self.name, self.items, self.is_random = name, items, True
        rows = range(0, len(items), math.ceil(len(items) / _TRIED_FOR_RANDOMNESS))
        self.is_random = any(not np.array_equal(self.item(row, 0)[0], self.item(row, row + 1)[0]) for row in rows)

    def item(self, row: int, seed: int | None = None) -> tuple[Floats, int]:
        with seeded(row if seed is None else seed) if self.is_random else nullcontext():
            item = self.items[row]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise InputError(f"{self.name}[{row}]: is a {type(item).__name__}. Return (input, label).")
        values, label = item[:2]
        if not isinstance(values, torch.Tensor | np.ndarray):
            raise InputError(f"{self.name}[{row}]: its input is a {type(values).__name__}. Add your model's transform.")
        try:
            number = label.item() if hasattr(label, "item") else label
            if number != int(number):
                raise ValueError(f"it is {number!r}")
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{self.name}[{row}]: its label must be a class number ({one_line(error)}).") from error
        floats = values.detach().cpu().float().numpy() if isinstance(values, torch.Tensor) else values
        return np.array(floats, np.float32, order="C"), int(number)

    def survey(self, shape: tuple[int, ...]) -> Iterator[tuple[str, int]]:
        """Yield each row's hash and label. All get one seed, so that copies of an image have one hash."""
        for row in with_progress(range(len(self.items)), f"Checking {self.name}", len(self.items)):
            values, label = self.item(row, seed=0)
            if values.shape != shape:
                problem = f"its input has the shape {list(values.shape)}, and others have {list(shape)}"
                raise InputError(f"{self.name}[{row}]: {problem}. Resize them in the transform.")
            yield hashlib.sha256(values.data).hexdigest(), label

    @property
    def class_names(self) -> list[str]:
        """The `classes` of a torchvision data set, also through a `Subset`."""
        items = self.items
        while isinstance(items, torch.utils.data.Subset):
            items = items.dataset
        return (
            [str(name) for name in names] if isinstance(names := getattr(items, "classes", None), list | tuple) else []
        )


@dataclass(frozen=True)
class DatasetReader:
    """An `ImageReader` of rows with names such as `retain/3`. A Dataset need not be safe in threads, so it has none."""

    datasets: Mapping[str, UserDataset]
    paths: Sequence[str]
    dtype: type[np.generic] = np.float32
    threads: int = 0
    is_local: bool = True

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return len(self.paths), *next(iter(self.datasets.values())).item(0)[0].shape

    def read(self, row: int) -> Floats:
        name, _, number = self.paths[row].partition("/")
        return self.datasets[name].item(int(number))[0]

    def load(self) -> NDArray[Any] | Streamed:
        inputs = map(self.read, with_progress(range(len(self.paths)), "Reading inputs", len(self.paths)))
        if 4 * math.prod(self.shape) > cache.memory_limit():
            return Streamed(self, hash_images(inputs))
        return np.fromiter(inputs, np.dtype((np.float32, self.shape[1:])), len(self.paths))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators on the CPU, and give them back their states afterwards."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
