"""Keeps a sweep's folder to one driver, on a disk or in a bucket, without trusting any two clocks to agree.

The driver rewrites a small file every few seconds, as a heartbeat. Another driver takes over if the file stays
unchanged for several beats, and a driver that finds another's token in it stops.
"""

import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from lethe_ray.errors import StorageError, SweepError
from lethe_ray.storage import Folder
from lethe_ray.storage.records import FORMAT_VERSION

logger = logging.getLogger(__name__)
FILE = "driver.json"
BEAT_SECONDS = 5.0
_SILENT_BEATS = 4


@dataclass(frozen=True)
class Claim:
    """A driver's token. A worker that can read it sees the driver's own folder, not a copy at the same path."""

    folder: Folder
    token: str

    def holds(self) -> bool:
        return (_holder(self.folder) or {}).get("token") == self.token


class Lease:
    """The exclusive right to run the sweep in a folder, renewed by a heartbeat thread while it is `held`."""

    def __init__(self, folder: Folder) -> None:
        self.claim = Claim(folder, uuid.uuid4().hex)
        self.lost = False
        self._folder = folder
        self._no_retries = Claim(folder.without_retries, self.claim.token)
        self._beats = 0
        self._released = threading.Event()

    def check(self) -> None:
        if self.lost:
            location = self._folder.location
            raise SweepError(f"another driver has taken over {location}, or it was removed. This one stops.")

    @contextmanager
    def held(self) -> Iterator["Lease"]:
        self._acquire()
        heartbeat = threading.Thread(target=self._beat, daemon=True)
        heartbeat.start()
        try:
            yield self
        finally:
            self._released.set()
            heartbeat.join()
            with suppress(StorageError):  # the next driver will see no heartbeat
                if self._no_retries.holds():
                    self._no_retries.folder.remove(FILE)

    def _acquire(self) -> None:
        while not self._folder.create(FILE, self._content()):
            if (holder := _holder(self._folder)) is None:
                continue
            if self._is_alive(holder):
                raise self._taken(holder)
            self._folder.write(FILE, self._content())
            time.sleep(1)  # of two that take over at once, the later write wins
            if not self.claim.holds():
                raise self._taken(_holder(self._folder) or {})
            return

    def _is_alive(self, holder: dict[str, Any]) -> bool:
        if holder.get("machine") == _machine() and not _is_running(holder.get("pid")):
            return False
        logger.info("Another driver may be running this sweep. Watching it for %g s.", _SILENT_BEATS * BEAT_SECONDS)
        for _ in range(_SILENT_BEATS * 5):
            time.sleep(BEAT_SECONDS / 5)
            if (now := _holder(self._folder)) != holder:
                return now is not None
        return False

    def _taken(self, holder: dict[str, Any]) -> SweepError:
        return SweepError(
            f"{self._folder.location} is being run by process {holder.get('pid')} on {holder.get('host')}. "
            "Wait for it, stop it, or give this sweep another name."
        )

    def _beat(self) -> None:
        misses = 0
        while not self.lost and not self._released.wait(BEAT_SECONDS):
            with suppress(StorageError):  # whatever else writes will report it
                misses = 0 if self._no_retries.holds() else misses + 1
                self.lost = misses > 1  # a server that is starting again may deny having the file
                if not misses:
                    self._no_retries.folder.write(FILE, self._content())

    def _content(self) -> bytes:
        self._beats += 1
        driver = {"host": socket.gethostname(), "machine": _machine(), "pid": os.getpid(), "beat": self._beats}
        return json.dumps({"format_version": FORMAT_VERSION, "token": self.claim.token} | driver).encode()


def _holder(folder: Folder) -> dict[str, Any] | None:
    try:
        return dict(json.loads(folder.read(FILE)))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        return {}


def _machine() -> str:
    """Return an ID that two processes share only if they see the same process IDs."""
    with suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _is_running(pid: Any) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except (psutil.NoSuchProcess, TypeError, ValueError):
        return False
