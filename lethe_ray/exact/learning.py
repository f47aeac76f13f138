"""`lethe-ray fit` and `lethe-ray add`: images go into the sums."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lethe_ray.data.arrays import stratified_rows
from lethe_ray.data.catalog import UNSPLIT, Catalog, ImageFile
from lethe_ray.data.files import BadFiles, examine, examine_all
from lethe_ray.deletion.sources import model_section, path_of, read_catalog
from lethe_ray.deletion.terms import Terms
from lethe_ray.errors import BadValue, InputError, counted, listed, some_of
from lethe_ray.exact.backbone import Backbone
from lethe_ray.exact.change import Change, destination, opened, staging
from lethe_ray.exact.folder import State, write_rows
from lethe_ray.exact.private import Index, Learned, Rows
from lethe_ray.exact.sums import BLOCK, Sums
from lethe_ray.models.spec import ModelSpec
from lethe_ray.options import check_paths
from lethe_ray.scenarios.deletion.labels import spelt_as_in
from lethe_ray.scenarios.deletion.ledger import Earlier
from lethe_ray.storage import digest
from lethe_ray.storage.receipts import MODEL

logger = logging.getLogger(__name__)
_MOST_HELD_OUT = 500


def fit(name: str, options: dict[str, Any], data: str, out: str, terms: Terms, *, keep_features: bool) -> None:
    """Fit a head on the training images. `options` has the backbone's checkpoint, input_size, mean and std."""
    spec, catalog = _spec(name, options), read_catalog(data)
    folder, images = destination(out, None, catalog), _examined(catalog, training_files(catalog))
    if (classes := len({one.label for one in images})) < 2:
        raise InputError(f"--data {data}: has training images of one class. A classifier needs two.")
    earlier = folder.receipt()  # only the same fit may repeat, and its key needs the backbone, which is slow to load
    folder.check_empty(earlier.request if earlier and earlier.exact and earlier.exact.action == "fit" else None)
    try:
        backbone, model = Backbone.new(spec, classes)
    except BadValue as error:
        raise _explained(error, name, options) from error
    design = backbone.design
    _, height, width = design.input_shape
    logger.info(
        f"Backbone: {design.backbone}, with {design.width:,} features. Images are squashed to {height}x{width}."
    )
    index = Index(keeps_features=keep_features, width=design.width, images=images)
    request = digest([design.model_dump(), model.backbone_sha256(), keep_features, images])
    change = Change(None, model, index, Sums.empty(design.width), request, list(catalog.notes))
    with staging(change, folder, terms) as staged:
        write_rows(staged, _added(change, backbone, catalog, images))
        _measure(change, backbone, catalog)


def add(model: str, data: str, out: str, terms: Terms, *, readmit: bool) -> None:
    """Add the training images that the model lacks."""
    with opened(model) as state:
        catalog = read_catalog(data)
        folder, notes = destination(out, state, catalog), list(catalog.notes)
        new = _new_images(state, catalog, notes, readmit=readmit)
        back = {one.sha256 for one in state.index.deleted} & {one.sha256 for one in new}
        deleted = [one for one in state.index.deleted if one.sha256 not in back]
        index = state.index.model_copy(update={"images": state.index.images + new, "deleted": deleted})
        change = Change(state, state.model, index, state.sums, digest([state.receipt.request, "add", new]), notes)
        change.readmitted = sorted(back)
        backbone = Backbone.stored(state.path / MODEL, state.model)
        with staging(change, folder, terms) as staged:
            write_rows(staged, itertools.chain(index.layout.blocks(state.rows), _added(change, backbone, catalog, new)))
            _measure(change, backbone, catalog)


def training_files(catalog: Catalog) -> list[ImageFile]:
    return catalog.splits.get("train") or catalog.splits[UNSPLIT]


def _spec(name: str, options: dict[str, Any]) -> ModelSpec:
    given = {key: value for key, value in options.items() if value not in (None, [])}
    given |= {"checkpoint": str(path_of(given["checkpoint"]))} if "checkpoint" in given else {}
    try:
        spec = ModelSpec.parse(model_section(name, given.get("checkpoint"), "backbone") | given | {"pretrained": True})
        check_paths(spec)
    except BadValue as error:
        raise _explained(error, name, options) from error
    return spec


def _explained(error: BadValue, name: str, options: dict[str, Any]) -> InputError:
    key = str(error.key[0]) if error.key and error.key[0] in options else "backbone"
    value = name if key == "backbone" else options[key]
    text = " ".join(map(str, value)) if isinstance(value, list) else value
    return InputError(f"--{key.replace('_', '-')}{f' {text}' if text is not None else ''}: {error.problem}")


def _examined(catalog: Catalog, files: Sequence[ImageFile]) -> list[Learned]:
    try:
        hashes = examine_all(catalog.location, [file.path for file in files])
    except BadFiles as error:
        raise InputError(f"--data {catalog.location.address}: {error}.") from error
    return [Learned(file.path, file.class_name, hashes[file.path]) for file in files]


def _new_images(state: State, catalog: Catalog, notes: list[str], *, readmit: bool) -> list[Learned]:
    learned, earlier = {one.path: one for one in state.index.images}, Earlier(state.index.deleted)
    files = training_files(catalog)
    # A manifest may still have the rows of files that are gone, now that they are learned or deleted.
    optional = [file.path for file in files if file.path in learned or earlier.has(file.path, "")]
    gone = set(optional) - examine(catalog.location, optional, []).keys()
    found = _examined(catalog, [file for file in files if file.path not in gone])
    names = list({one.label for one in found})
    spelt = dict(zip(names, spelt_as_in(state.exact.classes, names), strict=True))
    found = [one._replace(label=spelt[one.label]) for one in found]
    if changed := [one.path for one in found if learned.get(one.path, one) != one]:
        problems = [f"{path} was learned with other content or another label" for path in changed]
        raise InputError(f"{listed(problems)}. Give a new image a new name, or unlearn the old one first.")
    new = [one for one in found if one.path not in learned]
    if not readmit and (kept_out := {one.path for one in new if earlier.has(one.path, one.sha256)}):
        new = [one for one in new if one.path not in kept_out]
        notes.append(f"kept out, as an earlier request deleted them (see --readmit): {some_of(sorted(kept_out))}.")
    contents = {one.sha256: one for one in state.index.images}
    if twins := [(one, twin) for one in new if (twin := contents.get(one.sha256, one)).label != one.label]:
        problems = [f"{one.path} was learned as {twin.path}, with the label {twin.label}" for one, twin in twins]
        raise InputError(f"{listed(problems)}. To change a label, unlearn the image, and add it with --readmit.")
    if len(copies := [one.path for one in new if one.sha256 in contents]) == len(new):
        raise InputError(" ".join(["--data: has no training image that the model lacks.", *map(_sentence, notes)]))
    if copies:
        notes.append(f"these are copies of learned images, and so count twice: {some_of(copies)}.")
    return new


def _sentence(note: str) -> str:
    return note[0].upper() + note[1:]


def _added(change: Change, backbone: Backbone, catalog: Catalog, images: list[Learned]) -> Iterator[Rows]:
    """Add the images to the sums, and yield their rows."""
    logger.info(f"Learning {counted(len(images), 'image')}.")
    for at, codes in enumerate(backbone.codes(catalog.location, images, change.notes)):
        change.sums.add(codes, [one.label for one in images[at * BLOCK : at * BLOCK + len(codes)]])
        yield change.index.layout.pack(codes)


def _measure(change: Change, backbone: Backbone, catalog: Catalog) -> None:
    """Report the accuracy on some held-out images, which shape nothing."""
    numbers = {name: number for number, name in enumerate(change.sums.classes)}
    files = [one for one in catalog.splits.get("val") or catalog.splits.get("test", []) if one.class_name in numbers]
    labels = np.array([numbers[file.class_name] for file in files], np.int64)
    files = [files[row] for row in stratified_rows(labels, _MOST_HELD_OUT, seed=0)]
    found = examine(catalog.location, [file.path for file in files], problems := list[str]())
    images = [Learned(one.path, one.class_name, found[one.path].sha256) for one in files if one.path in found]
    change.notes += [f"held-out images that are left out: {some_of(problems)}."] * bool(problems)
    try:
        blocks = list(backbone.codes(catalog.location, images, change.notes))
    except InputError as error:  # the model does not depend on them
        change.notes.append(f"no accuracy is measured: {error.__cause__}.")
        return
    if images:
        head, unit = change.head, backbone.design.unit
        predicted = (np.concatenate(blocks) * unit @ head.weight.T + head.bias).argmax(1)
        accuracy = 100 * float(np.mean(predicted == [numbers[one.label] for one in images]))
        change.accuracy["held_out_acc"] = accuracy
        logger.info(f"The model scores {accuracy:.1f}% on {counted(len(images), 'held-out image')}.")
