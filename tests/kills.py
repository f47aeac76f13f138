"""Shows a folder as a kill at any moment of a command would leave it."""

import os
import shutil
import sys

from lethe_ray.cli import main

_WRITES = "os.rename", "os.remove", "os.rmdir", "os.mkdir"
_watchers = []


def _on_event(event, values):
    if _watchers and (event in _WRITES or (event == "open" and values[2] & (os.O_WRONLY | os.O_RDWR))):
        watcher = _watchers.pop()
        watcher()
        _watchers.append(watcher)


sys.addaudithook(_on_event)


def states_before_each_write(out, line, store):
    """Copies the folder as a kill would leave it. Nothing is buffered in the process but a temporary file's content."""
    states = {}

    def copy():
        names = [path.with_name("temporary") if path.suffix == ".partial" else path for path in out.rglob("*")]
        if (key := frozenset(names)) not in states:
            states[key] = shutil.copytree(out, store / str(len(states)))

    _watchers.append(copy)
    try:
        assert main(line) == 0
    finally:
        _watchers.clear()
    return list(states.values())
