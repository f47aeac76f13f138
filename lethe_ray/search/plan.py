"""From a sweep file to a checked plan. Cheap checks come first, so most mistakes are refused before data is read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from lethe_ray.errors import BadValue, InputError, NotDownloadedYet, NotThereYet, suggest, under
from lethe_ray.records import Direction, Limit, Manifest, MethodEntry, Phase, ScenarioEntry, SpeedEntry, SweepFolder
from lethe_ray.scenario import Inputs, Scenario, ScenarioSpec
from lethe_ray.search.cases import ONLY_SCENARIO, Case, cases_of
from lethe_ray.search.document import Document
from lethe_ray.search.method_type import MethodType, UnknownMethod
from lethe_ray.search.settings import DEFAULT_TRIALS, Settings
from lethe_ray.search.space import Space
from lethe_ray.storage import Folder, digest, file_name
from lethe_ray.training.references import ReferenceCache


@dataclass(frozen=True)
class Contender:
    label: str
    type: MethodType
    space: Space
    budget: int


@dataclass(frozen=True)
class Prepared:
    scenarios: dict[str, Scenario]
    """By label. A dry run leaves out those whose inputs are not there yet."""
    notes: list[str]


@dataclass(frozen=True)
class Plan:
    name: str
    storage: Folder
    settings: Settings
    cases: list[Case]
    contenders: list[Contender]
    objectives: dict[str, Direction]

    @classmethod
    def of(cls, document: Document, settings: Settings) -> "Plan":
        with document.explaining():
            name = _name(settings.name, document)
            try:
                storage = Folder.at(settings.storage)
            except InputError as error:
                raise BadValue(("storage",), str(error)) from None
            cases = cases_of(document, settings.matrix or {})
            kind = type(cases[0].spec)
            _check_labels(list(settings.methods), kind)
            contenders = [_contender(label, kind, settings, document) for label in settings.methods]
            objectives = _objectives(settings, cases)
        return cls(name, storage, settings, cases, contenders, objectives)

    @property
    def folder(self) -> SweepFolder:
        return SweepFolder(self.storage / self.name)

    @property
    def seeds(self) -> dict[Phase, list[int]]:
        return {"search": self.settings.seeds.search, "final": self.settings.seeds.final}

    def prepare(self, *, dry_run: bool, inputs: Inputs | None = None) -> Prepared:
        """Looks at the data, then at the model, and only then downloads and decodes."""
        inputs = inputs or Inputs(download=False)
        notes: list[str] = []

        @contextmanager
        def reading(case: Case) -> Iterator[None]:
            with case.explaining():
                try:
                    with under("scenario"):
                        yield
                except NotThereYet as error:
                    if not dry_run:
                        raise
                    notes.append(case.document.explain(error))

        for case in self.cases:
            with reading(case), suppress(NotDownloadedYet):
                case.spec.check(inputs)
        warnings = self._check_methods(inputs)
        inputs.download = not dry_run
        notes += (self._check_methods(inputs) or []) if warnings is None else warnings
        scenarios: dict[str, Scenario] = {}
        for case in self.cases:
            with reading(case):
                scenarios[case.label] = case.spec.prepare(inputs)
        labels: dict[str, str] = {}
        for label, scenario in scenarios.items():
            if (first := labels.setdefault(scenario.key, label)) != label:
                with self.cases[0].document.explaining():
                    raise BadValue(("matrix",), f"{first} and {label} are the same scenario. Keep one of them.")
        return Prepared(scenarios, list(dict.fromkeys(notes + inputs.notes)))

    def _check_methods(self, inputs: Inputs) -> list[str] | None:
        """Returns the warnings, or `None` if a model has first to be downloaded.

        A warning that does not hold for every scenario names those for which it does.
        """
        warned: dict[str, list[str]] = {}
        for case in self.cases:
            with case.explaining("scenario"):
                try:
                    check = case.spec.method_check(inputs)
                except NotDownloadedYet:
                    return None
            for contender in self.contenders:
                with case.explaining("methods", contender.label), contender.type.blaming("failed in its check"):
                    warnings = dict.fromkeys(map(check, contender.space.samples()))
                for warning in filter(None, warnings):
                    warned.setdefault(f"{contender.label}: {warning}", []).append(case.label)
        return [
            text if len(labels) == len(self.cases) else f"{text} (Scenario {'; '.join(labels)}.)"
            for text, labels in warned.items()
        ]

    def manifest(self, scenarios: Mapping[str, Scenario]) -> Manifest:
        kind = type(self.cases[0].spec)
        entries = [
            ScenarioEntry(
                label=case.label,
                key=scenarios[case.label].key,
                settings=case.spec.model_dump(exclude_none=True),
                precision=scenarios[case.label].precision,
            )
            for case in self.cases
            if case.label in scenarios
        ]
        spaces = [[one.label, one.type.key, one.space.fixed, one.space.describe()] for one in self.contenders]
        methods = [
            MethodEntry(label=one.label, type=one.type.name, searched=one.space.describe()) for one in self.contenders
        ]
        return Manifest(
            id=digest([[entry.key for entry in entries], spaces, self.seeds]),
            name=self.name,
            scenarios=entries,
            methods=methods,
            metrics=dict(kind.metrics),
            yardsticks=kind.yardsticks,
            objectives=self.objectives,
            require={name: Limit(**bounds.model_dump()) for name, bounds in self.settings.search.require.items()},
            seeds=self.seeds,
            speed=SpeedEntry(precision=self.settings.resources.precision, compile=self.settings.resources.compile),
        )


def _name(given: str | None, document: Document) -> str:
    name = given if given is not None else file_name(document.path.stem) if document.path else "sweep"
    if name.casefold() == ReferenceCache.FOLDER:
        raise BadValue(("name",), f"{name} is the folder of the shared reference models. Choose another name.")
    if name != name.strip(". ") or not 0 < len(name.encode()) <= 200 or not name.isprintable() or {*name} & {*"/\\"}:
        raise BadValue(
            ("name",), "cannot be a folder's name. Use up to 200 bytes, no slashes, and no dot or space at either end."
        )
    return name


def _objectives(settings: Settings, cases: list[Case]) -> dict[str, Direction]:
    kind = type(cases[0].spec)
    unmeasured = {
        metric: reason if case.label == ONLY_SCENARIO else f"with {case.label}, {reason}"
        for case in cases
        for metric, reason in case.spec.unmeasured().items()
    }
    for section in ("objectives", "require"):
        for metric in getattr(settings.search, section) or ():
            if metric not in kind.metrics:
                raise BadValue(("search", section, metric), f"unknown metric. {suggest(metric, kind.metrics)}")
            if metric in unmeasured:
                raise BadValue(("search", section, metric), f"cannot be measured: {unmeasured[metric]}. Remove it.")
    for metric, bounds in settings.search.require.items():
        most = kind.metrics[metric].most
        if most is not None and max(bounds.min or 0, bounds.max or 0) > most:
            raise BadValue(("search", "require", metric), f"{metric} is never above {most:g}. Give it on that scale.")
    if settings.search.objectives:
        return dict(settings.search.objectives)
    for metric in unmeasured.keys() & kind.default_objectives.keys():
        if any(metric not in case.spec.unmeasured() for case in cases):
            raise BadValue(
                ("matrix",),
                f"{metric} cannot be an objective of every scenario: {unmeasured[metric]}. "
                "Split the sweep, or name search.objectives.",
            )
    return {metric: way for metric, way in kind.default_objectives.items() if metric not in unmeasured}


def _check_labels(labels: list[str], kind: type[ScenarioSpec]) -> None:
    taken = {name: f"the reference model {name}" for name in kind.yardsticks.names}
    for label in labels:
        if not label.strip() or not label.isprintable():
            raise BadValue(("methods", label), "a label must be one line of visible text. Rename it.")
        if label.casefold() in taken:
            raise BadValue(
                ("methods", label), f"this label clashes with {taken[label.casefold()]}. Rename or remove it."
            )
        taken[label.casefold()] = f"the method {label}"


def _contender(label: str, kind: type[ScenarioSpec], settings: Settings, document: Document) -> Contender:
    entry = dict(settings.methods[label] or {})
    key = ("type",) if "type" in entry else ()
    with under("methods", label):
        try:
            method = MethodType.named(entry.pop("type", label), kind, document.folders(("methods", label, *key)))
        except BadValue as error:
            labelled = " To keep this as a label, add `type`." if isinstance(error, UnknownMethod) and not key else ""
            raise BadValue(key, error.problem + labelled) from error
        with method.blaming("failed on its options"):
            space = Space.parse(method.load(), entry)
        grid = settings.search.sampler == "grid"
        if grid:
            space.check_grid()
    trials = settings.search.trials or (space.size if grid else DEFAULT_TRIALS)
    return Contender(label, method, space, int(min(trials, space.size)))
