"""Each method's colour and marker, which are the same in every picture of a sweep and in the Pareto view."""

from typing import NamedTuple

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933", "#332288")
_MATPLOTLIB_MARKERS = ("o", "s", "^", "D", "v", "h", "P")
_BOKEH_MARKERS = ("circle", "square", "triangle", "diamond", "inverted_triangle", "hex", "plus")


class Style(NamedTuple):
    colour: str
    matplotlib_marker: str
    bokeh_marker: str


def style_of(index: int) -> Style:
    """Return the style of the method at this index in the manifest."""
    return Style(*(cycle[index % len(cycle)] for cycle in (_COLOURS, _MATPLOTLIB_MARKERS, _BOKEH_MARKERS)))
