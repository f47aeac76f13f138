"""What a sweep stores: a record for each finished run, and a manifest that says how to read them together."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, Self

import safetensors
from pydantic import BaseModel, ConfigDict, Field, field_serializer

from lethe_ray.errors import CorruptFileError, InputError, one_line
from lethe_ray.storage import Folder

FORMAT_VERSION = 1

Phase = Literal["search", "final"]
Split = Literal["validation", "test"]
Status = Literal["ok", "diverged", "failed"]
Direction = Literal["min", "max"]
Precision = Literal["fp32", "bf16", "fp16"]
Scalar = bool | int | float | str | None
Value = Scalar | list[Scalar]
Metrics = dict[str, float]
Objectives = dict[str, Direction]
Curves = dict[str, list[tuple[int, float]]]
"""For each curve's name, its (epoch, value) points."""

SPLITS: dict[Phase, Split] = {"search": "validation", "final": "test"}


def as_scalar(value: Value) -> Scalar:
    """Return a list as JSON text, for a table's cell or one of Optuna's choices."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True)


class VersionedModel(FrozenModel):
    """A JSON file with a format version."""

    format_version: int = FORMAT_VERSION

    def save(self, folder: Folder, name: str) -> None:
        folder.write(name, self.serialise())

    def serialise(self) -> bytes:
        return (json.dumps(self.model_dump(mode="json"), indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()

    @classmethod
    def load(cls, folder: Folder, name: str) -> Self:
        try:
            content = json.loads(folder.read(name))
            version = int(content["format_version"])
            if version <= FORMAT_VERSION:
                return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            raise CorruptFileError(f"{folder.path(name)} is damaged ({one_line(error)})") from error
        raise InputError(
            f"{folder.path(name)} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade lethe_ray."
        )


class Grid(FrozenModel):
    """A table of values that a run measured in addition to its metrics."""

    rows: list[str]
    columns: list[str]
    values: list[list[float]]
    shaded: bool = False
    """Whether the values run from 0 to 1, and are shown as a heat map."""
    marked: list[list[bool]] = []
    caption: str = ""


class Record(VersionedModel):
    """One run: one method with one set of options, on one seed and one split. Reference models have them too."""

    id: str
    manifest: str
    """The id of the manifest under which it ran."""
    scenario: str
    """The scenario's content key."""
    method: str
    type: str
    code: str | None = None
    """A hash of the source of a user's own method, or a built-in method's version if that is above 1."""
    trial: str | None = None
    """The ID that the runs of one set of options share. A reference model has none."""
    number: int | None = None
    params: dict[str, Value] = {}
    phase: Phase
    seed: int
    status: Status
    metrics: dict[str, float] = {}
    curves: Curves = {}
    grids: dict[str, Grid] = {}
    caveats: list[str] = []
    """Warnings to show with its metrics."""
    error: str | None = None
    finished_at: float
    environment: dict[str, Scalar] = {}


class ExportedMethod(VersionedModel):
    """The method of an exported continual learner."""

    type: str
    params: dict[str, Value]


class AddedMetrics(VersionedModel):
    """Metrics that a record's release did not have, measured later from its weights. The record itself is unchanged."""

    metrics: dict[str, float]


class Metric(FrozenModel):
    """A metric's description, and how reports show it."""

    description: str
    headline: bool = False
    """Whether it is shown even where there is no room for every metric."""
    cost: bool = False
    """Whether it is a cost, such as time. Costs are not compared with those of the reference models."""
    decimals: int = 2
    most: float | None = None
    """The top of its scale, where a limit given in percent would otherwise pass unnoticed."""
    short: str | None = None
    """Its name in the paper's tables."""
    aim: Literal["min", "max", "match"] | None = None
    """The better direction. `match` means that it should equal the target reference model's value."""
    table: str | None = None
    """The title of the table that it belongs to, if that is not the main one."""

    def text(self, value: float) -> str:
        return f"{value:.{self.decimals}f}"


class Limit(FrozenModel):
    min: float | None = None
    max: float | None = None

    def excess(self, value: float) -> float:
        """Return how far outside the limit a value lies, or 0."""
        return max(0.0, 0.0 if self.min is None else self.min - value, 0.0 if self.max is None else value - self.max)


class ReferenceRoles(FrozenModel):
    """The names of a scenario's reference models, by their roles in a verdict."""

    untouched: str | None = None
    target: str | None = None
    noise: str | None = None
    """A second `target`. How far the two lie apart is the noise floor."""

    @property
    def names(self) -> list[str]:
        return [name for name in (self.untouched, self.target, self.noise) if name]


class ScenarioEntry(FrozenModel):
    label: str
    key: str
    settings: dict[str, Any]
    literal_label: str | None = None
    """The label with its values as JSON, which `--scenario` accepts too."""
    precision: Precision | None = None
    """The training precision, if it was fixed before the sweep began. It is then part of the key."""


class MethodEntry(FrozenModel):
    label: str
    type: str
    searched: dict[str, str]
    """For each searched option, its choices or range in words."""
    inner: dict[str, Limit] = {}
    """For each searched range, the part that is not at an edge."""


class Manifest(VersionedModel):
    """A sweep's scenarios, methods and settings, as of its last start."""

    id: str
    name: str
    scenarios: list[ScenarioEntry]
    methods: list[MethodEntry]
    metrics: dict[str, Metric]
    roles: ReferenceRoles = Field(validation_alias="yardsticks", serialization_alias="yardsticks")
    objectives: Objectives
    require: dict[str, Limit]
    seeds: dict[Phase, list[int]]
    resources: dict[str, Scalar] | None = None
    """The sweep file's `resources`, which the first release did not store."""
    own_metric_names: dict[str, str] = {}
    """The `module:function` of each of a user's metrics."""
    own_metrics: str | None = None
    """A digest of the code of a user's metrics, which is part of each scenario's key."""
    adopted: set[str] = set()
    """The IDs of records from earlier starts that fit the sweep as it is now."""
    borrowed: dict[str, str] = {}
    """For each trial whose options came from `search.start_from`, the name of that sweep."""

    @field_serializer("adopted")
    def _in_order(self, adopted: set[str]) -> list[str]:
        return sorted(adopted)

    @property
    def rules(self) -> dict[str, Any]:
        """The settings that decide the winners: the limits, and the objectives in their order."""
        return self.model_dump(include={"require"}) | {"order": list(self.objectives.items())}

    def format_metrics(self, values: Mapping[str, float], names: Iterable[str]) -> str:
        """Format the named metrics that `values` has, as in "retention 0.920, seconds 3.10"."""
        return ", ".join(f"{name} {self.metrics[name].text(values[name])}" for name in names if name in values)

    def in_scenario(self, key: str, text: str) -> str:
        """Return a message about a scenario, after that scenario's label if the sweep has several."""
        label = next(entry.label for entry in self.scenarios if entry.key == key)
        return f"{label}: {text}" if len(self.scenarios) > 1 else text

    def precision_to_repeat(self, run: Record) -> str:
        """Return the `resources.precision` that repeats this run in another sweep, with the same reference models."""
        if fixed := next(entry.precision for entry in self.scenarios if entry.key == run.scenario):
            return fixed
        if "precision" not in run.environment:
            return "fp32"  # left to `auto`, a CPU might be given bf16
        left_to_a_gpu = run.environment["device"] != "cpu" and (self.resources or {}).get("precision", "auto") == "auto"
        return "auto" if left_to_a_gpu else str(run.environment["precision"])

    def covers(self, record: Record) -> bool:
        return record.manifest == self.id or record.id in self.adopted


PRIVATE = "private"
"""The folder beside a model that holds personal data, and is not to be shipped."""
LEARNER, METHOD = f"{PRIVATE}/learner.pt", f"{PRIVATE}/method.json"
"""The files of a continual export from which `lethe-ray continue` goes on."""
TABLE_FILES = "trials.csv", "summary.csv", "report.html", "tables.md", "tables.tex"
TRIALS, SUMMARY, PAGE, MARKDOWN, LATEX = TABLE_FILES


class SweepFolder:
    """The layout of `<storage>/<name>/`."""

    MANIFEST = "manifest.json"
    IN_REQUEST = "search"
    """The sweep's name in the folder that `lethe-ray unlearn` writes."""

    def __init__(self, root: Folder) -> None:
        self.root = root
        self.records = root / "records"
        self.added_metrics = root / "added_metrics"
        self.figures = root / "figures"
        self.weights = root / "weights"
        self.checkpoints = root / "checkpoints"
        self.tensorboard = root / "tensorboard"
        self.best = root / "best"
        self.explain = root / "explain"
        self.audit = root / "audit"

    def save(self, record: Record) -> None:
        record.save(self.records, f"{record.id}.json")

    def load(self, record_id: str) -> Record:
        return Record.load(self.records, f"{record_id}.json")

    def load_all(self) -> tuple[list[Record], list[CorruptFileError]]:
        """Return the records, oldest first, and an error for each file that cannot be read."""
        records, errors, added = [], [], set(self.added_metrics.files())
        for name in self.records.files():
            if name.endswith(".json") and not name.startswith("."):
                try:
                    record = Record.load(self.records, name)
                    records.append(self.with_added_metrics(record) if name in added else record)
                except CorruptFileError as error:
                    errors.append(error)
        return sorted({record.id: record for record in records}.values(), key=lambda run: run.finished_at), errors

    def with_added_metrics(self, record: Record) -> Record:
        with suppress(CorruptFileError):  # they are measured again
            added = AddedMetrics.load(self.added_metrics, f"{record.id}.json").metrics if record.metrics else {}
            return record.model_copy(update={"metrics": added | record.metrics})
        return record

    def load_manifest(self) -> Manifest | None:
        return Manifest.load(self.root, self.MANIFEST) if self.root.exists(self.MANIFEST) else None

    def remove_damaged_weights(self) -> list[str]:
        """Remove the weight files that cannot be read, and return their paths."""
        damaged = []
        for name in (name for name in self.weights.files() if name.endswith(".safetensors")):
            try:
                safetensors.deserialize(self.weights.read(name))
            except safetensors.SafetensorError:
                self.weights.remove(name)
                damaged.append(self.weights.path(name))
        return damaged

    @staticmethod
    def weights_name(record_id: str) -> str:
        return f"{record_id}.safetensors"

    @staticmethod
    def learner_name(record_id: str) -> str:
        return f"{record_id}.pt"
