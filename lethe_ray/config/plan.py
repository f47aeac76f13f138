"""Turns a sweep file into a plan. Cheap checks come first, so most mistakes are refused before data is read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from lethe_ray.config.matrix import ONLY_SCENARIO, MatrixCell, matrix_cells
from lethe_ray.config.raw import RawConfig
from lethe_ray.config.settings import DEFAULT_TRIALS, Settings
from lethe_ray.config.space import Space
from lethe_ray.errors import BadValue, InputError, NotDownloadedYet, NotThereYet, suggest, under
from lethe_ray.methods.method_type import MethodType, UnknownMethod
from lethe_ray.methods.registry import BUILT_IN
from lethe_ray.options import check_paths
from lethe_ray.scenarios.base import InputCache, Scenario, ScenarioSpec
from lethe_ray.storage import Folder, digest, file_name
from lethe_ray.storage.records import Limit, Manifest, MethodEntry, Objectives, Phase, ScenarioEntry, SweepFolder
from lethe_ray.storage.references import ReferenceCache


@dataclass(frozen=True)
class MethodSearchSpec:
    label: str
    type: MethodType
    space: Space
    budget: int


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
            specs = {label: _method_spec(label, kind, settings, raw) for label in types if types[label] in BUILT_IN}
            for cell in cells if need_paths else ():
                with cell.with_source_location("scenario"):
                    check_paths(cell.spec)
            # A user's method comes last, since its module imports torch.
            method_specs = [specs.get(label) or _method_spec(label, kind, settings, raw) for label in types]
        return cls(name, storage, settings, cells, method_specs, objectives)

    @property
    def folder(self) -> SweepFolder:
        return SweepFolder(self.storage / self.name)

    @property
    def seeds(self) -> dict[Phase, list[int]]:
        return {"search": self.settings.seeds.search, "final": self.settings.seeds.final}

    def prepare(self, *, dry_run: bool) -> Prepared:
        """Check the data, then the model, and only then download and decode them."""
        inputs = InputCache(download=False)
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
                entries.append(ScenarioEntry(label=cell.label, key=key, settings=settings, precision=precision))
        methods, spaces = [], []
        for method in self.method_specs:
            searched = method.space.describe()
            methods.append(MethodEntry(label=method.label, type=method.type.name, searched=searched))
            spaces.append([method.label, method.type.key, method.space.fixed, searched])
        return Manifest(
            id=digest([[entry.key for entry in entries], spaces, self.seeds]),
            name=self.name,
            scenarios=entries,
            methods=methods,
            metrics=spec.metrics,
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


def _objectives(settings: Settings, cells: list[MatrixCell]) -> Objectives:
    spec = cells[0].spec
    unmeasured = {
        metric: reason if cell.label == ONLY_SCENARIO else f"with {cell.label}, {reason}"
        for cell in cells
        for metric, reason in cell.spec.unmeasured().items()
    }
    for section in ("objectives", "require"):
        for metric in getattr(settings.search, section) or ():
            if metric not in spec.metrics:
                raise BadValue(("search", section, metric), f"unknown metric. {suggest(metric, spec.metrics)}")
            if metric in unmeasured:
                raise BadValue(("search", section, metric), f"cannot be measured: {unmeasured[metric]}. Remove it.")
    for metric, bounds in settings.search.require.items():
        most = spec.metrics[metric].most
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


def _method_spec(label: str, kind: type[ScenarioSpec], settings: Settings, raw: RawConfig) -> MethodSearchSpec:
    entry = dict(settings.methods[label] or {})
    key = ("type",) if "type" in entry else ()
    with under("methods", label):
        try:
            method = MethodType.named(entry.pop("type", label), kind.method_base, raw.folders(("methods", label, *key)))
        except BadValue as error:
            labelled = " To keep this as a label, add `type`." if isinstance(error, UnknownMethod) and not key else ""
            raise BadValue(key, error.problem + labelled) from error
        with method.wrap_user_errors("failed on its options"):
            space = Space.parse(method.load(), entry)
        grid = settings.search.sampler == "grid"
        if grid:
            space.check_grid()
    trials = settings.search.trials or (space.size if grid else DEFAULT_TRIALS)
    return MethodSearchSpec(label, method, space, int(min(trials, space.size)))
