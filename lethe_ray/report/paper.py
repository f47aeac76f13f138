"""The summary in the layout of the LetheViT paper's tables, before any markup."""

from collections.abc import Sequence
from dataclasses import dataclass

from lethe_ray.report.ranking import CONFIDENCE, Difference, Ranking
from lethe_ray.report.tables import SummaryRow, summary_rows
from lethe_ray.report.verdict import basis
from lethe_ray.storage.records import Manifest, ScenarioEntry
from lethe_ray.tuning.results import SweepResults


@dataclass(frozen=True)
class Row:
    name: str
    cells: list[str]
    reference: bool = False
    leading: bool = False
    """It is the best method, or ties with it."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[tuple[str, str]]
    """Each one's name and its target."""
    rows: list[Row]
    caption: str


def paper_tables(results: SweepResults, entry: ScenarioEntry) -> list[Table]:
    manifest = results.manifest
    lines = summary_rows(results, entry.key)
    groups: dict[str, list[str]] = {}
    for name, metric in manifest.metrics.items():
        if metric.table and any(name in line.means for line in lines):
            groups.setdefault(metric.table, []).append(name)
    tables = [_main_table(lines, manifest)]
    for title, names in groups.items():
        rows = [_row(line, _cells(line, None, manifest, names)) for line in lines]
        tables.append(Table(title, _columns(manifest, names), rows, basis(manifest)))
    return tables


def _main_table(lines: Sequence[SummaryRow], manifest: Manifest) -> Table:
    ranking = Ranking(lines, manifest)
    shown = [name for name, metric in manifest.metrics.items() if metric.headline or name == ranking.metric]
    target = next((line for line in lines if line.method == manifest.roles.target), None)
    compared = len(ranking.order) > 1
    tied = ranking.methods("tie") if compared else []
    rows = [
        _row(
            line,
            _cells(line, target, manifest, shown) + [_against_best(line.method, ranking, manifest)] * compared,
            leading=line.method in tied,
        )
        for line in lines
    ]
    columns, caption = _columns(manifest, shown), [basis(manifest)]
    if target and any(manifest.metrics[name].aim == "match" for name in shown):
        caption.append(f"In round brackets: the distance from {target.method}, averaged over the seeds.")
    if compared:
        interval = f"{CONFIDENCE:.0%} interval" if lines[0].expected > 1 else "one seed"
        columns.append((f"{manifest.metrics[ranking.metric].short or ranking.metric} against the best", interval))
        caption += ["The best method and those that tie with it are bold.", ranking.rule]
        if ranking.methods("unclear"):
            caption.append("Unclear: behind on every seed, but the interval includes 0.")
    return Table("Results", columns, rows, " ".join(caption))


def _columns(manifest: Manifest, names: Sequence[str]) -> list[tuple[str, str]]:
    words = {"min": "lower", "max": "higher", "match": f"as {manifest.roles.target}", None: ""}
    metrics = manifest.metrics
    return [(metrics[name].short or name, words[metrics[name].aim or manifest.objectives.get(name)]) for name in names]


def _row(line: SummaryRow, cells: list[str], *, leading: bool = False) -> Row:
    status = "" if line.status == "ok" else f" ({line.status.replace('_', ' ')})"
    return Row(line.method + status, cells, line.trials is None, leading)


def _cells(line: SummaryRow, target: SummaryRow | None, manifest: Manifest, names: Sequence[str]) -> list[str]:
    cells = []
    for name in names:
        metric = manifest.metrics[name]
        cell = line.cell(name, metric)
        if cell and metric.aim == "match" and target and target is not line and line.status == target.status == "ok":
            cell += f" ({metric.text(Difference.of(line, target, name).distance)})"
        cells.append(cell)
    return cells


def _against_best(name: str, ranking: Ranking, manifest: Manifest) -> str:
    if name not in ranking.order[1:]:
        return "best" if name in ranking.order else ""
    difference, decimals = ranking.against_best(name), manifest.metrics[ranking.metric].decimals
    text = f"{difference.mean:+z.{decimals}f}"
    if (margin := difference.margin) is not None:
        text += f" [{difference.mean - margin:+z.{decimals}f}, {difference.mean + margin:+z.{decimals}f}]"
    return text if (outcome := ranking.outcome(name)) == "apart" else f"{text} {outcome}"
