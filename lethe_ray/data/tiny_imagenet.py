"""Tiny-ImageNet zipped or unpacked, in its official layout or with `val/` sorted into class folders."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from lethe_ray.data.arrays import Integers, Listing, Pixels, Source
from lethe_ray.data.location import Location

_SIDE = 64


def read_tiny_imagenet(path: Path) -> Source:
    """Read `train/`, and `val/` as the test set, as `test/` has no labels. Classes are sorted by WordNet id."""
    names, read = _open_folder(path) if path.is_dir() else _open_zip(path)
    classes = sorted(read("wnids.txt").decode().split())
    number = {wnid: index for index, wnid in enumerate(classes)}
    jpegs = [name for name in names if name.lower().endswith(".jpeg") and not Path(name).name.startswith(".")]
    train = {name: number[name.split("/")[1]] for name in jpegs if name.startswith("train/")}
    if absent := sorted(set(range(len(classes))) - set(train.values())):
        raise ValueError(f"train/{classes[absent[0]]} has no images")
    sorted_val = (name.split("/") for name in jpegs if name.startswith("val/"))
    if not (test := {"/".join(parts): number[parts[1]] for parts in sorted_val if parts[1] in number}):
        rows = [line.split() for line in read("val/val_annotations.txt").decode().splitlines() if line.strip()]
        test = {f"val/images/{row[0]}": number[row[1]] for row in rows}
    return Source(_listing(train, read), _listing(test, read), classes)


def _open_folder(folder: Path) -> tuple[list[str], Callable[[str], bytes]]:
    names = [name for part in ("train", "val") for name in Location(str(folder)).images(part, [])]
    return names, lambda name: (folder / name).read_bytes()


def _open_zip(path: Path) -> tuple[list[str], Callable[[str], bytes]]:
    archive = zipfile.ZipFile(path)
    index = next((name for name in archive.namelist() if Path(name).name == "wnids.txt"), None)
    if index is None:
        raise ValueError("it has no wnids.txt")
    top = index.removesuffix("wnids.txt")
    return [name.removeprefix(top) for name in archive.namelist()], lambda name: archive.read(top + name)


def _listing(label_of: dict[str, int], read: Callable[[str], bytes]) -> Listing:
    paths = sorted(label_of)

    def decode(rows: Integers) -> Pixels:
        pixels = np.empty((len(rows), 3, _SIDE, _SIDE), np.uint8)
        for index, row in enumerate(rows):
            try:
                with Image.open(io.BytesIO(read(paths[row]))) as image:
                    pixels[index] = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
            except (OSError, ValueError) as error:
                raise ValueError(f"{paths[row]} is not a readable {_SIDE}x{_SIDE} image") from error
        return pixels

    return Listing(np.array([label_of[path] for path in paths], np.int64), decode, lambda: 3, paths)
