"""The output folder of `lethe-ray unlearn`, and the receipt in it."""

import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lethe_ray.config import yaml_text
from lethe_ray.config.raw import RawConfig
from lethe_ray.errors import CorruptFileError, InputError
from lethe_ray.storage import Folder, display_path
from lethe_ray.storage.records import FORMAT_VERSION, FrozenModel, SweepFolder, Value, VersionedModel

logger = logging.getLogger(__name__)
MODEL, RECEIPT, REPORT, SWEEP = "model", "receipt.json", "report.html", "sweep.yaml"
_HEADING = "# Written by `lethe-ray unlearn`. `lethe-ray sweep` runs the search alone.\n"
STATEMENT = "This is approximate unlearning. The figures are evidence that data was forgotten, not a guarantee."


class ForgottenFile(FrozenModel):
    path: str
    sha256: str
    copy_of: str | None = None
    """The listed file with the same bytes, if this one was not listed."""


class Receipt(VersionedModel):
    """The content of `receipt.json`: what was forgotten, from which weights, how, and with what result."""

    statement: str = STATEMENT
    created: str
    versions: dict[str, str]
    request: str
    """A key made from the weights, the images and the list."""
    verdict: str | None = None
    """`not_forgotten` or `inconclusive`. The first receipts lack it, and `assumed`."""
    assumed: dict[str, str] = {}
    """How the model was run, and why."""
    weights_before: dict[str, str]
    weights_after: dict[str, str]
    """The SHA-256 of each weights file, by its name."""
    forgotten: list[ForgottenFile]
    never_trained_on: list[str]
    forgotten_earlier: int
    method: str
    options: dict[str, Value]
    record: str
    sweep: dict[str, Any]
    test_images: list[str]
    before: dict[str, float]
    after: dict[str, float]
    """The metrics after unlearning. Like `before`, they are measured with `test_images`."""
    warnings: list[str]


class OutFolder:
    """The folder that `--out` names. A user's own files in it are never overwritten."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.root = Folder(str(path))
        self.search = SweepFolder(self.root / SweepFolder.IN_REQUEST)

    def check_free(self, inputs: Iterable[Path]) -> None:
        """Raise `InputError` if the folder overlaps an input, or has a user's file under a name that we write."""
        self.root.check_usable()
        for path in inputs:
            if path.is_relative_to(self._path) or self._path.is_relative_to(path):
                raise InputError(f"--out {self._path}: overlaps {path}, which is never changed. Choose another folder.")
        ours = self.root.exists(SWEEP) and self.root.read(SWEEP).startswith(_HEADING.encode())
        for name in (MODEL, RECEIPT, REPORT, SWEEP, SweepFolder.IN_REQUEST):
            if not ours and self.root.exists(name):
                raise InputError(f"--out {self._path}: already has a {name} of its own. Choose another folder.")

    def check_same_request(self, key: str) -> None:
        if (receipt := self.receipt()) and receipt.request != key:
            raise InputError(
                f"--out {self._path}: holds the result for another model, other images or another list. Choose a new "
                f"folder. To add to those deletions, start from the model in {self._path / MODEL}."
            )

    def write_sweep(self, raw: RawConfig) -> None:
        text = f"{_HEADING}# format_version: {FORMAT_VERSION}\n{yaml_text.dump(raw.values)}"
        self.root.write(SWEEP, text.encode())

    def has_model_of(self, record: str) -> bool:
        receipt = self.receipt()
        if receipt is None or receipt.record != record:
            return False
        return all(map((self.root / MODEL).exists, receipt.weights_after))

    def set_aside(self) -> None:
        """Move a previous result to `earlier/`, because it may be in use. One without a receipt was never complete."""
        if self.root.exists(RECEIPT):
            now = time.strftime("%Y-%m-%dT%H-%M-%SZ", time.gmtime())
            target = self._path / "earlier" / f"{now}-{time.time_ns() % 1000}"
            target.mkdir(parents=True)
            for name in filter(self.root.exists, (MODEL, REPORT, RECEIPT)):
                (self._path / name).rename(target / name)

    def write_model(self, files: dict[str, bytes], receipt: Receipt) -> None:
        for name, content in files.items():
            (self.root / MODEL).write(name, content)
        receipt.save(self.root, RECEIPT)

    def log_paths(self, *, exported: bool) -> None:
        for title, name in (("Model", MODEL), ("Receipt", RECEIPT), ("Report", REPORT))[0 if exported else 2 :]:
            logger.info(f"{title + ':':14}{display_path(self.root.path(name))}")

    def receipt(self) -> Receipt | None:
        try:
            return Receipt.load(self.root, RECEIPT) if self.root.exists(RECEIPT) else None
        except CorruptFileError as error:
            raise InputError(f"{error}. Restore it, or choose another --out.") from error
