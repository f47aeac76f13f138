"""`lethe-ray verify` on an exact model. With the images, it fits afresh and compares."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from lethe_ray.data.catalog import UNSPLIT, Catalog
from lethe_ray.data.files import examine
from lethe_ray.deletion.command import NOT_FORGOTTEN_STATUS
from lethe_ray.deletion.out_folder import RETAINED
from lethe_ray.deletion.paths import listed_hashes
from lethe_ray.deletion.signing import public_key
from lethe_ray.deletion.sources import model_section, read_catalog
from lethe_ray.deletion.verify import about_signature, intact
from lethe_ray.errors import InputError, SweepError, counted, listed, some_of
from lethe_ray.exact.change import retained_list
from lethe_ray.exact.folder import DECIDED, ExactFolder
from lethe_ray.exact.model_files import ModelFiles
from lethe_ray.exact.private import INDEX, PRIVATE, ROWS, SUMS, Index, Learned
from lethe_ray.exact.sums import BLOCK, Codes, Sums
from lethe_ray.scenarios.deletion.labels import spelt_as_in
from lethe_ray.storage.receipts import FORGOTTEN, MODEL, Receipt
from lethe_ray.training.ridge import Head

logger = logging.getLogger(__name__)
_SAME_SUMS, _SAME_IMAGES, _MOST_ROUNDING = 1e-6, 1e-4, 1e-2
"""Relative differences between two heads. Without `private/`, one between the last two may be a device's rounding."""


def verify(path: Path, data: str | None, function: str | None, key: str | None) -> int:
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
        proof, status = _refit(folder, model, index, retained, data, function)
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


def _refit(
    folder: ExactFolder,
    model: ModelFiles,
    index: Index | None,
    retained: dict[str, str],
    data: str,
    function: str | None,
) -> tuple[str, int]:
    """Fit on the retained images. Where the rows are there, they take out this device's rounding."""
    from lethe_ray.exact.backbone import Backbone  # imports torch

    design, catalog, code = model.design, read_catalog(data), _code(model, function)
    wanted = [(one.path, one.sha256) for one in index.images] if index else list(retained.items())
    images, others = _find(catalog, wanted, model.classes)
    stored = index.layout.blocks(folder.path / PRIVATE / ROWS) if index else iter(())
    sums, sample = Sums.empty(design.width), list[Codes]()
    for at, codes in enumerate(Backbone.stored(folder.path / MODEL, model, code).codes(catalog.location, images, [])):
        own = images[at * BLOCK : at * BLOCK + len(codes)]
        added, same = index.layout.recover(next(stored), codes) if index else (codes, np.ones(len(codes), bool))
        if not same.all():
            names = some_of([own[row].path for row in np.flatnonzero(~same)])
            raise SweepError(f"the model is not that of these images: other features were stored for {names}.")
        sums.add(added, [one.label for one in own])
        sample = sample or [added]
    if sums.classes != model.classes or (index and sums.serialise() != (folder.root / PRIVATE).read(SUMS)):
        raise SweepError("the model is not that of these images: a fresh fit has other classes or other sums.")
    gap = _relative_gap(sums.solve(design.unit), model, sample[0])
    if not gap <= (_SAME_SUMS if index else _MOST_ROUNDING):
        raise SweepError(
            f"the model is not that of these images: a fresh fit's logits differ by {gap:.1e}, relatively."
        )
    fresh = f"A fresh fit on the {counted(len(images), 'retained image')}"
    if gap > _SAME_IMAGES:
        doubt = f"That may be this device's rounding, or an image that stayed. Only {PRIVATE}/ can tell."
        return f"{fresh} proves nothing: its logits differ by {gap:.0e}, relatively. {doubt}", NOT_FORGOTTEN_STATUS
    equal = "the same sums, bit for bit, and " * (index is not None)
    ignored = f" The data has {counted(others, 'other training image')}, of which the model has none." * bool(others)
    return f"{fresh} gives {equal}logits that differ by {gap:.0e}, relatively.{ignored}", 0


def _code(model: ModelFiles, given: str | None) -> Path | None:
    """Return the folder of a user's own function. A stored file never chooses the code that a verifier runs."""
    function = model.design.function
    if not function or function.startswith("torchvision:"):
        return None
    if (section := model_section(given, "given") if given else {}).get("name") != function:
        raise InputError(f"the network is your own. Give the folder of its code, as in --model DIR/{function}.")
    return Path(section["code"])


def _find(catalog: Catalog, wanted: list[tuple[str, str]], classes: list[str]) -> tuple[list[Learned], int]:
    """Return each retained image as the data has it, wherever it now lies, and the number of other images."""
    files = catalog.splits.get("train") or catalog.splits[UNSPLIT]
    examined, names = (
        examine(catalog.location, [file.path for file in files], []),
        list({one.class_name for one in files}),
    )
    spelt, by_content = (
        dict(zip(names, spelt_as_in(classes, names), strict=True)),
        defaultdict[str, list[Learned]](list),
    )
    for file in files:
        if found := examined.get(file.path):
            by_content[found.sha256].append(Learned(file.path, spelt[file.class_name], found.sha256))
    if missing := [path for path, sha256 in wanted if sha256 not in by_content]:
        raise InputError(
            f"--data: a fresh fit needs every retained image, and these are gone or changed: {some_of(missing)}."
        )
    images = [
        next((one for one in by_content[sha256] if one.path.endswith(path)), by_content[sha256][0])
        for path, sha256 in wanted
    ]
    return images, len(by_content.keys() - {sha256 for _, sha256 in wanted})


def _relative_gap(fresh: Head, model: ModelFiles, codes: Codes) -> float:
    """Compare the heads on some images, and on each feature alone, so that no direction goes unchecked."""
    weight, bias = model.head()
    features = codes * model.design.unit
    wanted, found = (features @ one.T + other for one, other in (fresh[:2], (weight, bias)))
    return float(
        max(
            np.abs(found - wanted).max() / np.abs(wanted).max(),
            np.abs(weight - fresh.weight).max() / np.abs(fresh.weight).max(),
        )
    )
