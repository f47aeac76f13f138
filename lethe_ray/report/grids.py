"""Shows the grids that runs measure, averaged over each winner's runs, as heat maps and tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from matplotlib.patches import Rectangle

from lethe_ray.report.pictures import Picture, drawing
from lethe_ray.report.tables import SummaryRow
from lethe_ray.storage.records import Grid

_MOST_LABELS = 40
_MOST_LABELLED_CELLS = 12 * 12


@dataclass(frozen=True)
class Sheet:
    """One named grid of one method's winner."""

    method: str
    name: str
    grid: Grid

    @property
    def header(self) -> list[str]:
        return ["", *self.grid.columns]

    @property
    def rows(self) -> list[list[str]]:
        """Return the rows as text. Rows of zeros are left out, unless the grid is a heat map."""
        rows = []
        for name, values in zip(self.grid.rows, self.grid.values, strict=True):
            if self.grid.shaded or any(values):
                whole = not self.grid.shaded and all(float(value).is_integer() for value in values)
                rows.append([name, *(f"{value:.{0 if whole else 2}f}" for value in values)])
        return rows

    @property
    def picture(self) -> Picture:
        return _heat_map(self.method, self.grid.model_dump_json())


def sheets(summary: Sequence[SummaryRow]) -> list[Sheet]:
    """Return each winner's grids, averaged over the seeds that the summary reports."""
    found = []
    for row in summary:
        for name, grid in row.good_runs[0].grids.items() if row.good_runs else ():
            mean = np.mean([run.grids[name].values for run in row.good_runs], axis=0)
            found.append(Sheet(row.method, name, grid.model_copy(update={"values": mean.tolist()})))
    return found


@lru_cache(maxsize=256)  # a running sweep publishes the same winners many times
def _heat_map(title: str, content: str) -> Picture:
    grid = Grid.model_validate_json(content)
    with drawing(height=800) as figure:
        axes = figure.subplots()
        image = axes.imshow(grid.values, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        figure.colorbar(image, aspect=40).ax.tick_params(labelsize=8)
        axes.set_title(title[:40], loc="left", fontsize=12)
        size = 10 if max(len(grid.rows), len(grid.columns)) <= 12 else 6
        axes.set_xticks(*_thinned(grid.columns), rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
        axes.set_yticks(*_thinned(grid.rows), fontsize=size)
        annotated = len(grid.columns) <= 12 and len(grid.rows) * len(grid.columns) <= _MOST_LABELLED_CELLS
        for row, values in enumerate(grid.values):
            for column, value in enumerate(values if annotated else ()):
                colour = "white" if value > 0.6 else "black"
                text = f"{value:.2f}".removeprefix("0").replace("1.00", "1")
                axes.text(column, row, text, ha="center", va="center", color=colour, size=9)
        for row, marks in enumerate(grid.marked):
            edges = np.flatnonzero(np.diff([0, *marks, 0]))
            for start, end in edges.reshape(-1, 2).tolist():
                frame = Rectangle((start - 0.5, row - 0.5), end - start, 1, fill=False, color="#d55e00", lw=size / 8)
                axes.add_patch(frame)
        return Picture.of(figure)


def _thinned(labels: list[str]) -> tuple[list[int], list[str]]:
    indices = list(range(0, len(labels), math.ceil(len(labels) / _MOST_LABELS)))
    return indices, [labels[index] if len(labels[index]) <= 18 else labels[index][:17] + "…" for index in indices]
