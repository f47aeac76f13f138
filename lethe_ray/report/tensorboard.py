"""Keeps `tensorboard/` in step with the records. Event files are made in memory, so that they can be stored whole.

A running TensorBoard never reads a run's hyperparameters twice, but it does drop a run whose folder is gone. So a
run's name ends in a hash of its row, and a trial that leaves the front moves to a new folder.
"""

import io
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from lethe_ray.report.grids import sheets
from lethe_ray.report.pictures import Picture
from lethe_ray.report.tables import summary_rows, trial_rows
from lethe_ray.report.verdict import basis, verdict
from lethe_ray.storage import Folder, digest, file_name
from lethe_ray.storage.records import Curves, Manifest, Record, Scalar
from lethe_ray.tuning.results import SweepResults

_SUFFIX = ".lethe_ray"
_HPARAMS = {"method", "on_front", "phase", "status", "winner", "seed", "scenario", "trial"}


class EventWriter:
    """A writer of one sweep's event files. It adds those that are missing, and removes runs that are out of date."""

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
            run = _run_path(manifest, row["scenario"], file_name(record.method), f"{name}-{stamp}")
            wanted[_file(run, 0)] = partial(_run_file, record, run, hparams[record.id])
        searched = dict.fromkeys(f"params/{name}" for method in manifest.methods for name in method.searched)
        columns, leading = _columns(hparams.values()), ["method", "on_front", *list(searched)[:3]]
        metrics = [f"result/{name}" for name in dict.fromkeys([*manifest.objectives, *manifest.metrics])]
        name = _file(f"hparams-{digest([columns, leading, metrics])[:6]}", 0)
        wanted[name] = lambda: event_file([(0, _hparams_columns(columns, leading, metrics))], time.time())
        rules = digest({"id": manifest.id} | manifest.rules)
        for entry in manifest.scenarios:
            times = [record.finished_at for record in results.records if record.scenario == entry.key]
            run = _run_path(manifest, entry.label, f"summary-{rules[:6]}")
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
        """Write the new points in the curves of a running job."""
        run, shown = self._live.get(job, (f"running/{file_name(title.replace('#', ''))}-{job[:6]}", 0))
        if epochs > shown:
            fresh = {tag: [point for point in points if point[0] > shown] for tag, points in curves.items()}
            self._write(_file(run, epochs), event_file(scalars(fresh), time.time()))
            self._live[job] = run, epochs

    def end_live(self, job: str | None = None) -> None:
        """Let the next `update` remove the live curves of this job, or of all jobs."""
        self._live = {other: state for other, state in self._live.items() if job not in (None, other)}

    def _write(self, name: str, content: bytes) -> None:
        self._folder.write(name, content)
        self._files.add(name)


def _run_path(manifest: Manifest, scenario: str, *parts: str) -> str:
    return "/".join([file_name(scenario), *parts] if len(manifest.scenarios) > 1 else parts)


def _file(run: str, order: int) -> str:
    return f"{run}/events.out.tfevents.{order:014}{_SUFFIX}"


def _hparams(row: Mapping[str, Any]) -> dict[str, Scalar]:
    names = (name for name in row if name in _HPARAMS or name.startswith("params/"))
    return {name: row[name] for name in names if row[name] is not None}


def _columns(rows: Iterable[Mapping[str, Scalar]]) -> dict[str, list[Scalar]]:
    seen: dict[str, set[Scalar]] = {"on_front": {False, True}}
    for row in rows:
        for name, value in row.items():
            seen.setdefault(name, set()).add(value if isinstance(value, bool | str) else 0)
    return {name: sorted(values, key=str) for name, values in seen.items()}


def _run_file(record: Record, run: str, hparams: Mapping[str, Scalar]) -> bytes:
    last = max((points[-1][0] for points in record.curves.values()), default=0)
    results = {f"result/{name}": [(last, value)] for name, value in record.metrics.items()}
    row = hparams_pb(dict(hparams), trial_id=run, start_time_secs=record.finished_at)
    return event_file([(0, row), *scalars(record.curves | results)], record.finished_at)


def _summary_file(results: SweepResults, scenario: str, step: int) -> bytes:
    manifest = results.manifest
    summary = summary_rows(results, scenario)
    cells = [[row.method, *(row.cell(*named) for named in manifest.metrics.items())] for row in summary]
    paragraphs = [_escape(" ".join(verdict(results, scenario))), _escape(basis(manifest))]
    table = _markdown_table(["method", *manifest.metrics], cells)
    entries = [(step, text_pb("summary", "\n\n".join([*paragraphs, table])))]
    for sheet in sheets(summary):
        tag = f"{sheet.name.capitalize()}/{sheet.method}"
        if sheet.grid.shaded:
            entries.append((step, _image(tag, sheet.picture)))
        else:
            entries.append((step, text_pb(tag, _markdown_table(sheet.header, sheet.rows))))
    return event_file(entries, time.time(), listed_first=True)


def event_file(entries: Iterable[tuple[int, Summary]], wall_time: float, *, listed_first: bool = False) -> bytes:
    """Serialise (step, summary) pairs. `listed_first` backdates the file, as TensorBoard sorts runs by their start."""
    content = io.BytesIO()
    writer = RecordWriter(content)
    writer.write(Event(wall_time=1.0 if listed_first else wall_time, file_version="brain.Event:2").SerializeToString())
    for step, summary in entries:
        writer.write(Event(wall_time=wall_time, step=step, summary=summary).SerializeToString())
    return content.getvalue()


def scalars(curves: Curves) -> list[tuple[int, Summary]]:
    points = ((tag, step, value) for tag, curve in curves.items() for step, value in curve)
    return [(step, Summary(value=[Summary.Value(tag=tag, simple_value=value)])) for tag, step, value in points]


def _image(tag: str, picture: Picture) -> Summary:
    content = Summary.Image(width=picture.width, height=picture.height, colorspace=4, encoded_image_string=picture.png)
    return Summary(value=[Summary.Value(tag=tag, image=content)])


def _markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines: list[Iterable[str]] = [map(_escape, header), ["---"] * len(header), *(map(_escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escape(text: str) -> str:
    """Escape punctuation as character references, so that a label cannot become Markdown or HTML."""
    return "".join(letter if letter.isalnum() or letter in " .,±" else f"&#{ord(letter)};" for letter in text)


def _hparams_columns(columns: dict[str, list[Scalar]], leading: list[str], metrics: list[str]) -> Summary:
    """Declare the HParams table's columns from their values. TensorBoard opens with the first five in `leading`."""
    experiment = api_pb2.Experiment(metric_infos=[api_pb2.MetricInfo(name=api_pb2.MetricName(tag=m)) for m in metrics])
    for name, values in columns.items():
        info = experiment.hparam_infos.add(name=name, differs=name in leading)
        if isinstance(values[0], bool | str):
            info.type = api_pb2.DATA_TYPE_BOOL if isinstance(values[0], bool) else api_pb2.DATA_TYPE_STRING
            info.domain_discrete.extend(values)
        else:
            info.type = api_pb2.DATA_TYPE_FLOAT64
    summary = Summary()
    content = plugin_data_pb2.HParamsPluginData(experiment=experiment)
    value = summary.value.add(tag=metadata.EXPERIMENT_TAG, metadata=metadata.create_summary_metadata(content))
    value.tensor.CopyFrom(metadata.NULL_TENSOR)
    return summary
