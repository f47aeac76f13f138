"""The interface between the engine and an unlearning problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeVar, get_args

from lethe_ray.data.arrays import Integers, Size
from lethe_ray.data.files import DRY_RUN_FILES
from lethe_ray.data.spec import Dataset, DataSpec, Selection
from lethe_ray.errors import BadValue, NotReadYet, show, suggest, under
from lethe_ray.evaluation.own_metrics import OwnMetrics
from lethe_ray.evaluation.registry import describe_metrics
from lethe_ray.lazy import Tensor, nn
from lethe_ray.methods.one_shot.base import DataName, OneShotMethod, RequestKind
from lethe_ray.options import MethodOptions, Options
from lethe_ray.storage.records import Curves, Direction, Grid, Metric, Metrics, Precision, ReferenceRoles, Split, Status
from lethe_ray.storage.references import ReferenceCache

if TYPE_CHECKING:
    from lethe_ray.models.classifier import Classifier
    from lethe_ray.models.spec import ModelSpec
    from lethe_ray.training.runtime import WorkerRuntime

ByModel = Mapping[str, Metrics]
T = TypeVar("T")


@dataclass(frozen=True)
class Reference:
    """A model that has to be trained before methods can be evaluated."""

    name: str
    key: str
    epochs: int
    shared: bool = False
    """Whether one model serves every seed."""
    needs: tuple[str, ...] = ()
    """The keys of the reference models that must be trained before it."""
    data_parallel: bool = True
    is_start: bool = False
    """Whether methods start from it and need no other to train, so that `run_ahead` works once it is stored."""


@dataclass(frozen=True)
class Outcome:
    """The result of one run, from which its record is made."""

    status: Status
    metrics: Metrics = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)
    error: str | None = None
    weights: Callable[[], bytes] | None = None
    grids: dict[str, Grid] = field(default_factory=dict)
    caveats: list[str] = field(default_factory=list)
    learner: Callable[[], bytes] | None = None
    """All that a continual method needs to go on later. It is kept and exported with the weights."""


class Rows(NamedTuple):
    """Some images of a scenario's data set."""

    part: Literal["train", "test"]
    indices: Integers


class Scenario(ABC):
    """An unlearning problem with its data. It is sent whole to each worker."""

    dataset: Dataset
    key: str
    """A digest of everything that a run's result depends on, except the method and the seed."""
    own_file_names: tuple[str, ...] = ()
    """The names of the exported files that are named after those of the user's model."""
    precision: Precision | None = None
    """The precision of all its training. With `None`, each worker follows `resources.precision`."""

    def in_precision(self, precision: Precision) -> Self:
        """Return a copy with keys of its own that trains in `precision`, or `self` if the precision is fixed."""
        return self

    def with_metrics(self, own: OwnMetrics, key: str) -> Self:
        """Return a copy that also computes a user's metrics, and whose key includes theirs."""
        raise AssertionError("a plan refuses metrics for this scenario")

    def is_outdated(self, metrics: Metrics) -> bool:
        """Return whether a successful run lacks metrics that `measure_again` gives."""
        return False

    def measure_again(
        self, model: str | bytes, seed: int, split: Split, cache: ReferenceCache, runtime: WorkerRuntime
    ) -> Metrics:
        """Return the metrics that the first release lacked, from a reference model's name or from a run's weights."""
        return {}

    def gains_from_bf16(self) -> bool:
        """Return whether a CPU that supports bf16 would train the model faster in it."""
        return False

    @abstractmethod
    def sample_models(self) -> list[tuple[nn.Module, tuple[int, ...]]]:
        """Return a new model of each architecture with the shape of one input, for a worker's self-test."""

    @abstractmethod
    def references(self, seed: int) -> list[Reference]: ...

    @abstractmethod
    def epochs(self, method: Options) -> int:
        """Estimate how many epochs a run reports, for the time estimate."""

    @abstractmethod
    def train_reference(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> None: ...

    @abstractmethod
    def measure_references(
        self, seed: int, split: Split, cache: ReferenceCache, runtime: WorkerRuntime, names: Sequence[str] = ()
    ) -> dict[str, Outcome]:
        """Evaluate the named reference models, or all."""

    @abstractmethod
    def run(
        self, method: Options, seed: int, split: Split, measured: ByModel, cache: ReferenceCache, runtime: WorkerRuntime
    ) -> Outcome:
        """Apply a method and evaluate it. `measured` has the reference models' metrics on this seed and split."""

    def run_ahead(self, method: Options, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> bytes:
        """Apply a method without evaluating it, and return a checkpoint from which `run` only has to evaluate."""
        raise AssertionError("no reference model of this scenario is a start")

    @abstractmethod
    def reference_model(self, name: str, seed: int, cache: ReferenceCache, runtime: WorkerRuntime) -> nn.Module: ...

    @abstractmethod
    def restore(self, weights: bytes) -> nn.Module:
        """Return the model of a run's stored weights."""

    @abstractmethod
    def rows(self, seed: int, split: Split) -> dict[str, Rows]:
        """Return where the images of `forget`, `retain` and `held_out` are."""

    @abstractmethod
    def model_inputs(self, rows: Rows, cache: ReferenceCache, runtime: WorkerRuntime) -> Iterator[Tensor]:
        """Yield these images in batches, as the scenario's models take them."""

    @abstractmethod
    def export(self, weights: bytes, seed: int, cache: ReferenceCache) -> dict[str, bytes]:
        """Return the files of `best/<method>/`, by name."""


@dataclass
class InputCache:
    """The data sets and models that a sweep's scenarios share, and the notes for the user about them."""

    download: bool
    notes: list[str] = field(default_factory=list)
    skim: bool = False
    """Whether to leave most files of a large data set unopened, as a dry run does when it has no results to match."""
    infer: bool = True
    """Whether to try other conventions on a user's model. Results of format 1 may stem from its defaults alone."""
    _opened: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    def cached(self, make: Callable[[], T], *key: object) -> T:
        if key not in self._opened:
            self._opened[key] = make()
        value: T = self._opened[key]
        return value

    def selection(self, data: DataSpec) -> Selection:
        with under("data"):
            return self.cached(lambda: data.open(download=self.download), repr(data))

    def channels(self, selection: Selection) -> int:
        self.check_readable(selection.source.files)
        with under("data"):
            return selection.channels

    def decoded(self, selection: Selection) -> Dataset:
        self.check_readable(selection.source.files)
        with under("data"):
            dataset = selection.decoded
        self.notes += selection.source.notes
        return dataset

    def skims(self, files: int) -> bool:
        return self.skim and files > DRY_RUN_FILES

    def check_readable(self, files: int) -> None:
        if self.skims(files):
            raise NotReadYet(("data",), f"has {files:,} images. A dry run does not open them all, but the run will.")


class ScenarioSpec(Options):
    """The `scenario` section of a sweep file. Its methods raise `BadValue` with keys relative to that section."""

    method_base: ClassVar[type[MethodOptions]]
    default_objectives: ClassVar[Mapping[str, Direction]]
    roles: ClassVar[ReferenceRoles]

    @property
    def metrics(self) -> dict[str, Metric]:
        return describe_metrics(self.model_dump()["type"])

    @property
    def is_pretrained(self) -> bool:
        """Whether its model needs the lower learning rates of fine-tuning."""
        return False

    def label_of(self, key: str, value: Any) -> str:
        """Format the value that a matrix gave to `key`, for the scenario's label."""
        return value if isinstance(value, str) else show(value, 10_000)

    def unmeasured(self) -> Mapping[str, str]:
        """Return the metrics that this scenario's runs will not have, each with the reason."""
        return {}

    @abstractmethod
    def method_check(self, inputs: InputCache) -> Callable[[Options], str | None]:
        """Return a function that raises `BadValue` for a method's options that cannot work, or returns a warning."""

    @abstractmethod
    def check(self, inputs: InputCache) -> None:
        """Run every check that needs the data's labels, but neither its pixels nor the model."""

    @abstractmethod
    def prepare(self, inputs: InputCache) -> Scenario: ...


@dataclass(frozen=True)
class Request:
    """What a method's declared needs are checked against."""

    whole_classes: bool
    validation_count: int
    knows_start: bool

    def check(self, method: OneShotMethod) -> str | None:
        """Raise `BadValue` if the method lacks data, and return a warning if it was made for other requests."""
        needed = method.data_needed()
        for name in (*needed, *method.suits):
            if name not in (known := get_args(DataName) if name in needed else get_args(RequestKind)):
                raise BadValue(
                    (), f"its data_needed or suits has the unknown value {show(name)}. {suggest(name, known)}"
                )
        if "start" in needed and not self.knows_start:
            raise BadValue(
                (), "needs the weights from which training began, which a deletion lacks. Choose other options."
            )
        if "unseen" in needed and self.validation_count < 2:
            raise BadValue((), "needs validation images to steer by, and others to be judged on. Use more data.")
        if ("classes" if self.whole_classes else "images") not in method.suits:
            other, own = ("single images", "whole classes")[:: 1 if self.whole_classes else -1]
            return f"it was made to forget {other}, and this scenario forgets {own}."
        return None


class UnlearningSpec(ScenarioSpec):
    """The base of the specs of the one-shot and deletion scenarios."""

    method_base = OneShotMethod
    if TYPE_CHECKING:  # subclasses declare the field, since its position orders the stored settings
        model: ModelSpec

    @property
    def is_pretrained(self) -> bool:
        return self.model.pretrained

    @abstractmethod
    def request(self, inputs: InputCache) -> Request | None:
        """Return the facts that methods are checked against, or `None` if the data is not there yet."""

    @abstractmethod
    def image_size(self, inputs: InputCache) -> Size | None:
        """Return the height and width that the images share, if they do."""

    def sized_model(self, inputs: InputCache) -> ModelSpec:
        needs_size = self.model.is_function and not self.model.size
        return self.model.for_images(self.image_size(inputs)) if needs_size else self.model

    def meta_model(self, inputs: InputCache) -> Classifier:
        model = self.sized_model(inputs)
        with under("model"):
            return inputs.cached(lambda: model.meta_model(download=inputs.download), repr(model), model.image_size)

    def method_check(self, inputs: InputCache) -> Callable[[Options], str | None]:
        model, request = self.meta_model(inputs), self.request(inputs)

        def check(method: Options) -> str | None:
            assert isinstance(method, OneShotMethod)
            return " ".join(filter(None, [request.check(method) if request else None, method.check(model)])) or None

        return check
