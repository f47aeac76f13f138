"""Sends all of Ray's output to a log file, whether it comes from Python or from native code."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import IO

from lethe_ray.storage import Folder

LOG = "ray.log"


@contextmanager
def redirect_output(folder: Folder) -> Iterator[None]:
    """Point this process's standard output and error at the sweep's log."""
    with ExitStack() as stack:
        if folder.is_local:
            path = Path(folder.path(LOG))
        else:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / LOG
            path.write_bytes(folder.read(LOG) if folder.exists(LOG) else b"")
            stack.callback(lambda: folder.write(LOG, path.read_bytes()))
        log = stack.enter_context(path.open("a", buffering=1, encoding="utf-8", errors="replace"))
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(log.fileno(), descriptor)
        stack.callback(_repoint_handlers, log, sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            stack.callback(stream.flush)
        stack.enter_context(redirect_stdout(log))
        stack.enter_context(redirect_stderr(log))
        yield


def _repoint_handlers(log: IO[str], stream: IO[str]) -> None:
    """Move the handlers that were created during the redirection off the log file, which is about to be closed."""
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            if isinstance(handler, logging.StreamHandler) and handler.stream is log:
                handler.setStream(stream)
