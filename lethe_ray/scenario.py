"""All that the engine knows of an unlearning problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeVar

from lethe_ray.errors import Key
from lethe_ray.options import Options
from lethe_ray.records import Curves, Direction, Metric, Split, Status, Yardsticks
from lethe_ray.training.context import Host
from lethe_ray.training.references import ReferenceCache

Metrics = dict[str, float]
T = TypeVar("T")


@dataclass(frozen=True)
class Reference:
    """A model that has to be trained before methods can be judged."""

    name: str
    key: str
    epochs: int
    shared: bool = False
    """Whether it serves every seed."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    metrics: Metrics = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)
    error: str | None = None
    weights: Callable[[], bytes] | None = None


class Scenario(ABC):
    """Holds its data and is sent whole to each worker."""

    key: str
    """Changes whenever anything changes that a run's result depends on, the method and seed apart."""

    @abstractmethod
    def references(self, seed: int) -> list[Reference]: ...

    @abstractmethod
    def train_reference(self, name: str, seed: int, cache: ReferenceCache, host: Host) -> None: ...

    @abstractmethod
    def measure_references(self, seed: int, split: Split, cache: ReferenceCache, host: Host) -> dict[str, Outcome]: ...

    @abstractmethod
    def run(
        self,
        method: Options,
        seed: int,
        split: Split,
        measured: Mapping[str, Metrics],
        cache: ReferenceCache,
        host: Host,
    ) -> Outcome:
        """Applies a method and judges it. `measured` has the references' metrics on this seed and split."""

    @abstractmethod
    def export(self, weights: bytes, seed: int) -> dict[str, bytes]:
        """The files of `best/<method>/`, by name."""


@dataclass
class Inputs:
    """Shared by the scenarios of one sweep, so that a matrix holds each data set and model once."""

    download: bool
    _opened: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    def once(self, make: Callable[[], T], *key: object) -> T:
        if key not in self._opened:
            self._opened[key] = make()
        value: T = self._opened[key]
        return value


class ScenarioSpec(Options):
    """The `scenario` section of a sweep file. Its methods raise `BadValue` with keys relative to that section."""

    methods: ClassVar[Mapping[str, type[Options]]]
    metrics: ClassVar[Mapping[str, Metric]]
    default_objectives: ClassVar[Mapping[str, Direction]]
    yardsticks: ClassVar[Yardsticks]

    @abstractmethod
    def with_paths(self, locate: Callable[[Key, str], str]) -> Self:
        """A copy in which `locate` has made every input path absolute."""

    @abstractmethod
    def method_check(self, inputs: Inputs) -> Callable[[Options], str | None]:
        """A function that refuses options which cannot work here, naming keys of the method, or warns of them."""

    @abstractmethod
    def check(self, inputs: Inputs) -> None:
        """Every check that needs the data's labels, but neither its pixels nor the model."""

    @abstractmethod
    def prepare(self, inputs: Inputs) -> Scenario: ...
