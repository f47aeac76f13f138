"""Images that are read on demand give what resident ones do."""

import pickle

import numpy as np
import pytest
from deletions import PIXELS, make_request, path_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import run_here, scenario_of, tiny_sweep

from lethe_ray.cli import main
from lethe_ray.data import cache, files, location
from lethe_ray.data.location import Location
from lethe_ray.data.streamed import Streamed
from lethe_ray.errors import StorageError
from lethe_ray.storage import Folder


class Numbers:
    shape, dtype, threads = (9, 1), np.uint8, 2

    def read(self, row):
        return np.array([10 * row])


BATCHES = st.lists(st.integers(0, 8), max_size=3).map(lambda rows: np.array(rows, np.int64))


@given(st.lists(st.tuples(BATCHES, st.lists(BATCHES, max_size=8)), max_size=5))
def test_a_stream_gives_the_rows_asked_for_whatever_it_was_told_to_expect(calls):
    stream = Streamed(Numbers())
    for rows, ahead in calls:
        assert stream.take(rows, ahead)[:, 0].tolist() == (10 * rows).tolist()


def test_a_streamed_sweep_has_the_keys_and_the_weights_of_a_resident_one(tmp_path, monkeypatch):
    make_request(tmp_path)
    settings = f"scenario.data={{folder: {tmp_path}/images}}", "methods={rl: {epochs: 1}}"
    settings += "scenario.training.epochs=1", "scenario.training.augment=true"
    resident, _ = run_here(tiny_sweep(tmp_path / "resident", *settings))
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    streamed, _ = run_here(tiny_sweep(tmp_path / "streamed", *settings))
    ((key, scenario),) = streamed.scheduler.context.scenarios.items()
    assert (isinstance(scenario.dataset.train.pixels, Streamed), [key]) == (
        True,
        [*resident.scheduler.context.scenarios],
    )
    first, second = (tmp_path / name / "tiny/best/rl/model.safetensors" for name in ("resident", "streamed"))
    assert first.read_bytes() == second.read_bytes()

    Image.new("L", (8, 8)).save(tmp_path / "images" / scenario.dataset.train.ids[0])
    with pytest.raises(StorageError, match="has changed since this start"):
        scenario.dataset.train.pixels[np.arange(1)]


def test_images_on_s3_reach_a_worker_as_their_addresses(tmp_path, monkeypatch, s3):
    sweep = make_request(tmp_path)
    for row in range(0, 750, 3):
        Folder(f"{s3.prefix}/images").write(path_of(row), (tmp_path / "images" / path_of(row)).read_bytes())
    (tmp_path / "delete.txt").write_text(path_of(3))
    sweep["scenario"]["data"] = {"folder": f"{s3.prefix}/images"}
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    images = scenario_of(sweep).dataset.train
    sent = pickle.dumps(images)
    assert PIXELS[3].tobytes() not in sent
    assert np.array_equal(pickle.loads(sent).pixels[np.array([images.ids.index(path_of(3))])][0, 0], PIXELS[3])


def test_an_unchanged_file_is_hashed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(location, "_SETTLED_SECONDS", -1)
    for name in "ab":
        Image.new("L", (2, 2)).save(tmp_path / f"{name}.png")
    opened = []

    class Watched(Location):
        def read(self, path):
            opened.append(path)
            return super().read(path)

    first = files.examine(Watched(str(tmp_path)), ["a.png", "b.png"], [])
    Image.new("L", (30, 2), 9).save(tmp_path / "b.png")
    second = files.examine(Watched(str(tmp_path)), ["a.png", "b.png"], [])
    assert sorted(opened) == ["a.png", "b.png", "b.png"]
    assert (second["a.png"], second["b.png"].header.width) == (first["a.png"], 30)


def test_a_dry_run_on_many_files_opens_the_listed_ones_and_a_sample(tmp_path, monkeypatch, capsys):
    make_request(tmp_path)
    monkeypatch.setattr("lethe_ray.scenarios.base.DRY_RUN_FILES", 100)
    monkeypatch.setattr("lethe_ray.scenarios.deletion.survey._SKIMMED", 10)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images" / path_of(700)).write_text("damaged")
    line = ["unlearn", "--model=model", "--data=images", "--forget=delete.txt", "--out=out"]
    assert (main([*line, "--dry-run"]), main(line)) == (0, 2)
    printed = capsys.readouterr()
    assert "Images: 60 forget, 190 retain, 250 validation, 250 test" in printed.out
    assert "The run checks every file" in printed.out
    assert f"{path_of(700)} is not a readable image" in printed.err
