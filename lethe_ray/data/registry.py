"""The data sources: those that a sweep file picks by `name`, and those that it picks by a key with a path."""

from collections.abc import Callable, Mapping
from pathlib import Path

from lethe_ray.data import formats
from lethe_ray.data.arrays import Source
from lethe_ray.data.catalog import Catalog, folder_catalog
from lethe_ray.data.distribution import Distribution, File
from lethe_ray.data.manifest import manifest_catalog
from lethe_ray.data.tiny_imagenet import read_tiny_imagenet


def _idx_files(train: tuple[str, str], test: tuple[str, str]) -> tuple[File, ...]:
    """Return the four IDX files, given the MD5 of the images and of the labels of each split."""
    names = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
    return tuple(File(f"{name}.gz", md5, name) for name, md5 in zip(names, train + test, strict=True))


NAMED_SOURCES: Mapping[str, Distribution | Callable[[], Source]] = {
    "digits": formats.read_digits,
    "mnist": Distribution(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_files(
            train=("f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432"),
            test=("9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c"),
        ),
        ("mnist", "MNIST/raw", "MNIST"),
        lambda files: formats.read_idx(files, formats.DIGITS),
    ),
    "fashion_mnist": Distribution(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        _idx_files(
            train=("8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe"),
            test=("bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310"),
        ),
        ("fashion_mnist", "fashion-mnist", "FashionMNIST/raw", "FashionMNIST"),
        lambda files: formats.read_idx(files, formats.FASHION),
    ),
    "cifar10": Distribution(
        "https://www.cs.toronto.edu/~kriz/",
        (File("cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a", "cifar-10-batches-py"),),
        ("cifar10",),
        lambda files: formats.read_cifar10(files[0]),
    ),
    "cifar100": Distribution(
        "https://www.cs.toronto.edu/~kriz/",
        (File("cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85", "cifar-100-python"),),
        ("cifar100",),
        lambda files: formats.read_cifar100(files[0]),
        classes=100,
    ),
    "svhn": Distribution(
        "http://ufldl.stanford.edu/housenumbers/",
        (
            File("train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373"),
            File("test_32x32.mat", "eb5a983be6a315427106f1b164d9cef3"),
        ),
        ("svhn", "SVHN"),
        formats.read_svhn,
    ),
    "tiny_imagenet": Distribution(
        "http://cs231n.stanford.edu/",
        (File("tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de", "tiny-imagenet-200"),),
        ("tiny_imagenet",),
        lambda files: read_tiny_imagenet(files[0]),
        classes=200,
    ),
}

CATALOGS: Mapping[str, Callable[[str], Catalog]] = {"folder": folder_catalog, "manifest": manifest_catalog}
"""The reader for each field of `DataSpec` that names image files, on this machine or on S3."""
PATH_SOURCES: Mapping[str, Callable[[Path], Source]] = {"npz": formats.read_npz}
"""The reader for each other field of `DataSpec` that holds a path."""
