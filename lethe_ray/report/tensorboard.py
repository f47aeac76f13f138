"""Keeps `tensorboard/` in step with the records.

A running TensorBoard never reads a run's hyperparameters twice, but it does drop a run whose folder is gone. So a
run's name ends in a hash of its row, and a trial that leaves the front moves to a new folder.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from lethe_ray.report import events
from lethe_ray.report.events import Entry
from lethe_ray.report.grids import sheets
from lethe_ray.report.tables import summary_rows, trial_rows
from lethe_ray.report.verdict import basis, verdict
from lethe_ray.storage import Folder, digest, file_name
from lethe_ray.storage.records import Curves, Manifest, Record, Scalar
from lethe_ray.tuning.results import SweepResults

_SUFFIX = ".lethe_ray"
_RUNNING = "running"


class EventWriter:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._files = {name for name in folder.files() if name.endswith(_SUFFIX)}
        self._live: dict[str, tuple[str, int]] = {}

    def update(self, results: SweepResults) -> None:
        manifest = results.manifest
        rows = trial_rows(results)
        hparams = {record.id: _hparams(row) for record, row in rows}
        wanted: dict[str, Callable[[], bytes]] = {}
        for record, row in rows:
            trial = "" if record.number is None else f"{record.number:03}-"
            name = f"{record.phase}-{trial}seed{record.seed}{'-front' if row['on_front'] else ''}"
            stamp = digest([record.id, record.finished_at, hparams[record.id]])[:6]
            run = _place(manifest, row["scenario"], file_name(record.method), f"{name}-{stamp}")
            wanted[_file(run, 0)] = partial(_run_file, record, run, hparams[record.id])
        columns, leading = _columns(hparams.values()), _leading_columns(manifest)
        metrics = [f"result/{name}" for name in dict.fromkeys([*manifest.objectives, *manifest.metrics])]
        wanted[_file(f"hparams-{digest([columns, leading, metrics])[:6]}", 0)] = lambda: events.event_file(
            [(0, events.hparams_columns(columns, leading, metrics))], time.time()
        )
        rules = digest({"id": manifest.id} | manifest.rules)
        for entry in manifest.scenarios:
            times = [record.finished_at for record in results.records if record.scenario == entry.key]
            run = _place(manifest, entry.label, f"summary-{rules[:6]}")
            name = _file(run, int(1000 * max(times, default=0)))
            wanted[name] = partial(_summary_file, results, entry.key, len(times))
        runs = {PurePosixPath(name).parent for name in wanted} | {PurePosixPath(run) for run, _ in self._live.values()}
        for name in [name for name in self._files if PurePosixPath(name).parent not in runs]:
            self._folder.remove(name)
            self._files.remove(name)
        for name, make in wanted.items():
            if name not in self._files:
                self._write(name, make())

    def show_live(self, job: str, title: str, epochs: int, curves: Curves) -> None:
        """Adds what is new in the curves of a job in progress."""
        run, shown = self._live.get(job, (f"{_RUNNING}/{file_name(title.replace('#', ''))}-{job[:6]}", 0))
        if epochs > shown:
            fresh = {tag: [point for point in points if point[0] > shown] for tag, points in curves.items()}
            self._write(_file(run, epochs), events.event_file(events.scalars(fresh), time.time()))
            self._live[job] = run, epochs

    def end_live(self, job: str | None = None) -> None:
        """The next `update` removes the curves of this job, or of all."""
        self._live = {other: state for other, state in self._live.items() if job not in (None, other)}

    def _write(self, name: str, content: bytes) -> None:
        self._folder.write(name, content)
        self._files.add(name)


def _place(manifest: Manifest, scenario: str, *parts: str) -> str:
    return "/".join([file_name(scenario), *parts] if len(manifest.scenarios) > 1 else parts)


def _file(run: str, order: int) -> str:
    return f"{run}/events.out.tfevents.{order:014}{_SUFFIX}"


def _hparams(row: Mapping[str, Any]) -> dict[str, Scalar]:
    names = {"method", "on_front", "phase", "status", "winner", "seed", "scenario", "trial"}
    return {
        name: value
        for name, value in row.items()
        if value is not None and (name in names or name.startswith("params/"))
    }


def _columns(rows: Iterable[Mapping[str, Scalar]]) -> dict[str, list[Scalar]]:
    seen: dict[str, set[Scalar]] = {"on_front": {False, True}}
    for row in rows:
        for name, value in row.items():
            seen.setdefault(name, set()).add(value if isinstance(value, bool | str) else 0)
    return {name: sorted(values, key=str) for name, values in seen.items()}


def _leading_columns(manifest: Manifest) -> list[str]:
    """With `method` and `on_front`, the first searched options in the sweep file."""
    searched = dict.fromkeys(f"params/{name}" for method in manifest.methods for name in method.searched)
    return ["method", "on_front", *list(searched)[:3]]


def _run_file(record: Record, run: str, hparams: Mapping[str, Scalar]) -> bytes:
    last = max((points[-1][0] for points in record.curves.values()), default=0)
    results = {f"result/{name}": [(last, value)] for name, value in record.metrics.items()}
    row = events.hparams_row(hparams, run, record.finished_at)
    return events.event_file([(0, row), *events.scalars(record.curves | results)], record.finished_at)


def _summary_file(results: SweepResults, scenario: str, step: int) -> bytes:
    manifest = results.manifest
    summary = summary_rows(results, scenario)
    lines = [[line.method, *(line.cell(*named) for named in manifest.metrics.items())] for line in summary]
    paragraphs = [events.as_text(" ".join(verdict(results, scenario))), events.as_text(basis(manifest))]
    table = events.markdown_table(["method", *manifest.metrics], lines)
    entries: list[Entry] = [(step, events.text("summary", "\n\n".join([*paragraphs, table])))]
    for sheet in sheets(summary):
        tag = f"{sheet.name.capitalize()}/{sheet.method}"
        if sheet.grid.shaded:
            entries.append((step, events.image(tag, sheet.picture)))
        else:
            entries.append((step, events.text(tag, events.markdown_table(sheet.header, sheet.rows))))
    return events.event_file(entries, time.time(), listed_first=True)
