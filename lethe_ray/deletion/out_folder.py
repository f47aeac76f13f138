"""The output folder of a request. `model/` arrives last and leaves first, so it is always whole and has a receipt."""

import fcntl
import itertools
import logging
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lethe_ray.config import yaml_text
from lethe_ray.config.raw import RawConfig
from lethe_ray.deletion.integrity import CHAIN, SIGNATURE, load_receipt, model_problems
from lethe_ray.deletion.page import receipt_page
from lethe_ray.deletion.signing import signer
from lethe_ray.deletion.verdict import Verdict
from lethe_ray.errors import CorruptFileError, InputError, SweepError, one_line
from lethe_ray.storage import Folder, display_path
from lethe_ray.storage.receipts import MODEL, RECEIPT, Receipt, now, sha256_of
from lethe_ray.storage.records import FORMAT_VERSION, SweepFolder

logger = logging.getLogger(__name__)
REPORT, SWEEP, RETAINED = "report.html", "sweep.yaml", "retained.sha256"
_RESULT = MODEL, REPORT, RETAINED, CHAIN, SIGNATURE, RECEIPT
_REISSUED_FOR = "subject", "audit", "signed_by"
_STAGED = ".lethe_ray_model"
_TEMPORARY = f".{'[0-9a-f]' * 32}.partial"
_HEADING = "# Written by `lethe-ray unlearn`. `lethe-ray sweep` runs the search alone.\n"


class OutFolder:
    """The folder that `--out` names. A user's own files in it are never overwritten."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = Folder(str(path))
        self.search = SweepFolder(self.root / SweepFolder.IN_REQUEST)

    def check_free(self, inputs: Iterable[Path]) -> None:
        """Raise `InputError` if the folder overlaps an input, or has a user's file under a name that we write."""
        self.check_apart(inputs)
        if (receipt := self.receipt()) and receipt.exact:
            raise InputError(f"--out {self.path}: holds an exact model. Choose another folder.")
        ours = (self.root.exists(SWEEP) and self.root.read(SWEEP).startswith(_HEADING.encode())) or receipt
        for name in (*_RESULT, SWEEP, SweepFolder.IN_REQUEST):
            if not ours and self.root.exists(name):
                raise InputError(f"--out {self.path}: already has a {name} of its own. Choose another folder.")

    def check_apart(self, inputs: Iterable[Path]) -> None:
        self.root.check_usable()
        for path in inputs:
            if path.is_relative_to(self.path) or self.path.is_relative_to(path):
                raise InputError(f"--out {self.path}: overlaps {path}, which is never changed. Choose another folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands out, and finish what a killed one left. The system frees the lock of a dead process."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                self._lock(descriptor)
                self._recover()
                yield
            finally:
                os.close(descriptor)
        except OSError as error:
            raise SweepError(
                f"cannot write the result ({one_line(error)}). Run it again to go on from here."
            ) from error

    def receipt(self) -> Receipt | None:
        """Return the receipt, unless it is missing or damaged."""
        with suppress(FileNotFoundError, CorruptFileError):
            return load_receipt(self.root)
        return None

    def write_sweep(self, raw: RawConfig) -> None:
        self._update({SWEEP: f"{_HEADING}# format_version: {FORMAT_VERSION}\n{yaml_text.dump(raw.values)}".encode()})

    def set_aside(self) -> None:
        """Move a previous result to `earlier/`, because it may be in use."""
        present = [name for name in _RESULT if self.root.exists(name)]
        if MODEL in present or RECEIPT in present:
            target = self._place_in_earlier(present)
            for name in present:
                (self.path / name).rename(target / name)
        else:  # no result was ever complete
            self.root.remove_folder(CHAIN)
            for name in (RETAINED, SIGNATURE):
                self.root.remove(name)

    def publish(
        self, model: Mapping[str, bytes], evidence: Mapping[str, bytes], receipt: Receipt, key: Ed25519PrivateKey | None
    ) -> Receipt:
        """Replace the result, and return the receipt as it was issued."""
        for name, content in model.items():
            (self.root / _STAGED).write(name, content)
        self.set_aside()
        hashes = {f"{MODEL}/{name}": sha256_of(content) for name, content in model.items()}
        issued = self.issue(receipt.model_copy(update={"files": hashes}), evidence, key)
        (self.path / _STAGED).rename(self.path / MODEL)
        return issued

    def issue(self, receipt: Receipt, evidence: Mapping[str, bytes], key: Ed25519PrivateKey | None) -> Receipt:
        """Write the receipt with its page, its signature and these files, wherever they differ from what is there."""
        signed_by = signer(key) if key else receipt.signed_by
        receipt = receipt.model_copy(update={"verdict": Verdict.in_receipt(receipt).word, "signed_by": signed_by})
        before = self.receipt() or receipt
        if changed := [name for name in _REISSUED_FOR if getattr(before, name) != getattr(receipt, name)]:
            receipt = receipt.model_copy(update={"reissued": now()})
        files = {**evidence, REPORT: receipt_page(receipt)}
        receipt = receipt.model_copy(update={"files": receipt.files | {name: sha256_of(files[name]) for name in files}})
        content, stored = receipt.serialise(), self.root.read(RECEIPT) if self.root.exists(RECEIPT) else None
        if stored not in (None, content):
            if signed_by and not key:
                raise InputError(f"{self.root.path(RECEIPT)} is signed, and would change. Give its key with --sign.")
            (self.root / "earlier").write(f"receipt-{sha256_of(stored)[:16]}.json", stored)
        self._update(files | {RECEIPT: content} | ({SIGNATURE: key.sign(content)} if key else {}))
        if changed:
            logger.info(
                f"The receipt is issued again, as its {' and '.join(changed)} changed. earlier/ has the last one."
            )
        return receipt

    def write_page(self, page: bytes) -> None:
        """Replace the result with the page of a request that exports nothing."""
        self.set_aside()
        self.root.write(REPORT, page)

    def remove_search_weights(self) -> bool:
        """Remove the weights in `search/`, and return whether there were any."""
        archived = (self.path / SweepFolder.IN_REQUEST).glob("earlier/*/best")
        own = (Path(folder.location) for folder in (self.search.best, self.search.weights, self.search.checkpoints))
        for path in (found := list(filter(Path.is_dir, [*archived, *own]))):
            shutil.rmtree(path)
        return bool(found)

    def log_paths(self, *, exported: bool) -> None:
        for title, name in (("Model", MODEL), ("Receipt", RECEIPT), ("Report", REPORT))[0 if exported else 2 :]:
            logger.info(f"{title + ':':14}{display_path(self.root.path(name))}")

    def _lock(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SweepError(
                f"another command is writing to {self.path}. Wait for it, or choose another --out."
            ) from None

    def _recover(self) -> None:
        for pattern in (
            _TEMPORARY,
            *(f"{name}/**/{_TEMPORARY}" for name in (CHAIN, "earlier", SweepFolder.IN_REQUEST)),
        ):
            for path in list(self.path.glob(pattern)):
                path.unlink()
        if (staged := self.path / _STAGED).exists():
            receipt = None if self.root.exists(MODEL) else self.receipt()
            if receipt and not any(model_problems(self.root, receipt, _STAGED)):
                staged.rename(self.path / MODEL)
            else:
                shutil.rmtree(staged)

    def _update(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            if not (self.root.exists(name) and self.root.read(name) == content):
                self.root.write(name, content)

    def _place_in_earlier(self, names: list[str]) -> Path:
        """Name it after the receipt's time, so that a move that was cut short goes on into the same folder."""
        stamp = time.strftime("%Y-%m-%dT%H-%M-%SZ", time.gmtime((self.path / names[-1]).stat().st_mtime))
        places = (self.path / "earlier" / f"{stamp}-{number}" for number in itertools.count(1))
        target = next(place for place in places if not any((place / name).exists() for name in names))
        target.mkdir(parents=True, exist_ok=True)
        return target
