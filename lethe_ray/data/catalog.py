"""The image files of a data set with their classes and splits, as its folders give them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from lethe_ray.data.files import BadFiles
from lethe_ray.data.location import Location
from lethe_ray.data.progress import with_progress
from lethe_ray.data.tables import Table

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
UNSPLIT = "all"


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: str
    """The path relative to the data set's top folder."""
    class_name: str


@dataclass(frozen=True)
class Catalog:
    """The files of each split that exists: `train`, `val` and `test`, or else `all`. None has been opened."""

    location: Location
    splits: dict[str, list[ImageFile]]
    notes: list[str] = field(default_factory=list)
    manifest: Table | None = None


def folder_catalog(address: str) -> Catalog:
    """List `train/`, `val/` and `test/`, or else bare class folders. Raise `BadFiles` if one has no images."""
    location, notes = Location(address), list[str]()
    folders = location.subfolders()
    by_name = {name.lower(): name for name in folders}
    if "train" not in by_name:
        paths = (path for folder in folders for path in location.images(folder, notes))
        return _checked(Catalog(location, {UNSPLIT: _classified(paths, depth=0)}, notes))
    named = {SPLITS[name]: by_name[name] for name in ("train", "validation", "valid", "val", "test") if name in by_name}
    splits = {split: _classified(location.images(folder, notes), depth=1) for split, folder in named.items()}
    classes = {split: {file.class_name for file in files} for split, files in splits.items()}
    if classes.get("val") == {"images"} != classes["train"]:
        splits["val"] = _annotated(location, named["val"], splits["val"])
    if splits.get("val") and "test" in splits and len(classes["test"]) < 2 and not classes["test"] & classes["train"]:
        notes.append(f"{named['test']}/ has no class folders, so it is not used.")
        del splits["test"]
    if splits.get("test") and not splits.get("val", True):
        notes.append(f"{named['val']}/ has no class folders, so it is not used.")
        del splits["val"]
    return _checked(Catalog(location, splits, notes))


def _classified(paths: Iterator[str], depth: int) -> list[ImageFile]:
    files, names = [], dict[str, str]()
    for path in with_progress(paths, "Listing images"):
        if len(parts := path.split("/", depth + 1)) > depth + 1 and not parts[depth].startswith("__MACOSX"):
            files.append(ImageFile(path, names.setdefault(parts[depth], parts[depth])))
    return files


def _annotated(location: Location, folder: str, files: list[ImageFile]) -> list[ImageFile]:
    """Return the files with the classes from Tiny-ImageNet's table, if there is one."""
    with suppress(FileNotFoundError, KeyError, ValueError):
        lines = location.read(f"{folder}/val_annotations.txt").decode().splitlines()
        class_of = dict(line.split()[:2] for line in lines if line.strip())
        return [ImageFile(file.path, class_of[file.path.rpartition("/")[2]]) for file in files]
    return files


def _checked(catalog: Catalog) -> Catalog:
    address = catalog.location.address
    if empty := [address if split == UNSPLIT else f"{address}/{split}" for split, f in catalog.splits.items() if not f]:
        raise BadFiles([f"{folder} has no class folders with images in them" for folder in empty])
    return catalog
