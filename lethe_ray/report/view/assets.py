"""The scripts and the style sheet of the view, as text to serve or to embed."""

from functools import cache
from importlib.resources import files

_SCRIPTS = "dom.js", "front.js", "references.js", "chart.js", "controls.js", "details.js", "panel.js", "view.js"


@cache
def library() -> str:
    """Return BokehJS as Bokeh's own package ships it. These two bundles draw on a plain canvas, without WebGL."""
    from bokeh.util.paths import static_path

    bundles = (static_path() / "js" / name for name in ("bokeh.min.js", "bokeh-api.min.js"))
    return "\n".join(bundle.read_text(encoding="utf-8") for bundle in bundles)


def script() -> str:
    """Return the code that defines `ParetoView`. The library must have run before a view is made."""
    return "\n".join(read(f"view/{name}") for name in _SCRIPTS)


def style() -> str:
    return read("view/view.css")


def read(path: str) -> str:
    return files("lethe_ray.report").joinpath(path).read_text(encoding="utf-8")
