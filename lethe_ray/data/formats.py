"""Readers for the files in which data sets are distributed. Each raises `ValueError` on content that is wrong."""

import gzip
import io
import pickle
import tarfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from lethe_ray.data.arrays import Listing, Source, stratified_rows

DIGITS = tuple("0123456789")
FASHION = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_MAX_CLASSES = 100_000
# The two data sets have the same file names, so only their first train labels tell them apart.
_FIRST_LABELS = {
    (5, 0, 4, 1, 9, 2, 1, 3, 1, 4): ("MNIST", DIGITS),
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5): ("Fashion-MNIST", FASHION),
}


def checked_listing(images: NDArray[Any], labels: NDArray[Any], part: str) -> Listing:
    if images.dtype != np.uint8:
        raise ValueError(f"x_{part} holds {images.dtype}; save it as uint8, from 0 to 255")
    if not (images.ndim == 3 or (images.ndim == 4 and images.shape[3] in (1, 3))):
        raise ValueError(f"x_{part} has the shape {images.shape}; save it as NHW, or as NHWC with 1 or 3 channels")
    if images.size == 0:
        raise ValueError(f"x_{part} is empty")
    if labels.shape not in ((len(images),), (len(images), 1)):
        raise ValueError(f"y_{part} has the shape {labels.shape}; give one label for each of the {len(images)} images")
    if labels.dtype.kind not in "iufb" or not np.all((labels >= 0) & (labels < _MAX_CLASSES) & (labels % 1 == 0)):
        raise ValueError(f"y_{part} must hold whole class numbers, from 0 to {_MAX_CLASSES - 1}")
    return Listing.of_array(images, labels.reshape(-1))


def read_digits() -> Source:
    """Read scikit-learn's 1,797 digits, which come unsplit and from 0 to 16. A fixed 500 are our test set."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images * 255 / 16).astype(np.uint8)
    is_test = np.isin(np.arange(len(images)), stratified_rows(digits.target, 500, seed=0))
    train, test = (
        replace(Listing.of_array(images[rows], digits.target[rows]), ids=rows.tolist())
        for rows in (np.flatnonzero(~is_test), np.flatnonzero(is_test))
    )
    return Source(train, test, DIGITS)


def read_npz(path: Path) -> Source:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError("it is not an .npz archive; write it with numpy.savez")
    with np.load(path, allow_pickle=False) as arrays:
        if sum(member.file_size for member in arrays.zip.infolist()) > psutil.virtual_memory().available:
            raise MemoryError
        if missing := [name for name in ("x_train", "y_train", "x_test", "y_test") if name not in arrays]:
            raise ValueError(f"it lacks {', '.join(missing)}; it holds {', '.join(arrays.files) or 'nothing'}")
        train, test = (checked_listing(arrays[f"x_{part}"], arrays[f"y_{part}"], part) for part in ("train", "test"))
        names = arrays["class_names"].astype(str).reshape(-1).tolist() if "class_names" in arrays else None
    classes = int(max(train.labels.max(), test.labels.max())) + 1
    if names is not None and len(names) < classes:
        raise ValueError(f"class_names has {len(names)} names, but the labels go up to {classes - 1}")
    if train.channels != test.channels:
        raise ValueError(f"x_train has {train.channels} channels and x_test has {test.channels}")
    if classes < 2:
        raise ValueError("every label is 0, and a classifier needs two classes")
    return Source(train, test, names or [str(number) for number in range(classes)])


def read_idx(files: list[Path], class_names: tuple[str, ...]) -> Source:
    """Read MNIST's layout: train images, train labels, test images and test labels, gzipped or not."""
    train_images, train_labels, test_images, test_labels = map(_idx_array, files)
    title, own_names = _FIRST_LABELS.get(tuple(train_labels.ravel()[:10].tolist()), ("", class_names))
    if own_names != class_names:
        raise ValueError(f"the files there are those of {title}")
    train = checked_listing(train_images, train_labels, "train")
    return Source(train, checked_listing(test_images, test_labels, "test"), class_names)


def _idx_array(path: Path) -> NDArray[np.uint8]:
    content = path.read_bytes()
    if content[:2] == b"\x1f\x8b":
        content = gzip.decompress(content)
    if len(content) < 8 or content[:3] != b"\0\0\x08":
        raise ValueError(f"{path.name} is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape.tolist())


def read_svhn(files: list[Path]) -> Source:
    from scipy.io import loadmat, matlab

    parts = []
    for path, part in zip(files, ("train", "test"), strict=True):
        try:
            content = loadmat(path)
        except matlab.MatReadError as error:
            raise ValueError(error) from error
        # The files put the image number last, and give the digit 0 the label 10.
        parts.append(checked_listing(content["X"].transpose(3, 0, 1, 2), content["y"] % 10, part))
    return Source(parts[0], parts[1], DIGITS)


def read_cifar10(path: Path) -> Source:
    train = [f"data_batch_{number}" for number in range(1, 6)]
    return _read_cifar(path, train, "test_batch", "batches.meta", "labels", "label_names")


def read_cifar100(path: Path) -> Source:
    return _read_cifar(path, ["train"], "test", "meta", "fine_labels", "fine_label_names")


def _read_cifar(path: Path, train: list[str], test: str, meta: str, labels_key: str, names_key: str) -> Source:
    """Read the "python version" archive, or the folder that it unpacks to."""
    wanted = [*train, test, meta]
    if path.is_dir():
        contents = {name: (path / name).read_bytes() for name in wanted}
    else:
        with tarfile.open(path) as archive:
            members = (member for member in archive if Path(member.name).name in wanted and member.isfile())
            contents = {Path(one.name).name: file.read() for one in members if (file := archive.extractfile(one))}
    batches = {name: _ArraysOnly(io.BytesIO(contents[name]), encoding="latin1").load() for name in wanted}

    def listing(names: list[str], part: str) -> Listing:
        images = np.concatenate([batches[name]["data"] for name in names]).reshape(-1, 3, 32, 32)
        labels = np.concatenate([batches[name][labels_key] for name in names])
        return checked_listing(images.transpose(0, 2, 3, 1), labels, part)

    return Source(listing(train, "train"), listing([test], "test"), batches[meta][names_key])


class _ArraysOnly(pickle.Unpickler):
    """An unpickler for CIFAR's batches that reads arrays and runs no other code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) in {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }:
            return super().find_class(module, name)
        raise ValueError(f"a batch asks to run {module}.{name}, which no CIFAR file does")
