"""Gathers all that a sweep prints in a notebook into one output, which is updated in place."""

import builtins
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from rich.console import Console


class CellOutput(io.StringIO):
    """A stream whose text is shown as one output of a cell, above a status that replaces itself."""

    current: ClassVar["CellOutput | None"] = None

    def __init__(self) -> None:
        super().__init__()
        self._status = ""
        self._handle: Any = vars(builtins)["display"]({"text/plain": ""}, raw=True, display_id=True)

    def show_status(self, status: str) -> None:
        self._status = status
        self.flush()

    def flush(self) -> None:
        self._handle.update({"text/plain": self.getvalue() + self._status}, raw=True)


@contextmanager
def one_output() -> Iterator[None]:
    """In a notebook, send the package's consoles to one `CellOutput`. Elsewhere, do nothing."""
    if CellOutput.current or not Console().is_jupyter:
        yield
        return
    CellOutput.current = output = CellOutput()
    warnings.filterwarnings("ignore", "IProgress not found")  # tqdm says this when timm or Optuna imports it
    try:
        yield
    finally:
        output.show_status("")
        CellOutput.current = None
