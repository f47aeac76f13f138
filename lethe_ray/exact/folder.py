"""The folder of an exact model. A change is staged whole, and one rename decides whether it has happened."""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lethe_ray.deletion.integrity import CHAIN, SIGNATURE, load_receipt, mismatches, model_problems
from lethe_ray.deletion.out_folder import REPORT, RETAINED, OutFolder
from lethe_ray.errors import CorruptFileError, InputError, listed
from lethe_ray.exact.model_files import MARKER, Design, ModelFiles
from lethe_ray.exact.private import INDEX, ROWS, SUMS, Index, Rows
from lethe_ray.exact.sums import Sums
from lethe_ray.storage import Folder
from lethe_ray.storage.receipts import MODEL, RECEIPT, Exactness, Receipt
from lethe_ray.storage.records import PRIVATE

logger = logging.getLogger(__name__)
_STAGING, DECIDED = ".lethe_ray_staging", ".lethe_ray_decided"
_RESULT = CHAIN, PRIVATE, RETAINED, REPORT, RECEIPT, SIGNATURE, MODEL
"""In the order in which they arrive."""


@dataclass(frozen=True)
class State:
    """An exact model as it is stored, after every file has been checked against its receipt."""

    path: Path
    receipt: Receipt
    model: ModelFiles
    index: Index
    sums: Sums

    @property
    def exact(self) -> Exactness:
        assert self.receipt.exact
        return self.receipt.exact

    @property
    def rows(self) -> Path:
        return self.path / PRIVATE / ROWS


def home_of(model: Path) -> Path | None:
    """Return the folder that `fit` wrote, given that or the model in it, or `None` if the model is not exact."""
    if os.path.isfile(model / MARKER):  # noqa: PTH113 (pathlib raises on a name that is too long)
        if model.name != MODEL or not (model.parent / RECEIPT).exists():
            raise InputError(
                f"{model} is a copy of an exact model, without its sums. Give the model/ that lies beside {PRIVATE}/ "
                f"and {RECEIPT}. To treat it as any other model, remove its {MARKER}."
            )
        return model.parent
    for home in (model, model.parent)[: 1 + (model.name == MODEL)]:
        if os.path.isfile(home / MODEL / MARKER) or os.path.isdir(home / DECIDED):  # noqa: PTH112, PTH113
            return home
    return None


class ExactFolder(OutFolder):
    def state(self) -> State:
        try:
            receipt = load_receipt(self.root)
            if not (receipt.exact and self.root.exists(PRIVATE)):
                raise InputError(f"{self.path} lacks {PRIVATE}/, which has the model's sums. Put it back.")
            if problems := [*model_problems(self.root, receipt), *self.private_problems(receipt.exact)]:
                raise CorruptFileError(listed(problems))
            sums = Sums.load((self.root / PRIVATE).read(SUMS), receipt.exact.classes)
            return State(self.path, receipt, self.model(receipt), Index.load(self.root / PRIVATE, INDEX), sums)
        except (CorruptFileError, FileNotFoundError) as error:
            raise InputError(f"{self.path} is not as it was written: {error}. Restore it, or fit again.") from error

    def model(self, receipt: Receipt) -> ModelFiles:
        Design.load(self.root / MODEL, MARKER)  # refuses a later format
        names = [name.removeprefix(f"{MODEL}/") for name in receipt.files if name.startswith(f"{MODEL}/")]
        return ModelFiles.read(self.path / MODEL, names)

    def private_problems(self, exact: Exactness) -> Iterator[str]:
        hashes = {f"{PRIVATE}/{name}": exact.private.get(name, "") for name in (INDEX, ROWS, SUMS)}
        return mismatches(self.root, hashes)

    def check_empty(self, request: str | None) -> None:
        """Raise `InputError` if the folder has a result, unless it is that of this very request."""
        if (receipt := self.receipt()) and receipt.request == request:
            return
        for name in filter(self.root.exists, reversed(_RESULT)):
            held = "another result" if receipt else f"a {name} of its own"
            raise InputError(f"--out {self.path}: already has {held}. Choose another folder.")

    @contextmanager
    def replacing(self) -> Iterator[Folder]:
        """Yield a folder whose files replace the present ones if the block ends well. The lock must be held."""
        (self.path / _STAGING).mkdir()
        try:
            (self.root / _STAGING).make_private(PRIVATE)
            yield self.root / _STAGING
            (self.path / _STAGING).rename(self.path / DECIDED)
        finally:
            shutil.rmtree(self.path / _STAGING, ignore_errors=True)
        self._move_in()

    def _recover(self) -> None:
        shutil.rmtree(self.path / _STAGING, ignore_errors=True)
        if (self.path / DECIDED).exists():
            self._move_in()
            logger.info(f"An interrupted change of {self.path} is now complete.")

    def _move_in(self) -> None:
        decided = self.path / DECIDED
        if (decided / RECEIPT).exists():
            self.root.remove(SIGNATURE)
        for name in _RESULT:
            if (decided / name).exists():
                _move(decided / name, self.path / name)
        decided.rmdir()


def write_rows(staged: Folder, blocks: Iterable[Rows]) -> None:
    with Path(staged.path(f"{PRIVATE}/{ROWS}")).open("wb") as file:
        for rows in blocks:
            file.write(rows.tobytes())
        file.flush()
        os.fsync(file.fileno())


def _move(source: Path, target: Path) -> None:
    """Move a file, or a folder's files. Any others in the target stay."""
    if source.is_dir() and target.is_dir():
        for child in sorted(source.iterdir()):
            _move(child, target / child.name)
        source.rmdir()
    else:
        source.replace(target)
