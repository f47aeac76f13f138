import html
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy.stats import ttest_rel

from lethe_ray.report import efficiency as figure_4
from lethe_ray.report.figures import write_figures
from lethe_ray.report.latex import latex, latex_text
from lethe_ray.report.paper import markdown, markdown_text, paper_tables
from lethe_ray.report.ranking import Difference
from lethe_ray.report.tables import summary_rows
from lethe_ray.storage import Folder
from lethe_ray.storage.records import SweepFolder

THREE = {"search": [0], "final": [1, 2, 3]}
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = r"[x] *\input{/etc/passwd}_ | <b>$a^2$ & 5% #1 [l](u) `c` ~~s~~ --"
TRICKY = st.lists(st.sampled_from([*"\\`*_{}[]()<>|&$~#!%^:;-+.@a1é \n", "www.", "&amp;", "http://"]), min_size=1).map(
    "".join
)


@pytest.fixture
def results(book):
    """Retrain and LetheViT are the paper's DeiT-T rows, on every seed."""

    def add(name, number, fa, gaps, seconds, kl):
        if number is not None:
            book.add(name, number, avg_gap=1, seconds=1)
        for seed in range(3):
            figures = {"forget_acc": fa[seed], "avg_gap": gaps[seed], "seconds": seconds, "kl_test": kl}
            book.add(name, number, "final", seed + 1, **figures)

    add("retrain", None, [76.53] * 3, [0] * 3, 100, 0)
    add("retrain_again", None, [75.53, 77.53, 77.53], [0.3, 0.5, 0.7], 100, 0.1)
    add("lethevit", 0, [80.9] * 3, [2, 3, 4], 20, 0.2693)
    add("near", 0, [80] * 3, [2.4, 3.4, 4.4], 10, 0.3)  # steadily behind, but within the noise floor
    add("noisy", 0, [80] * 3, [2, 4, 6], 10, 0.3)
    add("wild", 0, [80] * 3, [7, 13, 19], 10, 0.3)  # always far behind, by amounts that differ widely
    add(HOSTILE, 0, [90] * 3, [6, 7.5, 9], 1, 0.3)
    return book.results(seeds=THREE)


def test_the_interval_is_that_of_a_paired_t_test():
    first, second = [3.1, 4.7, 2.2, 5.0], [2.9, 3.0, 2.5, 3.1]
    difference = Difference([one - other for one, other in zip(first, second, strict=True)])
    interval = difference.mean - difference.margin, difference.mean + difference.margin
    assert interval == pytest.approx(tuple(ttest_rel(first, second).confidence_interval(0.95)))
    assert Difference([1.0]).margin is None


def test_cells_are_value_and_gap_and_ties_read_as_ties(results):
    main, divergence = paper_tables(results, results.manifest.scenarios[0])
    assert main.columns == [
        *((name, "as retrain") for name in ("FA", "RA", "TA", "MIA")),
        *((name, "lower") for name in ("AG", "image_gap", "seconds")),
        ("AG against the best", "95% interval"),
    ]
    assert [(row.name, row.cells[0], row.cells[-1], row.leading) for row in main.rows[1:]] == [
        ("retrain", "76.53 ± 0.00", "", False),
        ("retrain_again", "76.86 ± 1.15 (1.00)", "", False),  # gaps on either side do not cancel
        ("lethevit", "80.90 ± 0.00 (4.37)", "best", True),
        ("near", "80.00 ± 0.00 (3.47)", "+0.40 [+0.40, +0.40] tie", True),
        ("noisy", "80.00 ± 0.00 (3.47)", "+1.00 [-1.48, +3.48] tie", True),  # 4.303 / sqrt(3) = 2.484
        ("wild", "80.00 ± 0.00 (3.47)", "+10.00 [-2.42, +22.42] unclear", False),
        (HOSTILE, "90.00 ± 0.00 (13.47)", "+4.50 [+3.26, +5.74]", False),
    ]
    assert main.rows[0].name == "original (pending)"
    assert (divergence.columns, divergence.rows[3].cells) == ([("KL test", "lower")], ["0.2693 ± 0.0000"])
    assert divergence.caption.endswith("fresh seeds 1, 2, 3, mean ± standard deviation.")


def test_markdown_renders_to_the_same_cells(results):
    page = MARKDOWN.render(markdown(results).decode())
    rows = [re.findall(r"<td[^>]*>(.*)</td>", row) for row in page.partition("</table>")[0].split("<tr>")[2:]]
    main, _ = paper_tables(results, results.manifest.scenarios[0])
    assert [[html.unescape(cell) for cell in row] for row in rows] == [
        [f"<strong>{row.name}</strong>" if row.leading else row.name, *row.cells] for row in main.rows
    ]
    assert set(re.findall(r"<(\w+)", page)) == {"h2", "p", "table", "thead", "tbody", "tr", "th", "td", "strong"}


@given(TRICKY)
def test_any_text_stays_text_in_a_markdown_cell(words):
    cell = re.fullmatch(
        r"<table>\s*<thead>\s*<tr>\s*<th>([^<]*)</th>\s*</tr>\s*</thead>\s*</table>\s*",
        MARKDOWN.render(f"| {markdown_text(words)} |\n|---|"),
    )
    assert html.unescape(cell[1]) == words.replace("\n", " ").strip()


@given(TRICKY)
def test_any_text_leaves_no_command_or_special_character_in_latex(words):
    harmless = r"\\text(backslash|asciicircum|asciitilde|less|greater|bar|asciigrave)\{\}|\\[#$%&_{}]|\{[\[*]?\}"
    assert not set(re.sub(harmless, "", latex_text(words))) & set("\\#$%&_{}^~<>|[*`\n")


def test_latex_has_a_row_for_each_line(results):
    text = latex(results).decode()
    assert (
        r"\textbf{lethevit} & 80.90 $\pm$ 0.00 (4.37) &  &  &  & 3.00 $\pm$ 1.00 &  & 20.00 $\pm$ 0.00 & best \\"
        in text
    )
    assert "\n" + r"{[}x] {*}\textbackslash{}input\{/etc/passwd\}\_ \textbar{}" in text
    assert {len(re.findall(r"(?<!\\)&", line)) for line in text.splitlines() if line.endswith(r"\\")} == {8, 1}


@pytest.fixture
def matrix(book):
    for book.scenario, gaps in {"s": (2, 7), "t": (9, 3)}.items():
        for name, gap in zip(("ft", HOSTILE), gaps, strict=True):
            book.add(name, 0, avg_gap=gap, seconds=1)
            book.confirm(name, gap, gap, number=0, seconds=1, image_gap=2 * gap)
    labels = {"s": "forget=fraction 0.1", "t": "forget=file 50%_&.txt"}
    return book.results(scenarios=[{"label": label, "key": key, "settings": {}} for key, label in labels.items()])


def test_one_latex_table_spans_the_scenarios_and_every_table_has_a_label(matrix):
    text = latex(matrix).decode().replace(r" $\pm$ 0.00", "")
    assert r"ft & \textbf{2.00} & 4.00 & 1.00 & 9.00 & 18.00 & 1.00 \\" in text
    labels = re.findall(r"\\label\{(.*)\}", text)
    assert (labels[0], len(set(labels))) == ("tab:book-all-scenarios", text.count(r"\begin{table}"))


def test_a_latex_table_that_would_be_too_wide_to_read_goes_on_in_the_next(book):
    for book.scenario in "abcd":
        book.add("ft", 0, avg_gap=2, seconds=1)
        book.confirm("ft", 2, 2, number=0, seconds=1, image_gap=4)
    text = latex(book.results(scenarios=[{"label": key, "key": key, "settings": {}} for key in "abcd"])).decode()
    rows = [line for line in text.replace(r" $\pm$ 0.00", "").splitlines() if line.startswith("ft &")]
    assert rows[:2] == ["ft" + r" & \textbf{2.00} & 4.00" * 4 + r" \\", "ft" + " & 1.00" * 4 + r" \\"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs and adjustbox")
def test_the_tables_and_figures_compile(matrix, tmp_path):
    (tmp_path / "tables.tex").write_bytes(latex(matrix))
    write_figures(matrix, SweepFolder(Folder.at(tmp_path)))
    next(tmp_path.glob("figures/*/front.pdf")).rename(tmp_path / "front.pdf")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"
        r"\input{tables}\includegraphics{front}\end{document}"
    )
    subprocess.run(["pdflatex", "-interaction=batchmode", "paper.tex"], cwd=tmp_path, check=True)
    assert r"\newlabel{tab:book-all-scenarios}{{1}" in (tmp_path / "paper.aux").read_text()


def test_figure_4_puts_each_winner_and_retrain_at_its_time_and_gap(results, monkeypatch):
    drawn = []
    monkeypatch.setattr("matplotlib.figure.Figure.legend", lambda _, *entries, **style: drawn.extend(entries))
    figure_4.efficiency(summary_rows(results, "s"), results.manifest)
    places = {name: (mark.get_xdata()[0], mark.get_ydata()[0]) for mark, name in zip(*drawn, strict=True)}
    assert (places["lethevit"], places[HOSTILE[:20]], places["retrain"]) == ((20, 3), (1, 7.5), (100, 0))
    assert places["retrain_again"][1] == 0.5
