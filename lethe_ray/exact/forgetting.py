"""`lethe-ray unlearn` on an exact model: images go out of the sums."""

import logging
from collections.abc import Iterator

import numpy as np

from lethe_ray.data.catalog import Catalog
from lethe_ray.data.files import BadFiles
from lethe_ray.data.location import Location
from lethe_ray.deletion.paths import shared_folder
from lethe_ray.deletion.sources import data_section, read_catalog
from lethe_ray.deletion.terms import Terms
from lethe_ray.errors import InputError, SweepError, some_of
from lethe_ray.exact.change import Change, destination, opened, staging
from lethe_ray.exact.folder import State, write_rows
from lethe_ray.exact.private import Learned
from lethe_ray.exact.selection import Forget, Selection, select
from lethe_ray.exact.sums import BLOCK, Codes
from lethe_ray.scenarios.deletion.ledger import Forgotten
from lethe_ray.storage import digest, display_path
from lethe_ray.storage.receipts import EXACT_STATEMENT, FORGOTTEN, MODEL, ForgottenFile
from lethe_ray.storage.records import PRIVATE

logger = logging.getLogger(__name__)


def unlearn(model: str, forget: Forget, data: str | None, out: str, terms: Terms, *, dry_run: bool = False) -> None:
    with opened(model) as state:
        catalog = None if data is None else _catalog(data)
        folder, found = destination(out, state, catalog), select(state.index, forget, catalog)
        images, dropped = [state.index.images[row] for row in found.rows], set(found.rows)
        retained = [one for row, one in enumerate(state.index.images) if row not in dropped]
        if len({one.label for one in retained}) < 2:
            raise InputError(
                f"fewer than two classes would remain, which is no classifier. Destroy {state.path} instead."
            )
        if not state.index.keeps_features and (
            absent := [one.path for one in images if one.sha256 not in found.present]
        ):
            raise InputError(f"--data: this model keeps no features, so it needs the listed files: {some_of(absent)}.")
        logger.info(
            f"Images: {len(images):,} forget, {len(retained):,} retain. The model is exact, so nothing is trained."
        )
        if dry_run:
            for note in found.notes:
                logger.warning(f"Note: {note}")
            return
        change = _change(state, found, images, retained)
        with staging(change, folder, terms) as staged:
            for at, codes in enumerate(_codes(state, found, images, catalog)):
                change.sums.add(codes, [one.label for one in images[at * BLOCK : at * BLOCK + len(codes)]], sign=-1)
            write_rows(staged, state.index.layout.without(state.rows, found.rows))
    logger.info(f"Verdict: {FORGOTTEN}. {EXACT_STATEMENT}")
    old = "" if folder.path == state.path else f"the folder {display_path(str(state.path))}, "
    logger.info(f"To complete the request, destroy {old}the listed files and every earlier {MODEL}/ and {PRIVATE}/.")


def _catalog(data: str) -> Catalog:
    """List the data. A folder need not have every split any more, or any image."""
    try:
        return read_catalog(data)
    except InputError as error:
        if not isinstance(error.__cause__ and error.__cause__.__cause__, BadFiles) or "manifest" in data_section(data):
            raise
        return Catalog(Location(data_section(data)["folder"]), {})


def _change(state: State, found: Selection, images: list[Learned], retained: list[Learned]) -> Change:
    deleted = state.index.deleted + [Forgotten.of(one.path, one.sha256) for one in images]
    deleted += [Forgotten.of(path, sha256 or "unknown", trained=False) for path, sha256 in found.never_learned.items()]
    index = state.index.model_copy(update={"images": retained, "deleted": deleted})
    top = shared_folder([*(one.path for one in state.index.images), *found.listed, *found.never_learned])
    files = [
        ForgottenFile(
            path=one.path.removeprefix(top),
            sha256=one.sha256,
            copy_of=None if one.path in found.listed else found.named[one.sha256].removeprefix(top),
        )
        for one in images
    ]
    request, notes = digest([state.receipt.request, "unlearn", images]), [one.replace(top, "") for one in found.notes]
    unlearned = [path.removeprefix(top) for path in found.never_learned]
    return Change(state, state.model, index, state.sums, request, notes, files, unlearned)


def _codes(state: State, found: Selection, images: list[Learned], catalog: Catalog | None) -> Iterator[Codes]:
    """Yield the very codes that were added for these images."""
    layout = state.index.layout
    stored = layout.select(state.rows, found.rows)
    if layout.keeps_features:
        yield from (rows["codes"] for rows in stored)
        return
    from lethe_ray.exact.backbone import Backbone  # imports torch

    assert catalog
    files = [one._replace(path=found.present[one.sha256]) for one in images]
    computed = Backbone.stored(state.path / MODEL, state.model).codes(catalog.location, files, [])
    for at, (rows, block) in enumerate(zip(stored, computed, strict=True)):
        codes, same = layout.recover(rows, block)
        if not same.all():
            names = some_of([files[at * BLOCK + row].path for row in np.flatnonzero(~same)])
            raise SweepError(
                f"nothing is deleted: these files give other features here than when they were learned: {names}. "
                "Use the versions of Pillow and torch that learned them, or fit again."
            )
        yield codes
