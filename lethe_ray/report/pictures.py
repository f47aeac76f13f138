"""Figures as PNG, in one style, with users' labels drawn as plain text."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lethe_ray.report.palette import style_of

_WIDTH = 960
_DPI = 170  # makes the text large enough to read on a small TensorBoard card


@dataclass(frozen=True)
class Picture:
    png: bytes
    width: int
    height: int


@contextmanager
def drawing(height: int) -> Iterator[tuple[Figure, Callable[[], Picture]]]:
    """Gives a figure, and a function that makes its picture."""

    def finish() -> Picture:
        content = io.BytesIO()
        figure.savefig(content, format="png")
        return Picture(content.getvalue(), _WIDTH, height)

    with matplotlib.rc_context({"text.parse_math": False, "font.size": 10}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(_WIDTH / _DPI, height / _DPI), dpi=_DPI, layout="constrained")
        yield figure, finish


def method_style(place: int) -> dict[str, Any]:
    style = style_of(place)
    return {"color": style.colour, "marker": style.matplotlib_marker}


def add_legend(figure: Figure, axes: Axes, entries: list[tuple[Any, str]]) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    handles, names = zip(*entries, strict=True)
    figure.legend(handles, [name[:20] for name in names], loc="outside lower center", ncols=3, frameon=False)
