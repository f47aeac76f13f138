"""Plots each winner's time against its score, as in Figure 4 of the LetheViT paper."""

from collections.abc import Sequence
from typing import Any

from matplotlib import ticker

from lethe_ray.report.palette import style_of
from lethe_ray.report.pictures import Picture, drawing
from lethe_ray.report.tables import SummaryRow
from lethe_ray.storage.records import Manifest

TIME = "seconds"


def score_of(manifest: Manifest) -> str | None:
    return next((name for name in manifest.objectives if not manifest.metrics[name].cost), None)


def efficiency(rows: Sequence[SummaryRow], manifest: Manifest) -> Picture | None:
    score = score_of(manifest)
    styles: dict[str, dict[str, Any]] = {
        method.label: {"color": style_of(index).colour, "marker": style_of(index).matplotlib_marker}
        for index, method in enumerate(manifest.methods)
    }
    timed = {row.method: row for row in rows if score in row.means and row.means.get(TIME, 0) > 0}
    if score is None or not timed.keys() & styles.keys():
        return None
    if manifest.roles.target:
        styles[manifest.roles.target] = {"color": "grey", "marker": "*", "markersize": 11}
    with drawing(height=640 + 40 * (len(styles) // 3)) as figure:
        axes = figure.subplots()
        legend: list[tuple[Any, str]] = []
        for name in (name for name in styles if name in timed):
            means, spread = timed[name].means, timed[name].spreads.get(score)
            mark = axes.errorbar(means[TIME], means[score], spread, linestyle="none", elinewidth=0.8, **styles[name])
            legend.append((mark.lines[0], name))
        for row in rows:
            dashes = {manifest.roles.untouched: "--", manifest.roles.noise: ":"}.get(row.method)
            if dashes and score in row.means:
                legend.append((axes.axhline(row.means[score], color="grey", linestyle=dashes), row.method))
        better = "lower" if manifest.objectives[score] == "min" else "higher"
        axes.set(xscale="log", xlabel=TIME, ylabel=f"{score} ({better} is better)")
        low, high = axes.get_xlim()
        axes.set_xlim(low / 1.3, high * 1.3)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        axes.set_title("Each method's winner, mean ± standard deviation", loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
        handles, names = zip(*legend, strict=True)
        figure.legend(handles, [name[:20] for name in names], loc="outside lower center", ncols=3, frameon=False)
        return Picture.of(figure)
