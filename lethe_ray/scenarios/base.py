"""All that the engine knows of an unlearning problem."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from lethe_ray.data.arrays import Images, Integers
from lethe_ray.data.spec import DataSpec, Selection
from lethe_ray.errors import show, under
from lethe_ray.evaluation.registry import describe_metrics
from lethe_ray.lazy import nn
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.options import MethodOptions, Options
from lethe_ray.storage.records import (
    FORMAT_VERSION,
    Curves,
    Direction,
    Grid,
    Metric,
    Metrics,
    Precision,
    ReferenceRoles,
    Split,
    Status,
)
from lethe_ray.storage.references import ReferenceCache

if TYPE_CHECKING:
    from lethe_ray.models.classifier import Classifier
    from lethe_ray.training.runtime import WorkerRuntime

ByModel = Mapping[str, Metrics]
T = TypeVar("T")


@dataclass(frozen=True)
class Reference:
    """A model that has to be trained before methods can be judged."""

    name: str
    key: str
    epochs: int
    shared: bool = False
    """Whether it serves every seed."""
    needs: tuple[str, ...] = ()
    """The keys of those that must be trained before it."""
    data_parallel: bool = True


@dataclass(frozen=True)
class Outcome:
    status: Status
    metrics: Metrics = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)
    error: str | None = None
    weights: Callable[[], bytes] | None = None
    grids: dict[str, Grid] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)


class Scenario(ABC):
    """Holds its data and is sent whole to each worker."""

    key: str
    """Changes whenever anything changes that a run's result depends on, the method and seed apart."""
    own_file_names: tuple[str, ...] = ()
    """Those files of an export whose names come from the user's model."""
    precision: Precision | None = None
    """Of all its training steps. With `None`, each worker follows `resources.precision`."""

    def in_precision(self, precision: Precision) -> Self:
        """A copy that trains in this precision, under keys of its own. A scenario without a choice returns itself."""
        return self

    def gains_from_bf16(self) -> bool:
        """Whether a CPU that has bf16 would train its model faster in it."""
        return False

    @abstractmethod
    def sample_models(self) -> list[tuple[nn.Module, tuple[int, ...]]]:
        """A new model of each architecture that it runs, with the shape of one input, for a worker's self-test."""

    @abstractmethod
    def references(self, seed: int) -> list[Reference]: ...

    @abstractmethod
    def epochs(self, method: Options) -> int:
        """About how many epochs a run reports. The time left is estimated from these."""

    @abstractmethod
    def train_reference(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> None: ...

    @abstractmethod
    def measure_references(
        self, seed: int, split: Split, cache: ReferenceCache, runtime: WorkerRuntime, names: Sequence[str] = ()
    ) -> dict[str, Outcome]:
        """The named yardsticks, or all. The noise floor's model need not exist unless it is among them."""

    @abstractmethod
    def run(
        self, method: Options, seed: int, split: Split, measured: ByModel, cache: ReferenceCache, runtime: WorkerRuntime
    ) -> Outcome:
        """Applies a method and judges it. `measured` has the references' metrics on this seed and split."""

    @abstractmethod
    def export(self, weights: bytes, seed: int, cache: ReferenceCache) -> dict[str, bytes]:
        """The files of `best/<method>/`, by name."""


def split_file(images: Images, seed: int, parts: Mapping[str, Integers]) -> bytes:
    """An export's `split.json`, which lists each part's rows by their ids in the source."""
    ids = {name: [images.ids[row] for row in rows] for name, rows in parts.items()}
    return json.dumps({"format_version": FORMAT_VERSION, "seed": seed, **ids}).encode()


@dataclass
class InputCache:
    """Shared by the scenarios of one sweep, so that a matrix holds each data set and model once."""

    download: bool
    notes: list[str] = field(default_factory=list)
    """What the user should hear of them."""
    _opened: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    def cached(self, make: Callable[[], T], *key: object) -> T:
        if key not in self._opened:
            self._opened[key] = make()
        value: T = self._opened[key]
        return value

    def selection(self, data: DataSpec) -> Selection:
        with under("data"):
            return self.cached(lambda: data.open(download=self.download), repr(data))


class ScenarioSpec(Options):
    """The `scenario` section of a sweep file. Its methods raise `BadValue` with keys relative to that section."""

    method_base: ClassVar[type[MethodOptions]]
    default_objectives: ClassVar[Mapping[str, Direction]]
    roles: ClassVar[ReferenceRoles]

    @property
    def metrics(self) -> dict[str, Metric]:
        return describe_metrics(self.model_dump()["type"])

    def label_of(self, key: str, value: Any) -> str:
        """The value that a matrix gave to one of its keys, as it appears in the scenario's label."""
        return value if isinstance(value, str) else show(value, 10_000)

    def unmeasured(self) -> Mapping[str, str]:
        """The metrics that this scenario's runs will not have, each with the reason."""
        return {}

    @abstractmethod
    def method_check(self, inputs: InputCache) -> Callable[[Options], str | None]:
        """A function that refuses options which cannot work here, naming keys of the method, or warns of them."""

    @abstractmethod
    def check(self, inputs: InputCache) -> None:
        """Every check that needs the data's labels, but neither its pixels nor the model."""

    @abstractmethod
    def prepare(self, inputs: InputCache) -> Scenario: ...


def checking_on(meta_model: Classifier) -> Callable[[Options], str | None]:
    """Return the `method_check` of a scenario with one-shot methods."""

    def check(method: Options) -> str | None:
        assert isinstance(method, OneShotMethod)
        return method.check(meta_model)

    return check
