"""The output folder is all or nothing."""

import itertools
import os
import shutil

import pytest
from deletions import checksums, of_class, path_of, receipt_in
from kills import states_before_each_write
from PIL import Image

from lethe_ray.cli import main
from lethe_ray.deletion.out_folder import OutFolder


@pytest.mark.slow
def test_the_same_command_finishes_after_a_kill_at_each_write_and_the_old_model_is_never_lost(finished, tmp_path):
    (root, line), out = finished, finished[0] / "out"
    old, line = (out / "model/model.safetensors").read_bytes(), [*line, "--budget=5"]
    states = states_before_each_write(out, line, tmp_path / "states")
    new = receipt_in(out)["weights_after"]
    assert len(states) > 20
    for state in states:
        shutil.rmtree(out)
        shutil.copytree(state, out)
        assert main(["verify", str(out)]) == 0 or not (out / "model").exists()
        assert (main(line), main(["verify", str(out)]), receipt_in(out)["weights_after"]) == (0, 0, new)
        assert [path.read_bytes() for path in root.glob("out/earlier/*/model/model.safetensors")] == [old]
        assert not list(out.rglob(".*"))


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *itertools.product(["model/model.safetensors", "receipt.json", "report.html"], [truncate]),
        *itertools.product(["model/lethe_ray.json", "retained.sha256"], [os.remove]),
    ],
)
def test_damage_fails_verify_and_the_same_command_repairs_it(finished, capsys, name, damage):
    (root, line), out = finished, finished[0] / "out"
    before = checksums(out / "model")
    damage(out / name)
    assert main(["verify", str(out)]) == 1
    assert name in capsys.readouterr().err
    assert (main(line), main(["verify", str(out)]), checksums(root / "out/model")) == (0, 0, before)


def test_a_second_command_on_a_busy_folder_changes_nothing(finished, capsys):
    root, line = finished
    before = checksums(root)
    with OutFolder(root / "out").locked():
        assert main([*line, "--trials=1"]) == 1
    assert ("another command is writing" in capsys.readouterr().err, checksums(root)) == (True, before)


def test_a_run_that_exports_nothing_leaves_no_model_even_one_without_a_receipt(finished):
    root, line = finished
    (root / "out/receipt.json").unlink()
    assert main([*line, "--budget=0.3"]) == 3
    assert sorted(path.name for path in (root / "out").iterdir()) == ["earlier", "report.html", "search", "sweep.yaml"]
    assert "Delete the listed files" not in (root / "out/report.html").read_text()


def test_new_bytes_of_a_listed_file_get_a_new_hash_and_a_vanished_retained_file_is_named(finished, capsys):
    (root, line), listed = finished, path_of(of_class(1)[0])
    Image.open(root / "images" / listed).save(root / "images" / listed, compress_level=0)
    assert main(line) == 0
    hashes = {file["path"]: file["sha256"] for file in receipt_in(root / "out")["forgotten"]}
    assert hashes[listed] == checksums(root / "images")[root / "images" / listed]
    (root / "images" / path_of(0)).unlink()
    assert main(line) == 2
    assert f"these retained files are gone or listed: {path_of(0)}" in capsys.readouterr().err
