"""Turns a sweep file into a plan. Cheap checks come first, so most mistakes are refused before data is read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from lethe_ray.config.matrix import ONLY_SCENARIO, MatrixCell, matrix_cells
from lethe_ray.config.raw import RawConfig
from lethe_ray.config.settings import DEFAULT_TRIALS, Settings
from lethe_ray.config.space import Space, with_default_search
from lethe_ray.errors import (
    BadValue,
    CorruptFileError,
    InputError,
    NotDownloadedYet,
    NotThereYet,
    StorageError,
    suggest,
    under,
)
from lethe_ray.evaluation.own_metrics import OwnMetrics, check_signature
from lethe_ray.methods.method_type import MethodType, UnknownMethod
from lethe_ray.methods.registry import is_built_in
from lethe_ray.options import check_paths
from lethe_ray.scenarios.base import InputCache, Scenario, ScenarioSpec, UnlearningSpec
from lethe_ray.storage import Folder, digest, file_name
from lethe_ray.storage.records import (
    Limit,
    Manifest,
    MethodEntry,
    Metric,
    Objectives,
    Phase,
    ScenarioEntry,
    SweepFolder,
    Value,
)
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.user_code.target import Target

_COLUMNS = (
    *("scenario", "method", "phase", "seed", "status", "on_front", "on_method_front", "winner", "trial", "error"),
    *("record", "split", "seeds", "trials", "diverged", "failed"),
)


@dataclass(frozen=True)
class MethodSearchSpec:
    label: str
    type: MethodType
    space: Space
    budget: int

    def trial_id(self, params: Mapping[str, Value]) -> str:
        """Return the ID of the trial with these options. Stored records are found by it."""
        return digest([self.type.key, params])


@dataclass(frozen=True)
class Prepared:
    """A plan's scenarios by label, and notes for the user. A dry run omits scenarios whose inputs are missing."""

    scenarios: dict[str, Scenario]
    notes: list[str]


@dataclass(frozen=True)
class Plan:
    """A checked sweep file, before any data or model has been opened."""

    name: str
    storage: Folder
    settings: Settings
    cells: list[MatrixCell]
    method_specs: list[MethodSearchSpec]
    objectives: Objectives
    own_metrics: OwnMetrics

    @classmethod
    def of(cls, raw: RawConfig, *, need_paths: bool = False, cells: list[MatrixCell] | None = None) -> "Plan":
        """Check the keys and values of a sweep file. `cells` are its scenarios, if they have been parsed already."""
        with raw.with_source_location():
            settings = Settings.parse(raw.values)
            name = _name(settings.name, raw)
            try:
                storage = Folder.at(settings.storage)
            except InputError as error:
                raise BadValue(("storage",), str(error)) from None
            cells = cells or matrix_cells(raw, settings.matrix or {})
            kind = type(cells[0].spec)
            _check_labels(list(settings.methods), kind)
            objectives = _objectives(settings, cells)
            types = {label: str((entry or {}).get("type", label)) for label, entry in settings.methods.items()}
            specs = {label: _method_spec(label, cells, settings, raw) for label in types if is_built_in(types[label])}
            for cell in cells if need_paths else ():
                with cell.with_source_location("scenario"):
                    check_paths(cell.spec)
            # A user's method comes last, since its module imports torch.
            method_specs = [specs.get(label) or _method_spec(label, cells, settings, raw) for label in types]
            own_metrics = _own_metrics(settings, cells, raw)
        return cls(name, storage, settings, cells, method_specs, objectives, own_metrics)

    @property
    def folder(self) -> SweepFolder:
        return SweepFolder(self.storage / self.name)

    @property
    def seeds(self) -> dict[Phase, list[int]]:
        return {"search": self.settings.seeds.search, "final": self.settings.seeds.final}

    def with_stored_labels(self) -> "Plan":
        """Return the plan with literal labels if its folder began with those, so that no export or row is renamed."""
        with suppress(CorruptFileError, StorageError):  # the session reports these
            stored = {entry.label for entry in previous.scenarios} if (previous := self.folder.load_manifest()) else ()
            if any(cell.label != cell.literal_label and cell.literal_label in stored for cell in self.cells):
                return replace(self, cells=[replace(cell, label=cell.literal_label) for cell in self.cells])
        return self

    def prepare(self, *, dry_run: bool) -> Prepared:
        """Check the data, then the model, and only then download and decode them."""
        inputs = InputCache(download=False, skim=dry_run and not self.folder.root.exists(SweepFolder.MANIFEST))
        notes: list[str] = []

        @contextmanager
        def reading(cell: MatrixCell) -> Iterator[None]:
            with cell.with_source_location():
                try:
                    with under("scenario"):
                        yield
                except NotThereYet as error:
                    if not dry_run:
                        raise
                    notes.append(cell.raw.explain(error))

        for cell in self.cells:
            with reading(cell), suppress(NotDownloadedYet):
                cell.spec.check(inputs)
        warnings = self.check_methods(inputs)
        inputs.download = not dry_run
        notes += (self.check_methods(inputs) or []) if warnings is None else warnings
        scenarios: dict[str, Scenario] = {}
        for cell in self.cells:
            with reading(cell):
                scenarios[cell.label] = cell.spec.prepare(inputs)
        if key := self.own_metrics.key:
            scenarios = {label: one.with_metrics(self.own_metrics, key) for label, one in scenarios.items()}
        labels: dict[str, str] = {}
        for label, scenario in scenarios.items():
            if (first := labels.setdefault(scenario.key, label)) != label:
                with self.cells[0].raw.with_source_location():
                    raise BadValue(("matrix",), f"{first} and {label} are the same scenario. Keep one of them.")
        return Prepared(scenarios, list(dict.fromkeys(notes + inputs.notes)))

    def check_methods(self, inputs: InputCache) -> list[str] | None:
        """Check each method in each scenario. Return the warnings, or `None` if a model must be downloaded first."""
        warned: dict[str, list[str]] = {}
        for cell in self.cells:
            with cell.with_source_location("scenario"):
                try:
                    check = cell.spec.method_check(inputs)
                except NotDownloadedYet:
                    return None
            for spec in self.method_specs:
                with (
                    cell.with_source_location("methods", spec.label),
                    spec.type.wrap_user_errors("failed in its check"),
                ):
                    warnings = dict.fromkeys(map(check, spec.space.samples()))
                for warning in filter(None, warnings):
                    warned.setdefault(f"{spec.label}: {warning}", []).append(cell.label)
        return [
            text if len(labels) == len(self.cells) else f"{text} (Scenario {'; '.join(labels)}.)"
            for text, labels in warned.items()
        ]

    def manifest(self, scenarios: Mapping[str, Scenario]) -> Manifest:
        spec = self.cells[0].spec
        entries = []
        for cell in self.cells:
            if cell.label in scenarios:
                key, precision = scenarios[cell.label].key, scenarios[cell.label].precision
                settings = cell.spec.model_dump(exclude_none=True)
                labels = {"label": cell.label, "literal_label": cell.literal_label}
                entries.append(ScenarioEntry(**labels, key=key, settings=settings, precision=precision))
        methods, spaces = [], []
        for method in self.method_specs:
            searched = method.space.describe()
            inner = method.space.inner_ranges()
            methods.append(MethodEntry(label=method.label, type=method.type.name, searched=searched, inner=inner))
            spaces.append([method.label, method.type.key, method.space.fixed, searched])
        return Manifest(
            id=digest([[entry.key for entry in entries], spaces, self.seeds]),
            name=self.name,
            scenarios=entries,
            methods=methods,
            metrics=_metrics(self.cells) | self.own_metrics.describe(),
            own_metrics=self.own_metrics.key,
            own_metric_names={name: target.name for name, target in self.own_metrics.targets.items()},
            roles=spec.roles,
            objectives=self.objectives,
            require={name: Limit(**bounds.model_dump()) for name, bounds in self.settings.search.require.items()},
            seeds=self.seeds,
            resources=self.settings.resources.model_dump(),
        )


def _name(given: str | None, raw: RawConfig) -> str:
    name = given if given is not None else file_name(raw.path.stem) if raw.path else "sweep"
    if name.casefold() == ReferenceCache.FOLDER:
        raise BadValue(("name",), f"{name} is the folder of the shared reference models. Choose another name.")
    if name != name.strip(". ") or not 0 < len(name.encode()) <= 200 or not name.isprintable() or {*name} & {*"/\\"}:
        problem = "cannot be a folder's name. Use up to 200 bytes, no slashes, and no dot or space at either end."
        raise BadValue(("name",), problem)
    return name


def _metrics(cells: list[MatrixCell]) -> dict[str, Metric]:
    return {name: metric for cell in cells for name, metric in cell.spec.metrics.items()}


def _own_metrics(settings: Settings, cells: list[MatrixCell], raw: RawConfig) -> OwnMetrics:
    if settings.metrics and not isinstance(cells[0].spec, UnlearningSpec):
        raise BadValue(("metrics",), "are for one-shot and deletion scenarios. Remove them.")
    targets = {}
    for name, given in (settings.metrics or {}).items():
        with under("metrics", name):
            if not (name.isascii() and name.isidentifier()):
                raise BadValue((), "a metric's name has only letters, digits and underscores. Rename it.")
            if name in (*_metrics(cells), *_COLUMNS) or name.endswith("_std"):
                raise BadValue((), "the tables have a column of this name already. Rename it.")
            targets[name] = Target.find(given, raw.folders(("metrics", name)), "metric")
            check_signature(targets[name])
    return OwnMetrics(targets)


def _objectives(settings: Settings, cells: list[MatrixCell]) -> Objectives:
    spec = cells[0].spec
    known = dict.fromkeys(settings.metrics or (), Metric(description="")) | _metrics(cells)
    unmeasured = {
        metric: reason if cell.label == ONLY_SCENARIO else f"with {cell.label}, {reason}"
        for cell in cells
        for metric, reason in cell.spec.unmeasured().items()
    }
    for section in ("objectives", "require"):
        for metric in getattr(settings.search, section) or ():
            if metric not in known:
                raise BadValue(("search", section, metric), f"unknown metric. {suggest(metric, known)}")
            if metric in unmeasured:
                raise BadValue(("search", section, metric), f"cannot be measured: {unmeasured[metric]}. Remove it.")
    for metric, bounds in settings.search.require.items():
        most = known[metric].most
        if most is not None and max(bounds.min or 0, bounds.max or 0) > most:
            raise BadValue(("search", "require", metric), f"{metric} is never above {most:g}. Give it on that scale.")
    if settings.search.objectives:
        return dict(settings.search.objectives)
    for metric in unmeasured.keys() & spec.default_objectives.keys():
        if any(metric not in cell.spec.unmeasured() for cell in cells):
            problem = f"{metric} cannot be an objective of every scenario: {unmeasured[metric]}."
            raise BadValue(("matrix",), f"{problem} Split the sweep, or name search.objectives.")
    return {metric: direction for metric, direction in spec.default_objectives.items() if metric not in unmeasured}


def _check_labels(labels: list[str], kind: type[ScenarioSpec]) -> None:
    taken = {name: f"the reference model {name}" for name in kind.roles.names}
    for label in labels:
        if not label.strip() or not label.isprintable():
            raise BadValue(("methods", label), "a label must be one line of visible text. Rename it.")
        if other := taken.get(label.casefold()):
            raise BadValue(("methods", label), f"this label clashes with {other}. Rename or remove it.")
        taken[label.casefold()] = f"the method {label}"


def _method_spec(label: str, cells: list[MatrixCell], settings: Settings, raw: RawConfig) -> MethodSearchSpec:
    entry, kind = dict(settings.methods[label] or {}), type(cells[0].spec)
    pretrained = {cell.spec.is_pretrained for cell in cells}
    key = ("type",) if "type" in entry else ()
    with under("methods", label):
        try:
            method = MethodType.named(entry.pop("type", label), kind.method_base, raw.folders(("methods", label, *key)))
        except BadValue as error:
            labelled = " To keep this as a label, add `type`." if isinstance(error, UnknownMethod) and not key else ""
            raise BadValue(key, error.problem + labelled) from error
        with method.wrap_user_errors("failed on its options"):
            full = with_default_search(method.load(), entry, pretrained=all(pretrained))
            if len(pretrained) > 1 and full != with_default_search(method.load(), entry, pretrained=True):
                problem = "its learning rates differ for pretrained models, and the matrix has both kinds."
                raise BadValue(("search",), f"{problem} Give them here, or split the sweep.")
            space = Space.parse(method.load(), full)
        grid = settings.search.sampler == "grid"
        if grid:
            space.check_grid()
    trials = settings.search.trials or (space.size if grid else DEFAULT_TRIALS)
    return MethodSearchSpec(label, method, space, int(min(trials, space.size)))
