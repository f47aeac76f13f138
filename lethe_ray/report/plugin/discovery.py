"""Finds the sweeps that a logdir stands for."""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from lethe_ray.errors import CorruptFileError, InputError, StorageError
from lethe_ray.report.plugin.listing import list_folder
from lethe_ray.storage import Folder
from lethe_ray.storage.records import SweepFolder

_WAIT_SECONDS = 2.0
_LEAST_AGE_SECONDS = 2.0
_SEARCH_SHARE = 0.05


def find_sweeps(logdir: str, known: Collection[str] = ()) -> dict[str, SweepFolder]:
    """Return the sweeps at a logdir, by their location. It raises `StorageError` if the logdir cannot be read.

    The logdir may be a sweep's `tensorboard/`, the sweep's folder, a storage folder or the output of `lethe-ray
    unlearn`, or a folder of such outputs. Nothing deeper is searched, so another program's large logdir costs little.
    The `known` locations are not opened again, so a temporary fault cannot hide them.
    """
    try:
        root = Folder.at(logdir).without_retries
    except InputError:  # such as gs://, where no sweep is stored
        return {}
    parent, _, name = root.location.rpartition("/")
    nearest = [root, *([Folder(parent).without_retries] if name == "tensorboard" and parent != "s3:/" else [])]

    def holds_sweep(folder: Folder) -> bool:
        return folder.location in known or _has_manifest(folder)

    children = sorted(list_folder(root).folders)
    found = list(filter(holds_sweep, nearest))
    for child in () if found else children:
        with suppress(StorageError):  # one unreadable folder must not hide the others
            found += filter(holds_sweep, (root / child, root / child / SweepFolder.IN_REQUEST))
    return {folder.location: SweepFolder(folder) for folder in found}


def _has_manifest(folder: Folder) -> bool:
    try:
        return SweepFolder(folder).load_manifest() is not None
    except (CorruptFileError, InputError):  # it is another program's manifest, or ours, whose fault the tab will show
        return folder.exists("records")


class SweepIndex:
    """The sweeps at TensorBoard's logdirs. It searches in a thread, because TensorBoard's whole page waits for it."""

    def __init__(self, logdirs: Sequence[str]) -> None:
        self.problem: str | None = None
        """The reason why the last search was incomplete, if it was."""
        self._logdirs = logdirs
        self._found: dict[str, dict[str, SweepFolder]] = {}
        self._expires = 0.0
        self._search: threading.Thread | None = None
        self._lock = threading.Lock()

    def sweeps(self) -> dict[str, SweepFolder]:
        """Return the sweeps by location. If the storage is slow or unreachable, return those that were found before."""
        with self._lock:
            if time.monotonic() >= self._expires and not (self._search and self._search.is_alive()):
                self._search = threading.Thread(target=self._find, name="Sweep search", daemon=True)
                self._search.start()
                self._search.join(_WAIT_SECONDS)
        return {path: sweep for logdir in self._logdirs for path, sweep in self._found.get(logdir, {}).items()}

    def _find(self) -> None:
        began, problem = time.monotonic(), None
        for logdir in self._logdirs:
            try:
                self._found[logdir] = find_sweeps(logdir, self._found.get(logdir, {}))
            except StorageError as error:
                problem = str(error)
        ended = time.monotonic()
        self.problem = problem
        self._expires = ended + max(_LEAST_AGE_SECONDS, min(60, (ended - began) / _SEARCH_SHARE))
