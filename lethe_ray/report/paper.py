"""Lays out the summary as the LetheViT paper's tables, and writes them as Markdown with all text escaped."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lethe_ray.evaluation.by_image import IMAGE_GAP
from lethe_ray.report.ranking import CONFIDENCE, Difference, Ranking, controls
from lethe_ray.report.tables import SummaryRow, scenario_title, shown_metrics, summary_rows
from lethe_ray.report.verdict import basis, borrowing
from lethe_ray.storage.records import Manifest, ScenarioEntry
from lethe_ray.tuning.results import SweepResults

# An underscore inside a word means nothing. A colon, an at sign or "www." could start a link.
_MARKDOWN = re.compile(r"[\\`*<>|&$~#!@]|\](?=[(\[])|:(?! )|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", re.IGNORECASE)


@dataclass(frozen=True)
class TableRow:
    name: str
    cells: list[str]
    reference: bool
    leading: bool
    """Whether this is the best method or ties with it."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[tuple[str, str]]
    """The name and the target of each column."""
    rows: list[TableRow]
    caption: str


def paper_tables(results: SweepResults, entry: ScenarioEntry) -> list[Table]:
    manifest = results.manifest
    summary = summary_rows(results, entry.key)
    groups: dict[str, list[str]] = {}
    for name, metric in manifest.metrics.items():
        if metric.table and any(name in row.means for row in summary):
            groups.setdefault(metric.table, []).append(name)
    tables, caption = [_main_table(summary, manifest)], " ".join([basis(manifest), *borrowing(summary, manifest)])
    for title, names in groups.items():
        rows = [_table_row(row, None, manifest, names) for row in summary]
        tables.append(Table(title, _columns(manifest, names), rows, caption))
    return tables


def _main_table(summary: Sequence[SummaryRow], manifest: Manifest) -> Table:
    ranking = Ranking(summary, manifest)
    shown = shown_metrics(summary, manifest, [ranking.metric])
    target = next((row for row in summary if row.method == manifest.roles.target), None)
    compared = len(ranking.order) > 1
    tied = ranking.methods("tie") if compared else []
    rows = [_table_row(row, target, manifest, shown, leading=row.method in tied) for row in summary]
    columns, caption = _columns(manifest, shown), [basis(manifest)]
    if target and any(manifest.metrics[name].aim == "match" for name in shown):
        caption.append(f"In round brackets: the distance from {target.method}, averaged over the seeds.")
    if IMAGE_GAP in shown:
        caption.append(f"Both Retrains show the floor of {IMAGE_GAP}.")
    if compared:
        for row, table_row in zip(summary, rows, strict=True):
            table_row.cells.append(_against_best(row.method, ranking, manifest))
        interval = f"{CONFIDENCE:.0%} interval" if summary[0].expected > 1 else "one seed"
        columns.append((f"{manifest.metrics[ranking.metric].short or ranking.metric} against the best", interval))
        caption += ["The best method and those that tie with it are bold.", ranking.rule]
        if ranking.methods("unclear"):
            caption.append("Unclear: behind on every seed, but the interval includes 0.")
    return Table("Results", columns, rows, " ".join(caption + borrowing(summary, manifest)))


def _columns(manifest: Manifest, names: Sequence[str]) -> list[tuple[str, str]]:
    words = {"min": "lower", "max": "higher", "match": f"as {manifest.roles.target}", None: ""}
    metrics = manifest.metrics
    return [(metrics[name].short or name, words[metrics[name].aim or manifest.objectives.get(name)]) for name in names]


def _table_row(
    row: SummaryRow, target: SummaryRow | None, manifest: Manifest, names: Sequence[str], *, leading: bool = False
) -> TableRow:
    cells = []
    for name in names:
        metric = manifest.metrics[name]
        cell = row.cell(name, metric)
        matched = cell and metric.aim == "match" and target and name in target.means  # old records lack a new metric
        if matched and target and target is not row and row.status == target.status == "ok":
            cell += f" ({metric.text(Difference.of(row, target, name).distance)})"
        cells.append(cell)
    status = "" if row.status == "ok" else f" ({row.status.replace('_', ' ')})"
    return TableRow(row.method + status, cells, row.trials is None, leading)


def _against_best(name: str, ranking: Ranking, manifest: Manifest) -> str:
    if name not in ranking.order[1:]:
        return "best" if name in ranking.order else "control" if name in controls(manifest) else ""
    difference, decimals = ranking.against_best(name), manifest.metrics[ranking.metric].decimals
    text = f"{difference.mean:+z.{decimals}f}"
    if (margin := difference.margin) is not None:
        text += f" [{difference.mean - margin:+z.{decimals}f}, {difference.mean + margin:+z.{decimals}f}]"
    return text if (outcome := ranking.outcome(name)) == "apart" else f"{text} {outcome}"


def markdown(results: SweepResults) -> bytes:
    parts: list[str] = []
    for title, table in titled_tables(results):
        header = ["Method", *(f"{name} ({target})" if target else name for name, target in table.columns)]
        rows = [[markdown_text(name) for name in header], ["---", *["---:"] * len(table.columns)]]
        rows += [escaped_cells(row, markdown_text, "**{}**") for row in table.rows]
        body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        parts += filter(None, [f"## {markdown_text(title)}", body, markdown_text(table.caption)])
    return ("\n\n".join(parts) + "\n").encode()


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(lambda found: f"\\{found[0]}", on_one_line(text))


def titled_tables(results: SweepResults) -> Iterator[tuple[str, Table]]:
    for entry in results.manifest.scenarios:
        for table in paper_tables(results, entry):
            yield f"{scenario_title(results.manifest, entry)}: {table.title}", table


def escaped_cells(row: TableRow, escape: Callable[[str], str], bold: str) -> list[str]:
    name = escape(row.name)
    return [bold.format(name) if row.leading else name, *map(escape, row.cells)]


def on_one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text).strip()
