"""`lethe-ray verify` on an exact model. With the images, it fits afresh and compares."""

import logging
from pathlib import Path

from lethe_ray.deletion.out_folder import RETAINED
from lethe_ray.deletion.paths import listed_hashes
from lethe_ray.deletion.signing import public_key
from lethe_ray.deletion.verify import about_signature, intact
from lethe_ray.errors import InputError, SweepError, counted, listed, some_of
from lethe_ray.exact.change import retained_list
from lethe_ray.exact.folder import DECIDED, ExactFolder
from lethe_ray.exact.model_files import ModelFiles
from lethe_ray.exact.private import INDEX, Index
from lethe_ray.storage.receipts import FORGOTTEN, Receipt
from lethe_ray.storage.records import PRIVATE

logger = logging.getLogger(__name__)


def verify(path: Path, data: list[str], function: str | None, key: str | None) -> int:
    folder, trusted = ExactFolder(path), None if key is None else public_key(key)
    if function and not data:
        raise InputError("--model: is needed only to fit afresh. Add --data, or remove it.")
    if folder.root.exists(DECIDED):
        raise SweepError("the result is not intact: a change was interrupted. Run its command again.")
    receipt, chain = intact(folder.root, trusted)
    if receipt.exact is None:
        raise SweepError("the result is not intact: the model is exact, and the receipt is not.")
    model, retained = folder.model(receipt), listed_hashes(folder.root.read(RETAINED))
    problems = list(folder.private_problems(receipt.exact)) if folder.root.exists(PRIVATE) else []
    index = Index.load(folder.root / PRIVATE, INDEX) if folder.root.exists(PRIVATE) and not problems else None
    if problems := problems + _contradictions([receipt, *chain], model, retained):
        raise SweepError(f"the result is not intact: {listed(problems)}")
    if index and retained_list(index) != folder.root.read(RETAINED):
        raise SweepError(f"the result is not intact: {RETAINED} and {PRIVATE}/ have different images")
    proof, status = "To prove it by a fresh fit, add --data.", 0
    if data:
        from lethe_ray.exact.refitting import refit  # imports torch

        proof, status = refit(folder, model, index, retained, data, function)
    subject = f", for {some_of([receipt.subject])}," if receipt.subject else ""
    covers = (
        f"deletes {counted(len(receipt.forgotten), 'file')}"
        if receipt.forgotten
        else f"adds {counted(receipt.exact.added, 'image')}"
    )
    for sentence in (
        f"Verdict: {FORGOTTEN}. {receipt.statement}" if receipt.forgotten else "The model is exact and intact.",
        f"The receipt of {receipt.created}{subject} {covers}. Every file has its hash.",
        *[f"{PRIVATE}/ is not here, so it is not checked."] * (index is None),
        *[f"The chain of {counted(len(chain), 'earlier receipt')} is whole, and no deleted image is back unasked."]
        * bool(chain),
        about_signature(receipt, trusted),
        proof,
    ):
        logger.info(sentence)
    return status


def _contradictions(receipts: list[Receipt], model: ModelFiles, retained: dict[str, str]) -> list[str]:
    deleted: dict[str, str] = {}
    for receipt in reversed(receipts):
        for sha256 in receipt.exact.readmitted if receipt.exact else ():
            deleted.pop(sha256, None)
        deleted |= {file.sha256: file.path for file in receipt.forgotten}
    problems = [
        f"{deleted[one]} was deleted, and is among the retained images" for one in retained.values() if one in deleted
    ]
    if {receipt.exact and receipt.exact.backbone_sha256 for receipt in receipts} != {model.backbone_sha256()}:
        problems.append("the backbone is not the one that was first fitted")
    return problems
