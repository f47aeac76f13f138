import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import continual_sweep, run_here, scenario_of, tiny_sweep

from lethe_ray import InputError, load_results
from lethe_ray.data.decoding import Decoding, Header
from lethe_ray.data.spec import DataSpec
from lethe_ray.errors import BadValue


def put(root, name, colour=0, size=(6, 4), mode="RGB", **options):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(root / name, **options)


def opened(root, size=(8, 8)):
    return DataSpec(folder=str(root)).open(download=False).for_model(size).decoded


def test_train_and_test_folders_with_every_kind_of_file(tmp_path):
    put(tmp_path, "train/b/1.PNG", (10, 20, 30))
    put(tmp_path, "train/b/deep/2.png", 77, (30, 50), "L")
    put(tmp_path, "train/a/3.tiff", (0, 255, 255, 0), mode="CMYK")
    put(tmp_path, "train/a/4.png", 0x8000, mode="I;16")
    put(tmp_path, "test/b/5.png", (1, 2, 3, 255), mode="RGBA")
    put(tmp_path, "val/a/6.png")
    for stray in ("train/a/3.txt", "train/a/._3.png", "train/a/.cache/7.png", "train/notes.png"):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("no image")
    data = opened(tmp_path)
    assert (data.class_names, data.train.labels.tolist(), data.test.labels.tolist()) == (["a", "b"], [0, 0, 1, 1], [1])
    assert data.train.ids == ["train/a/3.tiff", "train/a/4.png", "train/b/1.PNG", "train/b/deep/2.png"]
    assert data.train.pixels.shape == (4, 3, 8, 8)
    assert data.train.pixels[:, :, 3, 3].tolist() == [[255, 0, 0], [128] * 3, [10, 20, 30], [77] * 3]


@pytest.mark.parametrize(("model", "stored"), [((8, 8), (4, 6)), ((4, 4), (4, 4))])
def test_images_of_one_size_keep_it_unless_the_model_is_smaller(tmp_path, model, stored):
    for name in ("train/a/1.png", "train/b/2.png", "val/a/3.png"):
        put(tmp_path, name, mode="L")
    assert opened(tmp_path, model).train.pixels.shape == (2, 1, *stored)


def test_a_photo_is_turned_as_its_exif_says(tmp_path):
    for name in ("train/b/2.png", "val/a/3.png"):
        put(tmp_path, name, mode="L", size=(1, 2))
    (tmp_path / "train/a").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 8
    Image.fromarray(np.array([[1, 2]], np.uint8)).save(tmp_path / "train/a/1.png", exif=exif)
    assert opened(tmp_path).train.pixels[0, 0].tolist() == [[2], [1]]


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_pillows(tmp_path, orientation, suffix):
    image, path = Image.fromarray(np.arange(6, dtype=np.uint8).reshape(2, 3)), tmp_path / f"train/a/1.{suffix}"
    image.getexif()[0x0112] = orientation
    path.parent.mkdir(parents=True)
    image.save(path, exif=image.getexif(), compression="tiff_lzw")
    wanted = np.asarray(ImageOps.exif_transpose(image))
    assert Header.of(path.read_bytes())[:2] == wanted.shape
    assert Decoding((1, *wanted.shape), np.array)(path.read_bytes())[0].tolist() == wanted.tolist()


def test_a_16_bit_pgm_is_scaled_and_not_cut_off():
    content = b"P5 2 1 65535 \x80\x00\x01\x00"
    assert (Header.of(content).grey, Decoding((1, 1, 2), np.array)(content)[0].tolist()) == (True, [[128, 1]])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["train/a/1.png", "train/b/1.png"], "neither test/ nor val/"),
        (["train/a/1.png", "train/b/1.png", "test/c/1.png"], "the class c has test images but no training images"),
        (["a/1.png", "a/2.png"], "fewer than two classes"),
        (["1.png"], "has no class folders"),
        (["a/1.png", "b/1.png", "b/broken.jpg"], "b/broken.jpg is not a readable image"),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused_with_the_cause(tmp_path, files, cause):
    for name in files:
        (tmp_path / name).write_text("text") if "broken" in name else put(tmp_path, name)
    with pytest.raises(BadValue, match=f"folder: cannot be used: .*{cause}"):
        opened(tmp_path)


NAMES = ["=cmd|' calc'!A0", "..%2F<b>&", "plain"]


@pytest.fixture
def instances(tmp_path):
    """Laid out as INSTRE is: class folders alone, with photos of mixed sizes and a text file beside each."""
    for label, name in enumerate(NAMES):
        for number in range(20):
            put(tmp_path / "images", f"x{name}/{number}.jpg", 100 * label + number, (9 + number, 12), "L")
            (tmp_path / "images" / f"x{name}/{number}.txt").write_text("1 2 3 4")
    return tmp_path / "images"


def test_an_instance_is_forgotten_from_class_folders_and_its_name_stays_text(instances, tmp_path):
    sweep = tiny_sweep(tmp_path / "runs", f"scenario.data={{folder: {instances}}}", "methods={ft: {epochs: 1}}")
    sweep["matrix"] = {"scenario.forget": [{"classes": [f"x{name}"]} for name in NAMES[:2]]}
    session, _ = run_here(sweep)
    dataset = next(iter(session.scheduler.context.scenarios.values())).dataset
    assert (np.bincount(dataset.test.labels).tolist(), len({*dataset.train.ids, *dataset.test.ids})) == ([4] * 3, 60)
    splits = [json.loads(file.read_text()) for file in (tmp_path / "runs/tiny/best").glob("*/ft/split.json")]
    assert sorted({name.split("/")[0] for name in split["forget"]}.pop() for split in splits) == sorted(
        f"x{name}" for name in NAMES[:2]
    )
    assert load_results(tmp_path / "runs/tiny").summary.query("method == 'retrain'").forget_acc.tolist() == [0, 0]
    assert (
        "<b>&" not in (tmp_path / "runs/tiny/report.html").read_text() + (tmp_path / "runs/tiny/tables.md").read_text()
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "runs"]


def test_mixed_sizes_need_a_model_with_an_input_size(instances):
    sweep = continual_sweep("unused", f"scenario.data={{folder: {instances}}}", "scenario.tasks=[{learn: [0, 1]}]")
    with pytest.raises(InputError, match="its images differ in size"):
        scenario_of(sweep)
