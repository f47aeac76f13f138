"""Fits an exact model afresh on a verifier's images, and compares the two."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lethe_ray.data.catalog import Catalog
from lethe_ray.data.files import examine
from lethe_ray.data.location import Location
from lethe_ray.deletion.command import NOT_FORGOTTEN_STATUS
from lethe_ray.deletion.sources import model_section, read_catalog
from lethe_ray.errors import InputError, SweepError, counted, some_of
from lethe_ray.exact.backbone import Backbone
from lethe_ray.exact.folder import ExactFolder
from lethe_ray.exact.learning import training_files
from lethe_ray.exact.model_files import ModelFiles
from lethe_ray.exact.private import ROWS, SUMS, Index, Learned
from lethe_ray.exact.sums import BLOCK, Codes, Sums
from lethe_ray.scenarios.deletion.labels import spelt_as_in
from lethe_ray.storage.receipts import MODEL
from lethe_ray.storage.records import PRIVATE
from lethe_ray.training.ridge import Head

_SAME_SUMS, _SAME_IMAGES, _MOST_ROUNDING = 1e-6, 1e-4, 1e-2
"""Relative differences between two heads. Without `private/`, one between the last two may be a device's rounding."""


def refit(
    folder: ExactFolder,
    model: ModelFiles,
    index: Index | None,
    retained: dict[str, str],
    data: list[str],
    function: str | None,
) -> tuple[str, int]:
    """Fit on the retained images. Where the rows are there, they take out this device's rounding."""
    design, code = model.design, _code(model, function)
    wanted = [(one.path, one.sha256) for one in index.images] if index else list(retained.items())
    sources, others = _find(list(map(read_catalog, data)), wanted, model.classes)
    backbone = Backbone.stored(folder.path / MODEL, model, code)
    sums, sample = Sums.empty(design.width), list[Codes]()
    for location, images in sources.items():
        for codes, labels in _blocks(backbone, location, images, index, folder.path / PRIVATE / ROWS):
            sums.add(codes, labels)
            sample = sample or [codes]
    if sums.classes != model.classes or (index and sums.serialise() != (folder.root / PRIVATE).read(SUMS)):
        raise SweepError("the model is not that of these images: a fresh fit has other classes or other sums.")
    gap = _relative_gap(sums.solve(design.unit), model, sample[0])
    if not gap <= (_SAME_SUMS if index else _MOST_ROUNDING):
        raise SweepError(
            f"the model is not that of these images: a fresh fit's logits differ by {gap:.1e}, relatively."
        )
    fresh = f"A fresh fit on the {counted(len(wanted), 'retained image')}"
    if gap > _SAME_IMAGES:
        doubt = f"That may be this device's rounding, or an image that stayed. Only {PRIVATE}/ can tell."
        return f"{fresh} proves nothing: its logits differ by {gap:.0e}, relatively. {doubt}", NOT_FORGOTTEN_STATUS
    equal = "the same sums, bit for bit, and " * (index is not None)
    ignored = f" The data has {counted(others, 'other training image')}, of which the model has none." * bool(others)
    return f"{fresh} gives {equal}logits that differ by {gap:.0e}, relatively.{ignored}", 0


def _blocks(
    backbone: Backbone, location: Location, by_row: dict[int, Learned], index: Index | None, rows: Path
) -> Iterator[tuple[Codes, list[str]]]:
    images = list(by_row.values())
    stored = index.layout.select(rows, list(by_row)) if index else iter(())
    for at, computed in enumerate(backbone.codes(location, images, [])):
        own = images[at * BLOCK : (at + 1) * BLOCK]
        codes, same = index.layout.recover(next(stored), computed) if index else (computed, np.ones(len(own), bool))
        if not same.all():
            names = some_of([own[row].path for row in np.flatnonzero(~same)])
            raise SweepError(f"the model is not that of these images: other features were stored for {names}.")
        yield codes, [one.label for one in own]


def _code(model: ModelFiles, given: str | None) -> Path | None:
    """Return the folder of a user's own function. A stored file never chooses the code that a verifier runs."""
    function = model.design.function
    if not function or function.startswith("torchvision:"):
        return None
    if (section := model_section(given, "given") if given else {}).get("name") != function:
        raise InputError(
            f"the network is your own. Give the folder of its code, as in --model DIR/{function}. {MODEL}/ has a copy."
        )
    return Path(section["code"])


def _find(
    catalogs: list[Catalog], wanted: list[tuple[str, str]], classes: list[str]
) -> tuple[dict[Location, dict[int, Learned]], int]:
    """Return the retained images by where they now lie and by their rows, and the number of other images."""
    by_content = defaultdict[str, list[tuple[Location, Learned]]](list)
    for catalog in catalogs:
        files = training_files(catalog)
        examined, names = (
            examine(catalog.location, [one.path for one in files], []),
            [*{one.class_name for one in files}],
        )
        spelt = dict(zip(names, spelt_as_in(classes, names), strict=True))
        for file in files:
            if found := examined.get(file.path):
                by_content[found.sha256].append(
                    (catalog.location, Learned(file.path, spelt[file.class_name], found.sha256))
                )
    if missing := [path for path, sha256 in wanted if sha256 not in by_content]:
        raise InputError(
            f"--data: a fresh fit needs every retained image, and these are missing or changed: {some_of(missing)}. "
            "If they were added from elsewhere, give --data once for each place."
        )
    sources = defaultdict[Location, dict[int, Learned]](dict)
    for row, (path, sha256) in enumerate(wanted):
        location, image = next((one for one in by_content[sha256] if one[1].path.endswith(path)), by_content[sha256][0])
        sources[location][row] = image
    return sources, len(by_content.keys() - {sha256 for _, sha256 in wanted})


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
