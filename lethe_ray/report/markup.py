"""`tables.md` and `tables.tex`. Every piece of text is escaped, so a label cannot become markup or a command."""

import re
from collections.abc import Callable, Iterator

from lethe_ray.report.paper import Row, Table, paper_tables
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
    # After a row's end these two would be read as its arguments, and the others would form ligatures.
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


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


def markdown_text(words: str) -> str:
    return _MARKDOWN.sub(lambda found: f"\\{found[0]}", _one_line(words))


def latex_text(words: str) -> str:
    return re.sub(r"-(?=-)", "-{}", "".join(_LATEX.get(letter, letter) for letter in _one_line(words)))


def _titled(results: SweepResults) -> Iterator[tuple[str, Table]]:
    manifest = results.manifest
    for entry in manifest.scenarios:
        place = f"{manifest.name}, {entry.label}" if len(manifest.scenarios) > 1 else manifest.name
        yield from ((f"{place}: {table.title}", table) for table in paper_tables(results, entry))


def _cells(row: Row, escape: Callable[[str], str], bold: str) -> list[str]:
    name = escape(row.name)
    return [bold.format(name) if row.leading else name, *map(escape, row.cells)]


def _latex_row(cells: list[str]) -> str:
    # booktabs would read a round bracket after a rule as an argument too.
    return "{}" * cells[0].startswith("(") + " & ".join(cells) + r" \\"


def _one_line(words: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in words).strip()
