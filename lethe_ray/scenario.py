"""All that the engine knows of an unlearning problem."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeVar

from torch import nn

from lethe_ray.data.arrays import Images, Integers
from lethe_ray.data.spec import DataSpec, Selection
from lethe_ray.errors import Key, show, under
from lethe_ray.options import Options
from lethe_ray.records import FORMAT_VERSION, Curves, Direction, Grid, Metric, Precision, Split, Status, Yardsticks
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


class MethodOptions(Options):
    """The base of each scenario's methods."""

    data_parallel: ClassVar[bool] = False
    """Whether it trains only through `fit`, on losses that are means over samples, so that workers can split them."""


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
    def train_reference(self, name: str, seed: int, cache: ReferenceCache, host: Host) -> None: ...

    @abstractmethod
    def measure_references(
        self, seed: int, split: Split, cache: ReferenceCache, host: Host, names: Sequence[str] = ()
    ) -> dict[str, Outcome]:
        """The named yardsticks, or all. The noise floor's model need not exist unless it is among them."""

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
    def export(self, weights: bytes, seed: int, cache: ReferenceCache) -> dict[str, bytes]:
        """The files of `best/<method>/`, by name."""


def split_file(images: Images, seed: int, parts: Mapping[str, Integers]) -> bytes:
    """An export's `split.json`, which lists each part's rows by their ids in the source."""
    ids = {name: [images.ids[row] for row in rows] for name, rows in parts.items()}
    return json.dumps({"format_version": FORMAT_VERSION, "seed": seed, **ids}).encode()


@dataclass
class Inputs:
    """Shared by the scenarios of one sweep, so that a matrix holds each data set and model once."""

    download: bool
    notes: list[str] = field(default_factory=list)
    """What the user should hear of them."""
    _opened: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    def once(self, make: Callable[[], T], *key: object) -> T:
        if key not in self._opened:
            self._opened[key] = make()
        value: T = self._opened[key]
        return value

    def selection(self, data: DataSpec) -> Selection:
        with under("data"):
            return self.once(lambda: data.open(download=self.download), repr(data))


class ScenarioSpec(Options):
    """The `scenario` section of a sweep file. Its methods raise `BadValue` with keys relative to that section."""

    methods: ClassVar[Mapping[str, type[Options]]]
    method_base: ClassVar[type[Options]]
    metrics: ClassVar[Mapping[str, Metric]]
    default_objectives: ClassVar[Mapping[str, Direction]]
    yardsticks: ClassVar[Yardsticks]

    def spell(self, key: str, value: Any) -> str:
        """The value that a matrix gave to one of its keys, as it appears in the scenario's label."""
        return value if isinstance(value, str) else show(value, 10_000)

    def unmeasured(self) -> Mapping[str, str]:
        """The metrics that this scenario's runs will not have, each with the reason."""
        return {}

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
