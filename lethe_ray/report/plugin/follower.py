"""Follows one sweep's folder. Each record is read once, and again only if it was replaced."""

import json
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lethe_ray.errors import CorruptFileError, InputError, StorageError, counted
from lethe_ray.report.plugin.listing import Stamp, list_folder
from lethe_ray.report.view.data import view_data
from lethe_ray.storage.records import Manifest, Record, SweepFolder
from lethe_ray.tuning.results import SweepResults

_READ_SECONDS = 4.0
_BATCH = 200
_S3_THREADS = 8


@dataclass(frozen=True)
class Snapshot:
    """The state of a sweep at one poll. `version` changes whenever `data` does."""

    version: str
    data: str
    """The view's data as JSON, which is `null` until the manifest has been read."""
    unread: int
    """The number of records that are listed but not read yet."""
    problems: list[str]


class Follower:
    def __init__(self, folder: SweepFolder) -> None:
        self._folder = folder
        self._manifest: Manifest | None = None
        self._manifest_stamp: Stamp | None = None
        self._records: dict[str, tuple[Stamp, Record | str]] = {}
        """The stamp of each file, with its record or the reason why it cannot be read."""
        self._unread: list[tuple[str, Stamp]] = []
        self._changed = False
        self._version, self._data = "", "null"
        self._lock = threading.Lock()

    def poll(self, read_seconds: float = _READ_SECONDS) -> Snapshot:
        """Read what is new and return the sweep. If the storage fails, return what is known, with the problem.

        Reading pauses after `read_seconds`, so that a large sweep in a bucket appears bit by bit.
        """
        with self._lock:
            problems = []
            try:
                if not self._unread:
                    self._list()
                self._read(time.monotonic() + read_seconds)
            except (OSError, CorruptFileError, InputError) as error:
                problems.append(f"The view may be out of date: {str(error).rstrip('.')}.")
            stored = [content for _, content in self._records.values()]
            if self._changed and self._manifest is not None:
                results = SweepResults(self._manifest, (item for item in stored if isinstance(item, Record)))
                self._data = json.dumps(view_data(results, self._folder), separators=(",", ":"))
                self._version, self._changed = uuid.uuid4().hex, False
            if damaged := [item for item in stored if isinstance(item, str)]:
                problems.append(f"{counted(len(damaged), 'record')} left out. {damaged[0].rstrip('.')}.")
            return Snapshot(self._version, self._data, len(self._unread), problems)

    def _list(self) -> None:
        stamp = list_folder(self._folder.root).files.get(SweepFolder.MANIFEST)
        if stamp is None:
            raise StorageError(f"{self._folder.root.location} no longer holds a sweep")
        if stamp != self._manifest_stamp:
            self._manifest = Manifest.load(self._folder.root, SweepFolder.MANIFEST)
            self._manifest_stamp, self._changed = stamp, True
        files = list_folder(self._folder.records).files
        for name in self._records.keys() - files.keys():
            del self._records[name]
            self._changed = True
        self._unread = [
            (name, stamp)
            for name, stamp in files.items()
            if name.endswith(".json") and not name.startswith(".") and self._records.get(name, (None,))[0] != stamp
        ]

    def _read(self, deadline: float) -> None:
        with ThreadPoolExecutor(_S3_THREADS) as pool:
            while self._unread:
                batch = self._unread[-_BATCH:]
                names = [name for name, _ in batch]
                loaded = map(self._load, names) if self._folder.root.is_local else pool.map(self._load, names)
                for (name, stamp), content in zip(batch, loaded, strict=True):
                    if content is not None:
                        self._records[name], self._changed = (stamp, content), True
                del self._unread[-_BATCH:]
                if time.monotonic() >= deadline:
                    return

    def _load(self, name: str) -> Record | str | None:
        try:
            return Record.load(self._folder.records, name).model_copy(update={"curves": {}, "grids": {}})
        except FileNotFoundError:
            return None
        except (CorruptFileError, InputError) as error:
            return str(error)
