"""Writes `figures/`: each scenario's plots as PDF, for a paper."""

from collections.abc import Iterator

from lethe_ray.report.efficiency import efficiency
from lethe_ray.report.grids import sheets
from lethe_ray.report.palette import style_of
from lethe_ray.report.pictures import Picture, drawing
from lethe_ray.report.tables import summary_rows
from lethe_ray.storage import file_name
from lethe_ray.storage.records import SweepFolder
from lethe_ray.tuning.results import SweepResults, front_of


def write_figures(results: SweepResults, folder: SweepFolder) -> None:
    for entry in results.manifest.scenarios:
        target = folder.figures / file_name(entry.label) if len(results.manifest.scenarios) > 1 else folder.figures
        for name, picture in _pictures(results, entry.key):
            target.write(f"{file_name(name)}.pdf", picture.pdf())


def _pictures(results: SweepResults, scenario: str) -> Iterator[tuple[str, Picture]]:
    summary = summary_rows(results, scenario)
    if picture := efficiency(summary, results.manifest):
        yield "efficiency", picture
    if len(results.manifest.objectives) > 1 and results.usable(scenario):
        yield "front", _front(results, scenario)
    yield from ((f"{sheet.name}, {sheet.method}", sheet.picture) for sheet in sheets(summary) if sheet.grid.shaded)


def _front(results: SweepResults, scenario: str) -> Picture:
    """Plot every trial on the first two objectives, with a line through the front of those two."""
    manifest, trials = results.manifest, results.usable(scenario)
    y, x = objectives = list(manifest.objectives)[:2]
    with drawing(height=640 + 40 * (len(manifest.methods) // 3)) as figure:
        axes, marks = figure.subplots(), {}
        for index, method in enumerate(manifest.methods):
            if own := [(trial.metrics[x], trial.metrics[y]) for trial in trials if trial.method == method.label]:
                colour, marker = style_of(index).colour, style_of(index).matplotlib_marker
                marks[method.label] = axes.plot(*zip(*own, strict=True), color=colour, marker=marker, ls="none")[0]
        front = front_of(trials, {name: manifest.objectives[name] for name in objectives})
        points = sorted((trial.metrics[x], trial.metrics[y]) for trial in front)
        axes.plot(*zip(*points, strict=True), color="grey", linewidth=1, zorder=1)
        axes.set(xlabel=x, ylabel=y)
        axes.set_title("Every trial on validation, and the Pareto front", loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(marks.values(), [name[:20] for name in marks], loc="outside lower center", ncols=3, frameon=False)
        return Picture.of(figure)
