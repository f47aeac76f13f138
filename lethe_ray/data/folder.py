"""A folder of image files, with a folder for each class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from lethe_ray.data.arrays import Integers, Listing, Pixels, Size, Source, stratified_rows
from lethe_ray.data.files import BadFiles, ImageFile, decode, parts_of, survey

_ONE_IN_FOR_TEST = 5


def read_folder(root: Path) -> Source:
    """Read `train/` with `test/` or `val/`, or else bare class folders, of which a fixed fifth is the test set."""
    parts, problems = parts_of(root), list[str]()
    if "train" in parts:
        held_out = parts.get("test") or parts.get("val")
        if held_out is None:
            raise ValueError(f"it has train/ but neither test/ nor val/. Add one, or name {parts['train']} itself")
        train, test = survey(root, parts["train"], problems), survey(root, held_out, problems)
    else:
        files = survey(root, root, problems)
        labels = np.unique([file.class_name for file in files], return_inverse=True)[1]
        for_test = set(stratified_rows(labels, max(1, len(files) // _ONE_IN_FOR_TEST), seed=2).tolist())
        train, test = ([file for row, file in enumerate(files) if (row in for_test) == side] for side in (False, True))
    if problems:
        raise BadFiles(problems)
    classes = sorted({file.class_name for file in train})
    if len(classes) < 2:
        raise ValueError("it has training images of fewer than two classes. Give each class a folder of its own")
    if strange := sorted({file.class_name for file in test} - set(classes)):
        raise BadFiles([f"the class {name} has test images but no training images" for name in strange])
    sizes = {file.size for file in train + test}
    channels = 1 if all(file.grey for file in train + test) else 3

    def at(size: Size | None) -> Source:
        listings = (_listing(root, files, classes, channels, size) for files in (train, test))
        return Source(next(listings), next(listings), classes, for_model)

    def for_model(size: Size) -> Source:
        keep = len(sizes) == 1 and all(own <= wanted for own, wanted in zip(min(sizes), size, strict=True))
        return at(min(sizes) if keep else size)

    return at(min(sizes) if len(sizes) == 1 else None)


def _listing(
    root: Path, files: Sequence[ImageFile], classes: Sequence[str], channels: int, size: Size | None
) -> Listing:
    def read(rows: Integers) -> Pixels:
        if size is None:
            raise ValueError("its images differ in size, and this scenario has no input size to bring them to")
        return decode(root, [files[row] for row in rows], (channels, *size), lambda image: _squashed(image, size))

    number = {name: index for index, name in enumerate(classes)}
    labels = np.array([number[file.class_name] for file in files], np.int64)
    return Listing(labels, read, channels, [file.path for file in files])


def _squashed(image: Image.Image, size: Size) -> Pixels:
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR)).reshape(*size, -1).transpose(2, 0, 1)
