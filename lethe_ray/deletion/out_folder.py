"""The folder that `lethe-ray unlearn` writes. It never takes the place of anything that is the user's."""

import time
from collections.abc import Iterable
from pathlib import Path

from lethe_ray.config import yaml_text
from lethe_ray.config.raw import RawConfig
from lethe_ray.deletion.receipt import Receipt
from lethe_ray.errors import CorruptFileError, InputError
from lethe_ray.storage import Folder
from lethe_ray.storage.records import FORMAT_VERSION, SweepFolder

MODEL, RECEIPT, REPORT, SWEEP = "model", "receipt.json", "report.html", "sweep.yaml"
_HEADING = "# Written by `lethe-ray unlearn`. `lethe-ray sweep` runs the search alone.\n"


class OutFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.root = Folder(str(path))
        self.search = SweepFolder(self.root / SweepFolder.IN_REQUEST)

    def check_free(self, inputs: Iterable[Path]) -> None:
        """`inputs` are the folders of the images and of the model."""
        self.root.check_usable()
        for given in inputs:
            if given.is_relative_to(self._path) or self._path.is_relative_to(given):
                raise InputError(
                    f"--out {self._path}: overlaps {given}, which is never changed. Choose another folder."
                )
        ours = self.root.exists(SWEEP) and self.root.read(SWEEP).startswith(_HEADING.encode())
        for name in (MODEL, RECEIPT, REPORT, SWEEP, SweepFolder.IN_REQUEST):
            if not ours and self.root.exists(name):
                raise InputError(f"--out {self._path}: already has a {name} of its own. Choose another folder.")

    def check_same_request(self, key: str) -> None:
        if (receipt := self._receipt()) and receipt.request != key:
            raise InputError(
                f"--out {self._path}: holds the result for another model, other images or another list. Choose a new "
                f"folder. To add to those deletions, start from the model in {self._path / MODEL}."
            )

    def write_sweep(self, raw: RawConfig) -> None:
        text = f"{_HEADING}# format_version: {FORMAT_VERSION}\n{yaml_text.dump(raw.values)}"
        self.root.write(SWEEP, text.encode())

    def has_model_of(self, record: str) -> bool:
        receipt = self._receipt()
        return (
            receipt is not None
            and receipt.record == record
            and all(map((self.root / MODEL).exists, receipt.weights_after))
        )

    def set_aside(self) -> None:
        """An earlier result may have been put to use, so it is kept. Without its receipt, it was never complete."""
        if self.root.exists(RECEIPT):
            target = (
                self._path / "earlier" / f"{time.strftime('%Y-%m-%dT%H-%M-%SZ', time.gmtime())}-{time.time_ns() % 1000}"
            )
            target.mkdir(parents=True)
            for name in filter(self.root.exists, (MODEL, REPORT, RECEIPT)):
                (self._path / name).rename(target / name)

    def hand_over(self, files: dict[str, bytes], receipt: Receipt) -> None:
        for name, content in files.items():
            (self.root / MODEL).write(name, content)
        receipt.save(self.root, RECEIPT)

    def _receipt(self) -> Receipt | None:
        try:
            return Receipt.load(self.root, RECEIPT) if self.root.exists(RECEIPT) else None
        except CorruptFileError as error:
            raise InputError(f"{error}. Restore it, or choose another --out.") from error
