"""The grids of a run, or their mean over a winner's runs, as heat maps and tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from matplotlib.patches import Rectangle

from lethe_ray.report.pictures import Picture, drawing
from lethe_ray.report.tables import SummaryRow
from lethe_ray.storage.records import Grid, Record

_MOST_LABELS = 40
_MOST_LABELLED_CELLS = 12 * 12


@dataclass(frozen=True)
class Sheet:
    method: str
    name: str
    grid: Grid

    @property
    def header(self) -> list[str]:
        return ["", *self.grid.columns]

    @property
    def rows(self) -> list[list[str]]:
        """A table leaves out those that are all zero."""
        rows = []
        for name, values in zip(self.grid.rows, self.grid.values, strict=True):
            if not (self.grid.shaded or any(values)):
                continue
            whole = not self.grid.shaded and all(float(value).is_integer() for value in values)
            rows.append([name, *(f"{value:.{0 if whole else 2}f}" for value in values)])
        return rows

    @property
    def picture(self) -> Picture:
        return _heat_map(self.method, self.grid.model_dump_json())


def sheets(lines: Sequence[SummaryRow]) -> list[Sheet]:
    """For each winner, over the seeds that the summary reports."""
    return [Sheet(line.method, *named) for line in lines for named in mean_grids(line.good_runs).items()]


def mean_grids(runs: Sequence[Record]) -> dict[str, Grid]:
    return {
        name: grid.model_copy(update={"values": np.mean([run.grids[name].values for run in runs], axis=0).tolist()})
        for name, grid in (runs[0].grids.items() if runs else ())
    }


@lru_cache(maxsize=256)  # a running sweep publishes the same winners many times
def _heat_map(title: str, content: str) -> Picture:
    grid = Grid.model_validate_json(content)
    with drawing(height=800) as (figure, finish):
        axes = figure.subplots()
        image = axes.imshow(grid.values, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        figure.colorbar(image, aspect=40).ax.tick_params(labelsize=8)
        axes.set_title(title[:40], loc="left", fontsize=12)
        size = 10 if max(len(grid.rows), len(grid.columns)) <= 12 else 6
        axes.set_xticks(*_thinned(grid.columns), rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
        axes.set_yticks(*_thinned(grid.rows), fontsize=size)
        roomy = len(grid.columns) <= 12 and len(grid.rows) * len(grid.columns) <= _MOST_LABELLED_CELLS
        for row, values in enumerate(grid.values):
            for column, value in enumerate(values if roomy else ()):
                colour = "white" if value > 0.6 else "black"
                figures = f"{value:.2f}".removeprefix("0").replace("1.00", "1")
                axes.text(column, row, figures, ha="center", va="center", color=colour, size=9)
        for row, marks in enumerate(grid.marked):
            edges = np.flatnonzero(np.diff([0, *marks, 0]))
            for start, end in edges.reshape(-1, 2).tolist():
                frame = Rectangle((start - 0.5, row - 0.5), end - start, 1, fill=False, color="#d55e00", lw=size / 8)
                axes.add_patch(frame)
        return finish()


def _thinned(labels: list[str]) -> tuple[list[int], list[str]]:
    places = list(range(0, len(labels), math.ceil(len(labels) / _MOST_LABELS)))
    return places, [labels[place] if len(labels[place]) <= 18 else labels[place][:17] + "…" for place in places]
