"""Groups records into trials, and finds the Pareto fronts and the winners. Only validation metrics decide either."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from lethe_ray.errors import CorruptFileError, InputError, StorageError, SweepError
from lethe_ray.storage import Folder
from lethe_ray.storage.records import Manifest, Objectives, Phase, Record, Status, SweepFolder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One set of options, with its runs on the search seeds and on any final seeds."""

    id: str
    method: str
    number: int
    runs: list[Record]
    status: Status | None
    """The status over the search seeds, or `None` until it has run on all of them."""
    metrics: dict[str, float]
    """The means over the search seeds. It is empty unless all those runs succeeded."""

    @classmethod
    def of(cls, records: Iterable[Record], manifest: Manifest) -> "Trial":
        runs = sorted(records, key=lambda run: (run.phase != "search", manifest.seeds[run.phase].index(run.seed)))
        searched = [run for run in runs if run.phase == "search"]
        status: Status | None = None
        if len(searched) == len(manifest.seeds["search"]):
            statuses = {run.status for run in searched}
            status = "diverged" if "diverged" in statuses else "failed" if "failed" in statuses else "ok"
        metrics = means(searched) if status == "ok" else {}
        return cls(runs[0].trial or "", runs[0].method, runs[0].number or 0, runs, status, metrics)

    def in_phase(self, phase: Phase) -> list[Record]:
        return [run for run in self.runs if run.phase == phase]

    def usable(self, manifest: Manifest) -> bool:
        return manifest.objectives.keys() <= self.metrics.keys()

    def may_win(self, manifest: Manifest) -> bool:
        limits = manifest.require.items()
        return self.usable(manifest) and all(
            name in self.metrics and limit.excess(self.metrics[name]) == 0 for name, limit in limits
        )

    def exported_run(self, manifest: Manifest) -> Record | None:
        return next((run for run in self.in_phase(reported_phase(manifest)) if run.status == "ok"), None)


def means(runs: Sequence[Record]) -> dict[str, float]:
    """Return the mean of each metric that all the runs have."""
    names = [name for name in runs[0].metrics if all(name in run.metrics for run in runs)] if runs else []
    return {name: fmean(run.metrics[name] for run in runs) for name in names}


def reported_phase(manifest: Manifest) -> Phase:
    return "final" if manifest.seeds["final"] else "search"


def pick_winner(trials: Iterable[Trial], manifest: Manifest) -> Trial | None:
    """Return the best trial by the first objective. Later objectives, and then the earlier trial, break a tie."""
    eligible = (trial for trial in trials if trial.may_win(manifest))
    return min(eligible, key=lambda trial: (as_costs(trial.metrics, manifest.objectives), trial.number), default=None)


def as_costs(metrics: Mapping[str, float], objectives: Objectives) -> tuple[float, ...]:
    """Return the objectives' values in order, signed so that lower is better."""
    return tuple(metrics[name] if direction == "min" else -metrics[name] for name, direction in objectives.items())


def front(costs: Sequence[Sequence[float]]) -> list[int]:
    """Return the indices of the non-dominated points, in order of their costs. Equal points are all kept."""
    points = np.array(costs, dtype=float)
    kept: list[int] = []
    # Whatever dominates a point sorts before it, so comparing with the front so far is enough.
    for index in sorted(range(len(costs)), key=lambda index: tuple(costs[index])):
        others = points[kept]
        if not ((others <= points[index]).all(axis=1) & (others < points[index]).any(axis=1)).any():
            kept.append(index)
    return kept


def front_of(trials: Sequence[Trial], objectives: Objectives) -> list[Trial]:
    return [trials[index] for index in front([as_costs(trial.metrics, objectives) for trial in trials])]


class SweepResults:
    """The records that count for a manifest, grouped into trials and reference runs."""

    def __init__(self, manifest: Manifest, records: Iterable[Record], unreadable: Iterable[Exception] = ()) -> None:
        self.manifest = manifest
        self.warnings = [f"{error}. It is left out." for error in unreadable]
        self.records = sorted(filter(manifest.covers, records), key=lambda record: record.finished_at)
        groups: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
        self._references: dict[tuple[str, str, Phase], list[Record]] = defaultdict(list)
        for record in self.records:
            if record.trial is None:
                self._references[record.scenario, record.method, record.phase].append(record)
            else:
                groups[record.scenario, record.method, record.trial].append(record)
        self._trials: dict[tuple[str, str], list[Trial]] = defaultdict(list)
        for (scenario, method, _), runs in groups.items():
            self._trials[scenario, method].append(Trial.of(runs, manifest))

    def trials(self, scenario: str, method: str) -> list[Trial]:
        return sorted(self._trials[scenario, method], key=lambda trial: (trial.number, trial.id))

    def usable(self, scenario: str) -> list[Trial]:
        """Return the trials, of all methods, that have a value for every objective."""
        trials = (trial for method in self.manifest.methods for trial in self.trials(scenario, method.label))
        return [trial for trial in trials if trial.usable(self.manifest)]

    def winner(self, scenario: str, method: str) -> Trial | None:
        return pick_winner(self._trials[scenario, method], self.manifest)

    def reference(self, scenario: str, name: str, phase: Phase) -> list[Record]:
        seeds = self.manifest.seeds[phase]
        return sorted(self._references[scenario, name, phase], key=lambda run: seeds.index(run.seed))


def open_sweep(location: str | os.PathLike[str]) -> tuple[SweepFolder, SweepResults]:
    """Read the sweep in a folder, at an s3:// address or in the output of `lethe-ray unlearn`."""
    folder = SweepFolder(Folder.at(location))
    if not folder.root.is_local:
        folder.root.check_usable()
    try:
        if folder.root.exists(f"{SweepFolder.IN_REQUEST}/{SweepFolder.MANIFEST}") and not folder.load_manifest():
            folder = SweepFolder(folder.root / SweepFolder.IN_REQUEST)
        if (manifest := folder.load_manifest()) is None:
            raise InputError(f"{location} holds no sweep. Give a sweep's own folder, which is <storage>/<name>.")
        results = SweepResults(manifest, *folder.load_all())
    except CorruptFileError as error:
        raise InputError(f"{error}. Run the sweep again to restore it; finished runs are kept.") from error
    except StorageError as error:
        raise SweepError(f"{error}.") from error
    for warning in results.warnings:
        logger.warning(warning)
    return folder, results
