"""Writes `tables.tex`: one table across the scenarios, then each scenario's own. All text is escaped."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from lethe_ray.evaluation.by_image import IMAGE_GAP
from lethe_ray.evaluation.one_shot import RELEARNED
from lethe_ray.report.paper import Table, escaped_cells, on_one_line, titled_tables
from lethe_ray.report.ranking import Ranking
from lethe_ray.report.tables import summary_rows
from lethe_ray.report.verdict import basis, borrowing
from lethe_ray.storage.records import ScenarioEntry
from lethe_ray.tuning.results import SweepResults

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
_BOLD = r"\textbf{{{}}}"
_SCENARIOS_IN_A_TABLE, _MOST_COLUMNS = 6, 8
"""A wider table would be shrunk past reading, so further metrics and scenarios go on in the next one."""
_LETTERS_IN_A_COLUMN = 14


def latex(results: SweepResults) -> bytes:
    manifest, tables = results.manifest, []
    entries, names = manifest.scenarios, _compared_metrics(results)
    for start in range(0, len(entries) if len(entries) > 1 else 0, _SCENARIOS_IN_A_TABLE):
        group = entries[start : start + _SCENARIOS_IN_A_TABLE]
        notes = [note for entry in group for note in borrowing(summary_rows(results, entry.key), manifest)]
        for first in range(0, len(names), width := _MOST_COLUMNS // len(group)):
            bold = [] if first else ["Bold: the best method of a scenario, and those that tie with it."]
            caption = " ".join([basis(manifest), *bold, *dict.fromkeys(notes)])
            tabular = list(_across(results, group, names[first : first + width]))
            tables.append((f"{manifest.name}: all scenarios", caption, tabular))
    tables += [(title, table.caption, list(_tabular(table))) for title, table in titled_tables(results)]
    lines, uses = [r"% Needs \usepackage{booktabs, adjustbox}."], Counter[str]()
    for title, caption, tabular in tables:
        label = "-".join(re.findall(r"[a-z0-9.]+", title.lower()))
        uses[label] += 1
        label += f":{uses[label]}" * (uses[label] > 1)
        lines += ["", r"\begin{table}", r"\centering", f"\\caption{{{latex_text(f'{title}. {caption}')}}}"]
        lines += [f"\\label{{tab:{label}}}", r"\begin{adjustbox}{max width=\linewidth}", *tabular]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}", r"\end{table}"]
    return ("\n".join(lines) + "\n").encode()


def latex_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", "".join(_LATEX.get(letter, letter) for letter in on_one_line(text)))


def _tabular(table: Table) -> Iterator[str]:
    names, targets = (list(map(latex_text, texts)) for texts in zip(*table.columns, strict=True))
    yield from (_begin(len(names)), r"\toprule", _row(["Method", *names]), _row(["", *targets]))
    for reference in (True, False):
        yield r"\midrule"
        yield from (_row(escaped_cells(row, latex_text, _BOLD)) for row in table.rows if row.reference == reference)


def _compared_metrics(results: SweepResults) -> list[str]:
    manifest = results.manifest
    measured = {name for entry in manifest.scenarios for row in summary_rows(results, entry.key) for name in row.means}
    first, *rest = manifest.objectives
    return list(dict.fromkeys([first, *(name for name in (IMAGE_GAP, RELEARNED) if name in measured), *rest]))


def _across(results: SweepResults, entries: Sequence[ScenarioEntry], names: list[str]) -> Iterator[str]:
    """Yield a row for each method, with a group of columns for each scenario."""
    manifest, summaries = results.manifest, [summary_rows(results, entry.key) for entry in entries]
    ranked = names[0] == next(iter(manifest.objectives))
    leaders, width = [Ranking(summary, manifest).methods("tie") for summary in summaries], len(names)
    yield from (_begin(width * len(entries)), r"\toprule")
    yield _row(["", *(f"\\multicolumn{{{width}}}{{c}}{{{_wrapped(entry.label, width)}}}" for entry in entries)])
    yield " ".join(f"\\cmidrule(lr){{{2 + width * at}-{1 + width * (at + 1)}}}" for at in range(len(entries)))
    yield _row(["Method", *[latex_text(manifest.metrics[name].short or name) for name in names] * len(entries)])
    for index, rows in enumerate(zip(*summaries, strict=True)):
        if index in (0, len(manifest.roles.names)):
            yield r"\midrule"
        cells = [latex_text(rows[0].method)]
        for row, leading in zip(rows, leaders, strict=True):
            first, *rest = (latex_text(row.cell(name, manifest.metrics[name])) for name in names)
            first += "" if row.status == "ok" else f" ({row.status.replace('_', ' ')})"
            cells += [_BOLD.format(first) if ranked and row.method in leading else first, *rest]
        yield _row(cells)


def _wrapped(label: str, columns: int) -> str:
    lines = [latex_text(line) for line in textwrap.wrap(label, _LETTERS_IN_A_COLUMN * columns, break_long_words=False)]
    return "".join(lines) if len(lines) < 2 else r"\shortstack{" + r"\\".join(lines) + "}"


def _begin(columns: int) -> str:
    return f"\\begin{{tabular}}{{l{'r' * columns}}}"


def _row(cells: list[str]) -> str:
    # booktabs would read a round bracket after a rule as an argument too.
    return "{}" * cells[0].startswith("(") + " & ".join(cells) + r" \\"
