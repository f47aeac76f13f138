"""A data set of image files, from a folder or a manifest, as the source of a sweep."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from lethe_ray.data.arrays import Integers, Listing, Pixels, Size, Source, stratified_rows
from lethe_ray.data.catalog import UNSPLIT, Catalog, ImageFile
from lethe_ray.data.decoding import Decoding, Squash
from lethe_ray.data.files import BadFiles, Examined, FileReader, depth_problems, examine
from lethe_ray.data.streamed import Streamed

_ONE_IN_FOR_TEST = 5


def file_source(catalog: Catalog, white: float | None) -> Source:
    """Take `train` with `test` or `val`, or else bare class folders, of which a fixed fifth is the test set."""
    train, test = _train_and_test(catalog)
    classes = sorted({file.class_name for file in train})
    if len(classes) < 2:
        raise ValueError("it has training images of fewer than two classes. Give each class a folder of its own")
    if strange := sorted({file.class_name for file in test} - set(classes)):
        raise BadFiles([f"the class {name} has test images but no training images" for name in strange])
    number = {name: index for index, name in enumerate(classes)}

    @cache
    def examined() -> dict[str, Examined]:
        found = examine(catalog.location, [file.path for file in train + test], problems := list[str]())
        if problems := problems + list(depth_problems(found, white)):
            raise BadFiles(problems)
        return found

    def channels() -> int:
        return 1 if all(file.header.grey for file in examined().values()) else 3

    def stored_size(model: Size | None) -> Size:
        """Return the images' own size if they share one and it is no larger than the model's."""
        own, *others = {(file.header.height, file.header.width) for file in examined().values()}
        if model is None and others:
            raise ValueError("its images differ in size, and this scenario has no input size to bring them to")
        return own if model is None or (not others and own[0] <= model[0] and own[1] <= model[1]) else model

    def listing(files: Sequence[ImageFile], model: Size | None) -> Listing:
        def read(rows: Integers) -> Pixels | Streamed:
            size, paths = stored_size(model), [files[row].path for row in rows]
            decoding = Decoding((channels(), *size), Squash(size), white=white)
            reader = FileReader(catalog.location, paths, decoding, [examined()[path].sha256 for path in paths])
            return reader.load(catalog.notes)

        labels = np.array([number[file.class_name] for file in files], np.int64)
        return Listing(labels, read, channels, [file.path for file in files])

    def for_model(size: Size | None) -> Source:
        return Source(listing(train, size), listing(test, size), classes, for_model, len(train + test), catalog.notes)

    return for_model(None)


def _train_and_test(catalog: Catalog) -> tuple[list[ImageFile], list[ImageFile]]:
    splits = catalog.splits
    if UNSPLIT not in splits:
        if not (held_out := splits.get("test") or splits.get("val")):
            if catalog.manifest:
                raise ValueError("no row has the split test or val. Add some")
            raise ValueError("it has train/ but neither test/ nor val/. Add one, or name the folder train/ itself")
        return splits["train"], held_out
    files = splits[UNSPLIT]
    labels = np.unique([file.class_name for file in files], return_inverse=True)[1]
    for_test = set(stratified_rows(labels, max(1, len(files) // _ONE_IN_FOR_TEST), seed=2).tolist())
    train, test = ([file for row, file in enumerate(files) if (row in for_test) == side] for side in (False, True))
    return train, test
