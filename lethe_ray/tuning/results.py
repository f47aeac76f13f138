"""Records grouped into trials, with the fronts and the winners. Only validation figures decide either."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from lethe_ray.errors import CorruptFileError, InputError, StorageError, SweepError
from lethe_ray.storage import Folder
from lethe_ray.storage.records import Direction, Manifest, Phase, Record, Status, SweepFolder
from lethe_ray.tuning.pareto import as_costs, front

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One set of options, with its runs on the search seeds and on any final seeds."""

    id: str
    method: str
    number: int
    runs: list[Record]
    status: Status | None
    """`None` until it has run on every search seed."""
    metrics: dict[str, float]
    """Means over the search seeds, if all of them went well."""

    @classmethod
    def of(cls, records: Iterable[Record], manifest: Manifest) -> "Trial":
        runs = sorted(records, key=lambda run: (run.phase != "search", manifest.seeds[run.phase].index(run.seed)))
        searched = [run for run in runs if run.phase == "search"]
        status: Status | None = None
        if len(searched) == len(manifest.seeds["search"]):
            statuses = {run.status for run in searched}
            status = "diverged" if "diverged" in statuses else "failed" if "failed" in statuses else "ok"
        first = runs[0]
        return cls(
            first.trial or "", first.method, first.number or 0, runs, status, means(searched) if status == "ok" else {}
        )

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
    """Of the metrics that every one of the runs has."""
    names = [name for name in runs[0].metrics if all(name in run.metrics for run in runs)] if runs else []
    return {name: fmean(run.metrics[name] for run in runs) for name in names}


def reported_phase(manifest: Manifest) -> Phase:
    return "final" if manifest.seeds["final"] else "search"


def pick_winner(trials: Iterable[Trial], manifest: Manifest) -> Trial | None:
    """The best by the first objective. Later objectives, and then the earlier trial, break a tie."""
    eligible = (trial for trial in trials if trial.may_win(manifest))
    return min(eligible, key=lambda trial: (as_costs(trial.metrics, manifest.objectives), trial.number), default=None)


def front_of(trials: Sequence[Trial], objectives: Mapping[str, Direction]) -> list[Trial]:
    return [trials[place] for place in front([as_costs(trial.metrics, objectives) for trial in trials])]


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
        """Of every method."""
        trials = (trial for method in self.manifest.methods for trial in self.trials(scenario, method.label))
        return [trial for trial in trials if trial.usable(self.manifest)]

    def winner(self, scenario: str, method: str) -> Trial | None:
        return pick_winner(self._trials[scenario, method], self.manifest)

    def reference(self, scenario: str, name: str, phase: Phase) -> list[Record]:
        return sorted(
            self._references[scenario, name, phase], key=lambda run: self.manifest.seeds[phase].index(run.seed)
        )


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
