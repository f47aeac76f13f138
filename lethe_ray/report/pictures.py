"""Draws matplotlib figures in one style and saves them as PNG and PDF. Users' labels are drawn as plain text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import matplotlib
from matplotlib.figure import Figure

_WIDTH = 960
_DPI = 170  # makes the text large enough to read on a small TensorBoard card


@dataclass(frozen=True)
class Picture:
    png: bytes
    width: int
    height: int
    figure: Figure = field(compare=False, repr=False)

    @classmethod
    def of(cls, figure: Figure) -> "Picture":
        """Render a figure. Call this inside `drawing`, whose settings apply to the rendering too."""
        content = io.BytesIO()
        figure.savefig(content, format="png")
        return cls(content.getvalue(), _WIDTH, round(figure.bbox.height), figure)

    def pdf(self) -> bytes:
        """Return the figure as vector graphics, with TrueType fonts as publishers ask."""
        with _style(), io.BytesIO() as content:
            self.figure.savefig(content, format="pdf", metadata={"CreationDate": None})
            return content.getvalue()


@contextmanager
def drawing(height: int) -> Iterator[Figure]:
    """Yield an empty figure that is `height` pixels high."""
    with _style():
        yield Figure(figsize=(_WIDTH / _DPI, height / _DPI), dpi=_DPI, layout="constrained")


@contextmanager
def _style() -> Iterator[None]:
    with (
        matplotlib.rc_context({"text.parse_math": False, "font.size": 10, "pdf.fonttype": 42}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
