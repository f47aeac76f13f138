"""Shows the package's log messages in the terminal."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from rich.console import Console

from lethe_ray.report.notebook import CellOutput


def make_console(file: IO[str] | None = None) -> Console:
    """Return a console that prints text as it is: no markup, no emoji, and no line break inside a path."""
    plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False, "soft_wrap": True}
    if CellOutput.current:
        return Console(file=CellOutput.current, force_jupyter=False, force_terminal=False, **plain)
    return Console(file=file, **plain)


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)


@contextmanager
def logging_to(console: Console) -> Iterator[Console]:
    """Print the package's messages on this console, in place of an earlier one and of the root logger's handlers."""
    package = logging.getLogger("lethe_ray")
    handlers, level, propagate = package.handlers, package.level, package.propagate
    package.handlers = [old for old in handlers if not isinstance(old, _ConsoleHandler)] + [_ConsoleHandler(console)]
    package.setLevel(level or logging.INFO)
    package.propagate = False
    try:
        yield console
    finally:
        package.handlers, package.propagate = handlers, propagate
        package.setLevel(level)


@contextmanager
def logging_to_stderr() -> Iterator[Console]:
    """Log to a copy of standard error, which still reaches the user while the original goes to Ray's log."""
    with ExitStack() as stack:
        stream: IO[str] = sys.stderr
        with suppress(OSError, ValueError):  # a notebook's stream has no descriptor, and is unaffected anyway
            if stream.fileno() == 2:
                stream = stack.enter_context(os.fdopen(os.dup(2), "w", buffering=1, errors="replace"))
        yield stack.enter_context(logging_to(make_console(stream)))
