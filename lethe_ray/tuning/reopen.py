"""Opens one scenario of a finished sweep again, with its data, its reference models and its winners."""

from collections.abc import Sequence
from dataclasses import dataclass

from safetensors import SafetensorError

from lethe_ray.config.matrix import SCENARIO_TYPES
from lethe_ray.data.images import ImageSet
from lethe_ray.errors import BadValue, CorruptFileError, InputError, suggest, under
from lethe_ray.models.classifier import Classifier
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.unlearning import UnlearningScenario
from lethe_ray.storage import Folder
from lethe_ray.storage.records import SPLITS, ScenarioEntry, Split, SweepFolder
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.tuning.results import SweepResults, reported_phase


@dataclass(frozen=True)
class LoadedScenario:
    scenario: UnlearningScenario
    seed: int
    """The first seed that the sweep reports. It fixes the forget set."""
    split: Split
    parts: dict[str, ImageSet]
    references: dict[str, Classifier]
    winners: dict[str, Classifier]
    notes: list[str]

    @classmethod
    def open(
        cls,
        folder: SweepFolder,
        results: SweepResults,
        entry: ScenarioEntry,
        methods: Sequence[str],
        runtime: WorkerRuntime,
    ) -> "LoadedScenario":
        scenario = _scenario(entry)
        phase = reported_phase(results.manifest)
        seed = results.manifest.seeds[phase][0]
        cache = ReferenceCache(Folder(folder.root.location.rpartition("/")[0]))
        try:
            references = {name: scenario.reference_model(name, seed, cache, runtime) for name in scenario.compared_with}
        except (OSError, CorruptFileError) as error:
            raise InputError(
                f"the reference models of seed {seed} are missing or damaged in {ReferenceCache.FOLDER}/, beside the "
                "sweep's folder. Run the sweep again to train them."
            ) from error
        winners, notes = {}, []
        for method in methods:
            winner = results.winner(entry.key, method)
            runs = [run for run in winner.in_phase(phase) if run.seed == seed] if winner else []
            if runs and folder.weights.exists(name := SweepFolder.weights_name(runs[0].id)):
                try:
                    winners[method] = scenario.factory.restore(folder.weights.read(name)).to(runtime.device)
                except SafetensorError:
                    notes.append(f"{method} is left out: {folder.weights.path(name)} is damaged.")
            else:
                notes.append(f"{method} is left out: it has no winner with weights on seed {seed}.")
        split = SPLITS[phase]
        return cls(scenario, seed, split, scenario.parts(seed, split, runtime), references, winners, notes)


def _scenario(entry: ScenarioEntry) -> UnlearningScenario:
    try:
        with under("scenario"):
            scenario = SCENARIO_TYPES[entry.settings["type"]].parse(entry.settings).prepare(InputCache(download=True))
    except BadValue as error:
        raise InputError(f"the sweep's inputs cannot be opened again: {error}") from error
    scenario = scenario.in_precision(entry.precision) if entry.precision else scenario
    if scenario.key != entry.key:
        raise InputError("the sweep's data or starting weights have changed since it ran. Run it again first.")
    assert isinstance(scenario, UnlearningScenario)
    return scenario


def chosen(option: str, given: Sequence[str], known: list[str]) -> list[str]:
    """Return the labels that the user has given, or all known ones if none were given."""
    for label in given:
        if label not in known:
            raise InputError(f"{option} {label}: the sweep has no such label. {suggest(label, known)}")
    return list(dict.fromkeys(given)) or known
