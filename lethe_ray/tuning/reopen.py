"""Opens one scenario of a finished sweep again, with its data, its reference models and its winners."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import SafetensorError
from torch import nn

from lethe_ray.config.matrix import SCENARIO_TYPES
from lethe_ray.data.images import ImageSet
from lethe_ray.errors import BadValue, CorruptFileError, InputError, suggest, under
from lethe_ray.evaluation.own_metrics import OwnMetrics
from lethe_ray.models.classifier import Classifier
from lethe_ray.options import map_paths
from lethe_ray.scenarios.base import InputCache, Scenario, ScenarioSpec
from lethe_ray.scenarios.deletion.scenario import Deletion
from lethe_ray.scenarios.deletion.spec import DeletionSpec
from lethe_ray.scenarios.unlearning import UnlearningScenario
from lethe_ray.storage import Folder
from lethe_ray.storage.receipts import MODEL, RECEIPT, Receipt, sha256_of
from lethe_ray.storage.records import SPLITS, Manifest, ScenarioEntry, Split, SweepFolder
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.tuning.results import SweepResults, reported_phase


class NoWeights(InputError):
    """A method has no winner whose weights are stored and whole."""


class Reopened:
    """A scenario whose inputs have been read again, and found to be those that the sweep had."""

    def __init__(
        self, folder: SweepFolder, results: SweepResults, entry: ScenarioEntry, runtime: WorkerRuntime
    ) -> None:
        self.folder, self.results, self.entry, self.runtime = folder, results, entry, runtime
        self.scenario = _scenario(entry, results.manifest, folder)
        self.phase = reported_phase(results.manifest)
        self.seeds, self.split = results.manifest.seeds[self.phase], SPLITS[self.phase]
        self.cache = ReferenceCache(Folder(folder.root.location.rpartition("/")[0]))

    def model(self, name: str, seed: int) -> nn.Module:
        """Return a reference model, or a method's winner, in evaluation mode."""
        if name in self.results.manifest.roles.names:
            try:
                return self.scenario.reference_model(name, seed, self.cache, self.runtime).eval()
            except (OSError, CorruptFileError) as error:
                raise InputError(
                    f"the reference models of seed {seed} are missing or damaged in {ReferenceCache.FOLDER}/, beside "
                    "the sweep's folder. Run the sweep again to train them."
                ) from error
        winner, weights = self.results.winner(self.entry.key, name), self.folder.weights
        runs = [run for run in winner.in_phase(self.phase) if run.seed == seed] if winner else []
        if runs and (exported := self._exported(runs[0].id)):
            return exported.to(self.runtime.device).eval()
        if not (runs and weights.exists(file := SweepFolder.weights_name(runs[0].id))):
            raise NoWeights(f"{name} has no winner with weights on seed {seed}.")
        try:
            return self.scenario.restore(weights.read(file)).to(self.runtime.device).eval()
        except (SafetensorError, ValueError, KeyError) as error:
            raise NoWeights(f"{weights.path(file)} is damaged.") from error

    def _exported(self, record: str) -> nn.Module | None:
        """Return the model that `lethe-ray unlearn` exported from this run, which has no other weights."""
        if not (isinstance(self.scenario, Deletion) and self.folder.root.is_local):
            return None
        path = Path(self.folder.root.location).parent / MODEL
        request = Folder(str(path.parent))
        try:
            receipt = Receipt.load(request, RECEIPT)
        except (FileNotFoundError, CorruptFileError):
            return None
        if receipt.record != record or receipt.is_of_first_release:
            return None
        for name, sha256 in receipt.weights_after.items():
            if not ((request / MODEL).exists(name) and sha256_of((request / MODEL).read(name)) == sha256):
                raise NoWeights(f"{path / name} is missing or damaged.")
        spec = _followed(DeletionSpec.parse(self.entry.settings), self.folder)
        assert isinstance(spec, DeletionSpec)
        exported = spec.exported(path, next(iter(receipt.weights_after))).trained_model(InputCache(download=True))
        return replace(self.scenario.factory, pretrained=exported.factory.pretrained).build()

    def winners(self, methods: Sequence[str], seed: int) -> tuple[dict[str, nn.Module], list[str]]:
        """Return the winners that can be loaded, and a note for each other one."""
        winners, notes = {}, []
        for method in methods:
            try:
                winners[method] = self.model(method, seed)
            except NoWeights as error:
                notes.append(f"{method} is left out: {str(error).replace(f'{method} has', 'it has', 1)}")
        return winners, notes


@dataclass(frozen=True)
class LoadedScenario:
    """The models and images of a one-shot or deletion scenario."""

    scenario: UnlearningScenario
    seed: int
    """The first seed that the sweep reports. It fixes the forget set."""
    split: Split
    parts: dict[str, ImageSet]
    references: dict[str, Classifier]
    winners: dict[str, Classifier]
    notes: list[str]

    @classmethod
    def of(cls, opened: Reopened, methods: Sequence[str]) -> "LoadedScenario":
        scenario, seed = opened.scenario, opened.seeds[0]
        assert isinstance(scenario, UnlearningScenario)
        references, (winners, notes) = (
            {name: opened.model(name, seed) for name in scenario.compared_with},
            opened.winners(methods, seed),
        )
        models = (
            {name: model for name, model in group.items() if isinstance(model, Classifier)}
            for group in (references, winners)
        )
        parts = scenario.parts(seed, opened.split, opened.runtime)
        return cls(scenario, seed, opened.split, parts, next(models), next(models), notes)


def _scenario(entry: ScenarioEntry, manifest: Manifest, folder: SweepFolder) -> Scenario:
    if entry.settings.get("from_python"):
        raise InputError("its model and images came from Python and are not stored, so they cannot be opened again.")
    inputs = InputCache(download=True)
    with suppress(InputError):  # the second attempt raises it again, unless only the inference was the cause
        if (scenario := _prepared(entry, manifest, folder, inputs)).key == entry.key:
            return scenario
    inputs.infer = False
    if (scenario := _prepared(entry, manifest, folder, inputs)).key != entry.key:
        raise InputError("the sweep's data or starting weights have changed since it ran. Run it again first.")
    return scenario


def _prepared(entry: ScenarioEntry, manifest: Manifest, folder: SweepFolder, inputs: InputCache) -> Scenario:
    try:
        with under("scenario"):
            spec = SCENARIO_TYPES[entry.settings["type"]].parse(entry.settings)
            scenario = _followed(spec, folder).prepare(inputs)
    except BadValue as error:
        advice = "If they have moved, move the results with them, or run the sweep again with their new paths."
        raise InputError(f"the sweep's inputs cannot be opened again: {error} {advice}") from error
    if manifest.own_metrics:
        scenario = scenario.with_metrics(OwnMetrics(), manifest.own_metrics)
    return scenario.in_precision(entry.precision) if entry.precision else scenario


def _followed(spec: ScenarioSpec, folder: SweepFolder) -> ScenarioSpec:
    """Find the inputs that have moved with the results. The scenario's key then proves that they are the same."""
    missing: set[Path] = set()

    def note(key: object, kind: object, path: str) -> str:
        missing.update([Path(path)] if Path(path).is_absolute() and not Path(path).exists() else [])
        return path

    map_paths(spec, note)
    around = [*(Path(folder.root.location).parents if folder.root.is_local else ()), Path.cwd()]
    moves: list[dict[str, str]] = []
    for old, new in itertools.product(sorted({top for path in missing for top in (path, *path.parents)}), around):
        places = {path: new / path.relative_to(old) for path in missing if path.is_relative_to(old)}
        moves.append({str(path): str(place) for path, place in places.items() if place.exists()})
    moves.sort(key=len, reverse=True)  # one name, such as `model`, may also fit a folder of the results
    return map_paths(spec, lambda key, kind, path: next((move[path] for move in moves if path in move), path))


def chosen(option: str, given: Sequence[str], known: list[str]) -> list[str]:
    """Return the labels that the user has given, or all known ones if none were given."""
    for label in given:
        if label not in known:
            raise InputError(f"{option} {label}: the sweep has no such label. {suggest(label, known)}")
    return list(dict.fromkeys(given)) or known


def chosen_scenarios(option: str, given: Sequence[str], manifest: Manifest) -> list[ScenarioEntry]:
    """Return the scenarios with these labels, in either spelling, or all if none were given."""
    readable = {entry.literal_label: entry.label for entry in manifest.scenarios}
    labels = chosen(option, [readable.get(one, one) for one in given], [entry.label for entry in manifest.scenarios])
    return [entry for entry in manifest.scenarios if entry.label in labels]
