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


@pytest.fixture
def pair(tmp_path):
    for name in ("train/a/1.png", "train/b/2.png", "val/a/3.png"):
        put(tmp_path / "images", name, mode="L")
    return tmp_path / "images"


def test_linked_folders_count_and_a_loop_or_a_dead_link_is_named(pair):
    put(pair.parent, "elsewhere/4.png", mode="L")
    for name, target in {"more": "../../../elsewhere", "loop": ".", "dead": "absent"}.items():
        (pair / "train/b" / name).symlink_to(target)
    selection = DataSpec(folder=str(pair)).open(download=False)
    assert selection.train_ids == ["train/a/1.png", "train/b/2.png", "train/b/more/4.png"]
    assert [note.split()[2] for note in selection.source.notes] == ["train/b/dead", "train/b/loop"]


@pytest.mark.parametrize(
    ("dtype", "white", "depth"), [(np.uint16, 4095, "16-bit"), (np.int32, 4095, "32-bit"), (np.float32, 1, "floating")]
)
def test_a_deep_tiff_is_refused_by_its_depth_until_white_is_given(pair, dtype, white, depth):
    (pair / "train/a/1.png").unlink()
    Image.fromarray((np.tile([0, 0.2, 1], (4, 2)) * white).astype(dtype)).save(pair / "train/a/1.tif")
    with pytest.raises(BadValue, match=f"train/a/1.tif, have {depth}.*white={white}"):
        opened(pair)
    data = DataSpec(folder=str(pair), white=white).open(download=False).decoded
    assert data.train.pixels[0, 0, 0, :3].tolist() == [0, 51, 255]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_truncated_file_is_named_and_read_as_pillow_reads_it_when_told_to(pair, monkeypatch, suffix):
    path = pair / f"train/a/0.{suffix}"
    Image.fromarray(np.random.RandomState(0).randint(256, size=(64, 64), dtype=np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:-900])
    selection = DataSpec(folder=str(pair)).open(download=False).for_model((64, 64))
    pixels = selection.decoded.train.pixels[0, 0]
    assert selection.source.notes[0].endswith(f"used as far as they can be read: train/a/0.{suffix}.")
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    with Image.open(path) as image:
        assert np.array_equal(pixels, image)


@pytest.mark.parametrize("rearranged", [False, True])
@pytest.mark.parametrize(
    "source", [lambda root: {"folder": root}, lambda root: {"name": "tiny_imagenet", "root": root}]
)
def test_tiny_imagenet_has_the_same_labels_as_it_comes_and_rearranged(tmp_path, source, rearranged):
    for number, name in enumerate(["n2", "n1"]):
        put(tmp_path, f"train/{name}/images/{name}_0.JPEG", size=(64, 64), format="JPEG")
        folder = name if rearranged else "images"
        put(tmp_path, f"val/{folder}/val_{number}.JPEG", (200 * number,) * 3, size=(64, 64), format="JPEG")
    put(tmp_path, "test/images/test_0.JPEG", size=(64, 64), format="JPEG")
    (tmp_path / "wnids.txt").write_text("n2\nn1\n")
    (tmp_path / "val/val_annotations.txt").write_text("val_0.JPEG\tn2\t0\nval_1.JPEG\tn1\t0\n")
    data = DataSpec(**source(str(tmp_path))).open(download=False).decoded
    names = [data.class_names[label] for label in data.test.labels]
    assert dict(zip(names, data.test.pixels[:, 0, 0, 0].tolist(), strict=True)) == {"n2": 0, "n1": 200}


def test_a_class_number_that_is_another_folders_name_is_refused(tmp_path):
    for name in range(12):
        for number in range(5):
            put(tmp_path, f"{name}/{number}.png", name, mode="L")
    data = f"scenario.data={{folder: {tmp_path}}}"
    with pytest.raises(InputError, match='could mean the class named "2", or class number 2, which is "10"'):
        scenario_of(tiny_sweep("unused", data, "scenario.forget={classes: [2]}"))
    found = scenario_of(tiny_sweep("unused", data, "scenario.forget={classes: ['2', 1]}"))
    assert {found.dataset.train.ids[row].split("/")[0] for row in found.partition.forget(0)} == {"1", "2"}
