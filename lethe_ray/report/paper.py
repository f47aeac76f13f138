"""Lays out the summary as the LetheViT paper's tables, and writes them as Markdown and LaTeX with all text escaped."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lethe_ray.report.ranking import CONFIDENCE, Difference, Ranking
from lethe_ray.report.tables import SummaryRow, scenario_title, summary_rows
from lethe_ray.report.verdict import basis
from lethe_ray.storage.records import Manifest, ScenarioEntry
from lethe_ray.tuning.results import SweepResults

# An underscore inside a word means nothing. A colon, an at sign or "www." could start a link.
_MARKDOWN = re.compile(r"[\\`*<>|&$~#!@]|\](?=[(\[])|:(?! )|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", re.IGNORECASE)
_LATEX = {letter: f"\\{letter}" for letter in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # LaTeX would read the next two as arguments of a row's end, and the last two would form ligatures.
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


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
    tables = [_main_table(summary, manifest)]
    for title, names in groups.items():
        rows = [_table_row(row, None, manifest, names) for row in summary]
        tables.append(Table(title, _columns(manifest, names), rows, basis(manifest)))
    return tables


def _main_table(summary: Sequence[SummaryRow], manifest: Manifest) -> Table:
    ranking = Ranking(summary, manifest)
    shown = [name for name, metric in manifest.metrics.items() if metric.headline or name == ranking.metric]
    target = next((row for row in summary if row.method == manifest.roles.target), None)
    compared = len(ranking.order) > 1
    tied = ranking.methods("tie") if compared else []
    rows = [_table_row(row, target, manifest, shown, leading=row.method in tied) for row in summary]
    columns, caption = _columns(manifest, shown), [basis(manifest)]
    if target and any(manifest.metrics[name].aim == "match" for name in shown):
        caption.append(f"In round brackets: the distance from {target.method}, averaged over the seeds.")
    if compared:
        for row, table_row in zip(summary, rows, strict=True):
            table_row.cells.append(_against_best(row.method, ranking, manifest))
        interval = f"{CONFIDENCE:.0%} interval" if summary[0].expected > 1 else "one seed"
        columns.append((f"{manifest.metrics[ranking.metric].short or ranking.metric} against the best", interval))
        caption += ["The best method and those that tie with it are bold.", ranking.rule]
        if ranking.methods("unclear"):
            caption.append("Unclear: behind on every seed, but the interval includes 0.")
    return Table("Results", columns, rows, " ".join(caption))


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
        return "best" if name in ranking.order else ""
    difference, decimals = ranking.against_best(name), manifest.metrics[ranking.metric].decimals
    text = f"{difference.mean:+z.{decimals}f}"
    if (margin := difference.margin) is not None:
        text += f" [{difference.mean - margin:+z.{decimals}f}, {difference.mean + margin:+z.{decimals}f}]"
    return text if (outcome := ranking.outcome(name)) == "apart" else f"{text} {outcome}"


def markdown(results: SweepResults) -> bytes:
    parts: list[str] = []
    for title, table in _titled(results):
        header = ["Method", *(f"{name} ({target})" if target else name for name, target in table.columns)]
        rows = [[markdown_text(name) for name in header], ["---", *["---:"] * len(table.columns)]]
        rows += [_cells(row, markdown_text, "**{}**") for row in table.rows]
        body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        parts += filter(None, [f"## {markdown_text(title)}", body, markdown_text(table.caption)])
    return ("\n\n".join(parts) + "\n").encode()


def latex(results: SweepResults) -> bytes:
    lines = [r"% Needs \usepackage{booktabs, adjustbox}."]
    for title, table in _titled(results):
        names, targets = (["", *map(latex_text, texts)] for texts in zip(*table.columns, strict=True))
        lines += ["", r"\begin{table}", r"\centering", f"\\caption{{{latex_text(f'{title}. {table.caption}')}}}"]
        lines += [r"\begin{adjustbox}{max width=\linewidth}", f"\\begin{{tabular}}{{l{'r' * len(table.columns)}}}"]
        lines += [r"\toprule", _latex_row(["Method", *names[1:]]), _latex_row(targets)]
        for reference in (True, False):
            rows = [_cells(row, latex_text, r"\textbf{{{}}}") for row in table.rows if row.reference == reference]
            lines += [r"\midrule", *map(_latex_row, rows)]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}", r"\end{table}"]
    return ("\n".join(lines) + "\n").encode()


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(lambda found: f"\\{found[0]}", _one_line(text))


def latex_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", "".join(_LATEX.get(letter, letter) for letter in _one_line(text)))


def _titled(results: SweepResults) -> Iterator[tuple[str, Table]]:
    for entry in results.manifest.scenarios:
        for table in paper_tables(results, entry):
            yield f"{scenario_title(results.manifest, entry)}: {table.title}", table


def _cells(row: TableRow, escape: Callable[[str], str], bold: str) -> list[str]:
    name = escape(row.name)
    return [bold.format(name) if row.leading else name, *map(escape, row.cells)]


def _latex_row(cells: list[str]) -> str:
    # booktabs would read a round bracket after a rule as an argument too.
    return "{}" * cells[0].startswith("(") + " & ".join(cells) + r" \\"


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text).strip()
