"""Each data set is rebuilt here in its official layout, with pixels that tell its axes apart."""

import gzip
import io
import os
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from sklearn.datasets import load_digits

from lethe_ray.data.spec import DataSpec
from lethe_ray.errors import BadValue, NotThereYet


def pixels(*shape):
    return np.random.RandomState(sum(shape)).randint(0, 256, shape, dtype=np.uint8)


def load(**keys):
    given = {key: str(value) if isinstance(value, os.PathLike) else value for key, value in keys.items()}
    return DataSpec.parse(given).open(download=False).decoded


def test_digits_are_split_once_and_fill_the_byte_range():
    data = load(name="digits")
    assert data.train.pixels.shape == (1297, 1, 8, 8)
    assert data.test.pixels.shape == (500, 1, 8, 8)
    assert (data.train.pixels.min(), data.train.pixels.max()) == (0, 255)


def test_a_subset_is_balanced_and_keeps_the_row_numbers_of_the_whole():
    whole, part = load_digits(), load(name="digits", train_size=100)
    assert np.bincount(part.train.labels).tolist() == [10] * 10
    assert np.array_equal(part.train.pixels[:, 0], np.round(whole.images[part.train.ids] * 255 / 16))


def write_idx(folder, labels, zipped=True):
    arrays = {
        "train-images-idx3-ubyte": pixels(len(labels), 28, 28),
        "train-labels-idx1-ubyte": np.uint8(labels),
        "t10k-images-idx3-ubyte": pixels(2, 28, 28),
        "t10k-labels-idx1-ubyte": np.uint8([9, 0]),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file, array in arrays.items():
        content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
        (folder / (file + ".gz" * zipped)).write_bytes(gzip.compress(content) if zipped else content)


def test_mnist_does_not_pass_for_fashion_mnist(tmp_path):
    write_idx(tmp_path, [5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3])
    assert len(load(name="mnist", root=tmp_path).train.labels) == 11
    with pytest.raises(BadValue, match="the files there are those of MNIST"):
        load(name="fashion_mnist", root=tmp_path)


@pytest.mark.parametrize(
    ("name", "folder", "zipped"),
    [("mnist", "MNIST/raw", True), ("mnist", "", False), ("fashion_mnist", "fashion-mnist", True)],
)
def test_idx(tmp_path, name, folder, zipped):
    write_idx(tmp_path / folder, [3, 1, 4, 1, 5], zipped)
    data = load(name=name, root=tmp_path)
    assert np.array_equal(data.train.pixels[:, 0], pixels(5, 28, 28))
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([3, 1, 4, 1, 5], [9, 0])
    assert data.class_names[1] == {"mnist": "1", "fashion_mnist": "Trouser"}[name]


def write_cifar(root, archive, folder, batches, packed):
    (root / folder).mkdir()
    for name, batch in batches.items():
        (root / folder / name).write_bytes(pickle.dumps(batch, protocol=2))
    if not packed:
        return root
    (root / "packed").mkdir()
    with tarfile.open(root / "packed" / archive, "w:gz") as file:
        file.add(root / folder, folder)
    return root / "packed"


@pytest.mark.parametrize("packed", [True, False])
def test_cifar10(tmp_path, packed):
    images = pixels(6, 3, 32, 32)
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    batches = {name: {"data": images[row].reshape(1, -1), "labels": [row]} for row, name in enumerate(names)}
    batches["batches.meta"] = {"label_names": list("abcdefghij")}
    data = load(
        name="cifar10", root=write_cifar(tmp_path, "cifar-10-python.tar.gz", "cifar-10-batches-py", batches, packed)
    )
    assert np.array_equal(data.train.pixels, images[:5])
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([0, 1, 2, 3, 4], [5])


def test_cifar100_uses_the_fine_labels(tmp_path):
    batch = {"data": pixels(2, 3072), "fine_labels": [99, 7], "coarse_labels": [1, 2]}
    batches = {"train": batch, "test": batch, "meta": {"fine_label_names": [f"c{number}" for number in range(100)]}}
    data = load(
        name="cifar100", root=write_cifar(tmp_path, "cifar-100-python.tar.gz", "cifar-100-python", batches, True)
    )
    assert (data.train.labels.tolist(), len(data.class_names)) == ([99, 7], 100)


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    root = write_cifar(tmp_path, "", "cifar-100-python", dict.fromkeys(["train", "test", "meta"], Trap()), False)
    with pytest.raises(BadValue, match="mkdir, which no CIFAR file does"):
        load(name="cifar100", root=root)
    assert not (tmp_path / "ran").exists()


def test_svhn_puts_images_first_and_calls_zero_zero(tmp_path):
    images = pixels(32, 32, 3, 4)
    for part in ("train", "test"):
        savemat(tmp_path / f"{part}_32x32.mat", {"X": images, "y": np.uint8([[10], [1], [9], [10]])})
    data = load(name="svhn", root=tmp_path)
    assert data.train.labels.tolist() == [0, 1, 9, 0]
    assert np.array_equal(data.train.pixels[2, 1], images[:, :, 1, 2])


@pytest.mark.parametrize("form", ["zip", "folder with the zip", "unpacked", "folder with the unpacked"])
def test_tiny_imagenet(tmp_path, form):
    def jpeg(mode, colour):
        content = io.BytesIO()
        Image.new(mode, (64, 64), colour).save(content, "JPEG", quality=100)
        return content.getvalue()

    files = {
        "wnids.txt": b"n02\nn01\n",
        "train/n01/images/n01_0.JPEG": jpeg("RGB", (200, 100, 0)),
        "train/n01/n01_boxes.txt": b"",
        "train/n02/images/n02_0.JPEG": jpeg("L", 50),
        "val/val_annotations.txt": b"val_0.JPEG\tn02\t0\t0\t1\t1\nval_1.JPEG\tn01\t0\t0\t1\t1\n",
        "val/images/val_0.JPEG": jpeg("L", 10),
        "val/images/val_1.JPEG": jpeg("L", 20),
        "test/images/test_0.JPEG": jpeg("L", 30),
    }
    path = tmp_path / "tiny-imagenet-200.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(f"tiny-imagenet-200/{name}", content)
        if "unpacked" in form:
            archive.extractall(tmp_path)
    if "unpacked" in form:
        path.unlink()
    data = load(name="tiny_imagenet", root={"zip": path, "unpacked": path.with_suffix("")}.get(form, tmp_path))
    assert data.class_names == ["n01", "n02"]
    assert data.train.ids == ["train/n01/images/n01_0.JPEG", "train/n02/images/n02_0.JPEG"]
    assert data.train.pixels[:, :, 9, 9] == pytest.approx(np.array([[200, 100, 0], [50, 50, 50]]), abs=2)
    assert data.test.labels.tolist() == [1, 0]


GOOD = {"x_train": pixels(4, 6, 5, 3), "y_train": [0, 1, 2, 1], "x_test": pixels(2, 6, 5, 3), "y_test": [[0], [1]]}


def test_npz(tmp_path):
    np.savez(tmp_path / "d.npz", **GOOD, class_names=["a", "b", "c"])
    data = load(npz=tmp_path / "d.npz")
    assert np.array_equal(data.train.pixels, GOOD["x_train"].transpose(0, 3, 1, 2))
    assert (data.class_names, data.test.labels.tolist()) == (["a", "b", "c"], [0, 1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x_train": np.zeros((4, 6, 5), "float32")}, "holds float32; save it as uint8"),
        ({"x_train": pixels(4, 3, 6, 5)}, "save it as NHW"),
        ({"y_train": [0, 1]}, "one label for each of the 4 images"),
        ({"y_train": [0, 1, -1, 0]}, "whole class numbers"),
        ({"y_train": [0, 1, 0.5, 0]}, "whole class numbers"),
        ({"x_test": pixels(2, 6, 5)}, "x_train has 3 channels and x_test has 1"),
        ({"y_test": None}, "lacks y_test"),
        ({"class_names": ["a"]}, "labels go up to 2"),
    ],
)
def test_a_bad_npz_is_refused_with_its_cause(tmp_path, change, cause):
    np.savez(tmp_path / "d.npz", **{name: value for name, value in (GOOD | change).items() if value is not None})
    with pytest.raises(BadValue, match=cause):
        load(npz=tmp_path / "d.npz")


def test_a_file_cut_short_is_refused(tmp_path):
    np.savez(tmp_path / "d.npz", **GOOD)
    (tmp_path / "d.npz").write_bytes((tmp_path / "d.npz").read_bytes()[:200])
    with pytest.raises(BadValue, match="npz: cannot be used"):
        load(npz=tmp_path / "d.npz")


def test_a_root_without_the_data_says_what_to_fetch_and_where_to_put_it(tmp_path):
    with pytest.raises(NotThereYet) as caught:
        DataSpec(name="cifar10", root=str(tmp_path)).open(download=True)
    assert f"cifar-10-python.tar.gz and put it in {tmp_path / 'cifar10'}" in str(caught.value)
    assert not list(tmp_path.iterdir())
