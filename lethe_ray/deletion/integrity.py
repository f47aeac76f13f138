"""Compares a result's folder with its receipt, and follows the chain of earlier receipts."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from lethe_ray.deletion.signing import is_signed
from lethe_ray.deletion.verdict import Verdict
from lethe_ray.errors import CorruptFileError
from lethe_ray.models.spec import LEDGER
from lethe_ray.scenarios.deletion.ledger import Ledger
from lethe_ray.storage import Folder
from lethe_ray.storage.receipts import MODEL, RECEIPT, Receipt, checksum_of, file_sha256

SIGNATURE, CHAIN = "receipt.sig", "chain"


def load_receipt(folder: Folder, name: str = RECEIPT) -> Receipt:
    """Return a receipt, or raise `CorruptFileError` if it is damaged, has been edited or contradicts itself."""
    receipt, content = Receipt.load(folder, name), json.loads(folder.read(name))
    if ("checksum" in content or not receipt.is_of_first_release) and content.get("checksum") != checksum_of(content):
        raise CorruptFileError(f"{folder.path(name)} has been edited since it was issued")
    if receipt.verdict not in (None, Verdict.in_receipt(receipt).word):
        raise CorruptFileError(f"{folder.path(name)} has a verdict that does not follow from its tests")
    return receipt


def model_problems(folder: Folder, receipt: Receipt, place: str = MODEL) -> Iterator[str]:
    """Yield what is wrong with the model in the subfolder `place`."""
    own = {name.removeprefix(f"{MODEL}/"): one for name, one in receipt.files.items() if name.startswith(f"{MODEL}/")}
    hashes = {f"{place}/{name}": sha256 for name, sha256 in (own | receipt.weights_after).items()}
    yield from mismatches(folder, hashes)
    if not receipt.is_of_first_release:
        present = (f"{place}/{name}" for name in (folder / place).files() if not name.startswith("."))
        yield from (f"{name} is not in the receipt" for name in present if name not in hashes)
    elif not receipt.sweep.get("scenario", {}).get("from_python"):
        try:
            Ledger.load(folder / place, LEDGER)
        except (FileNotFoundError, CorruptFileError):
            yield f"{place}/{LEDGER} is missing or damaged"


def evidence_problems(folder: Folder, receipt: Receipt) -> Iterator[str]:
    """Yield what is wrong with the files beside the model."""
    yield from mismatches(
        folder, {name: one for name, one in receipt.files.items() if not name.startswith(f"{MODEL}/")}
    )
    if folder.exists(SIGNATURE) != bool(receipt.signed_by):
        yield f"{SIGNATURE} is missing" if receipt.signed_by else f"the receipt names no key for {SIGNATURE}"
    elif receipt.signed_by and not is_signed(folder.read(RECEIPT), folder.read(SIGNATURE), receipt.signed_by):
        yield f"{SIGNATURE} is not a signature of this receipt"


def chain_of(folder: Folder, receipt: Receipt) -> list[Receipt]:
    """Return the earlier receipts, the latest first, or raise `CorruptFileError` at a broken link."""
    chain = [receipt]
    while sha256 := chain[-1].previous_receipt:
        if problem := next(mismatches(folder, {(name := link_name(sha256)): sha256}), None):
            raise CorruptFileError(problem)
        chain.append(load_receipt(folder, name))
        if sorted(chain[-1].weights_after.values()) != sorted(chain[-2].weights_before.values()):
            raise CorruptFileError(f"{name} is of other weights than the next request started from")
    return chain[1:]


def link_name(sha256: str) -> str:
    return f"{CHAIN}/{sha256}.json"


def previous_receipts(model_folder: Path | None, weights: Mapping[str, str]) -> list[tuple[bytes, Receipt]]:
    """Return the whole chain that ends in these weights, the latest first, from beside or inside their folder."""
    for folder in (Folder(str(path)) for path in ((model_folder.parent, model_folder) if model_folder else ())):
        with suppress(OSError, CorruptFileError):
            if sorted((latest := load_receipt(folder)).weights_after.values()) == sorted(weights.values()):
                chain = [latest, *chain_of(folder, latest)]
                names = [RECEIPT, *(link_name(one.previous_receipt or "") for one in chain[:-1])]
                return list(zip(map(folder.read, names), chain, strict=True))
    return []


def mismatches(folder: Folder, hashes: Mapping[str, str]) -> Iterator[str]:
    for name, sha256 in hashes.items():
        if ".." in Path(name).parts or Path(name).is_absolute():
            yield f"{name} lies outside the folder"
        elif not Path(folder.path(name)).is_file():
            yield f"{name} is missing"
        elif file_sha256(Path(folder.path(name))) != sha256:
            yield f"{name} does not have the hash that the receipt gives"
