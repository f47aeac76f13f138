import json
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from exact_models import (
    LABELS,
    NAMES,
    PIXELS,
    files_of,
    fitted,
    in_plain_timm,
    path_of,
    receipt_in,
    write_backbone,
    write_images,
)
from kills import states_before_each_write
from PIL import Image

import lethe_ray
from lethe_ray.cli import main
from lethe_ray.exact.sums import Sums
from lethe_ray.storage import Folder


@pytest.fixture(scope="module")
def _template(tmp_path_factory):
    root = tmp_path_factory.mktemp("exact")
    data = write_images(write_images(root / "data", range(40)), range(40, 60), "val")
    assert main(["fit", f"--backbone={write_backbone(root / 'backbone')}", f"--data={data}", f"--out={root}/out"]) == 0
    (root / "delete.txt").write_text("\n".join(map(path_of, range(5))))
    return root


@pytest.fixture
def root(_template, tmp_path, monkeypatch):
    """The working directory, with data/, a model of it in out/, and delete.txt."""
    monkeypatch.chdir(shutil.copytree(_template, tmp_path, dirs_exist_ok=True))
    return tmp_path


def unlearn(*more, model="out/model", out="next"):
    return main(["unlearn", f"--model={model}", "--forget=delete.txt", f"--out={out}", *more])


def assert_is_model_of(root, out, rows):
    assert files_of(root / out / "model") == files_of(fitted(Path(tempfile.mkdtemp(dir=root)), rows).folder / "model")


def test_a_request_needs_only_names_leaves_its_input_and_says_what_to_destroy(root, capsys):
    before = files_of(root / "out")
    shutil.move(root / "data", root / "away")
    assert unlearn("--strict", "--subject=<i>T-1") == 0
    receipt, said = receipt_in(root / "next"), capsys.readouterr().out
    assert (receipt["verdict"], receipt["method"], receipt["retained"]["count"]) == ("forgotten", "exact", 35)
    assert "assumes that its backbone never learned" in receipt["statement"]
    assert {file["path"] for file in receipt["forgotten"]} == set(map(path_of, range(5)))
    assert "Images: 5 forget, 35 retain." in said
    assert "destroy the folder out, the listed files and every earlier model/ and private/" in said
    assert files_of(root / "out") == before
    assert_is_model_of(root, "next", range(5, 40))
    page = (root / "next/report.html").read_text()
    assert ("&lt;i&gt;T-1" in page, "&lt;b&gt;dog/2.png" in page, "<b>" in page) == (True, True, False)
    assert stat.S_IMODE((root / "next/private").stat().st_mode) == 0o700
    assert not any(str(root.parent).encode() in content for content in files_of(root / "next").values())


def test_a_request_by_name_does_not_import_torch(root):
    code = (
        "import sys; from lethe_ray.cli import main; assert main(sys.argv[1:]) == 0; assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", code, "unlearn", "--model=out", "--forget=delete.txt", "--out=next"], check=True
    )
    assert receipt_in(root / "next")["verdict"] == "forgotten"


def test_in_place_no_file_keeps_a_deleted_row_or_the_old_sums(root):
    old = files_of(root / "out")
    row = old["private/rows.bin"][: 24 * 4]
    first = json.loads(old["private/images.json"])["images"][0][0]
    (root / "delete.txt").write_text(first)
    assert unlearn("--data=data", out="out") == 0
    for content in files_of(root / "out").values():
        assert row not in content
        assert content not in (old["private/sums.safetensors"], old["model/model.safetensors"])


def test_the_reported_accuracy_is_that_of_plain_timm(root):
    classes = receipt_in(root / "out")["exact"]["classes"]
    guesses = in_plain_timm(root / "out", range(40, 60)).argmax(1)
    right = np.mean([classes[guess] == NAMES[label] for guess, label in zip(guesses, LABELS[40:], strict=False)])
    assert receipt_in(root / "out")["after"] == {"held_out_acc": pytest.approx(100 * right)}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("train/cat2/999.png", "train/cat2/999.png matches no image that was added to the model"),
        (path_of(41, "val"), f"{path_of(41, 'val')} was never added to the model"),
        (path_of(70), f"{path_of(70)} was never added to the model"),
        (path_of(8), f"{path_of(8)} has changed since it was learned"),
        (path_of(1), f"{path_of(1)} was already deleted"),
        (path_of(2), f"{path_of(2)} was already deleted"),
        ("train/cat2\ntrain/cat10\ntrain/Émile", "fewer than two classes would remain"),
    ],
)
def test_one_entry_that_cannot_be_subtracted_stops_the_request(root, capsys, entry, cause):
    assert unlearn(out="out") == 0
    write_images(root / "data", [70])
    (root / "data" / path_of(2)).unlink()
    if "changed" in cause:
        Image.fromarray(PIXELS[99]).save(root / "data" / path_of(8))
    before = files_of(root / "out")
    (root / "delete.txt").write_text(f"{path_of(20)}\n{entry}")
    assert unlearn("--data=data", out="out") == 2
    assert cause in capsys.readouterr().err
    assert files_of(root / "out") == before


def test_copies_go_too_and_a_renamed_file_is_known_by_its_content(root):
    shutil.copy(root / "data" / path_of(0), root / "data/train/cat2/copy.png")
    lethe_ray.ExactModel("out").add(write_images(root / "data", [70]))
    (root / "data" / path_of(0)).rename(root / "data/train/cat2/renamed.png")
    (root / "delete.txt").write_text("renamed.png")
    assert unlearn("--data=data") == 0
    copies = {file["path"]: file["copy_of"] for file in receipt_in(root / "next")["forgotten"]}
    assert copies == dict.fromkeys([path_of(0), "train/cat2/copy.png"], "train/cat2/renamed.png")
    assert_is_model_of(root, "next", [*range(1, 40), 70])


def test_a_customers_rows_are_deleted_with_a_note_on_those_that_were_never_learned(root, capsys):
    rows = [(row, "train" if row < 40 else "val") for row in range(60)]
    lines = [f"{path_of(row, split)},{NAMES[LABELS[row]]},{split},{row % 20}" for row, split in rows]
    (root / "data/list.csv").write_text("\n".join(["path,label,split,customer", *lines]))
    line = ["unlearn", "--model=out/model", "--data=data/list.csv", "--forget-where=customer=3", "--out=out"]
    assert main(line) == 0
    assert receipt_in(root / "out")["never_trained_on"] == [path_of(43, "val")]
    assert_is_model_of(root, "out", {*range(40)} - {3, 23})
    assert (main(line), f"{path_of(3)} was already deleted" in capsys.readouterr().err) == (2, True)
    lethe_ray.ExactModel("out").add(write_images(root / "new_split", range(40, 60)))
    assert_is_model_of(root, "out", {*range(60)} - {3, 23, 43})


@pytest.mark.parametrize("entry", ["{root}/batch/train/cat2/0.png", "batch/train/cat2/0.png", "batch/train/cat2"])
def test_a_file_that_only_has_the_name_of_a_learned_one_is_refused(root, capsys, entry):
    (root / "batch/train/cat2").mkdir(parents=True)
    Image.fromarray(PIXELS[99]).save(root / "batch" / path_of(0))
    (root / "delete.txt").write_text(entry.format(root=root))
    assert (unlearn(), f"not the image that was learned as {path_of(0)}" in capsys.readouterr().err) == (2, True)


def test_a_longer_path_is_proved_by_its_file_or_else_noted(root):
    (root / "delete.txt").write_text(f"{root}/data/{path_of(0)}\n/elsewhere/images/{path_of(1)}")
    assert unlearn() == 0
    assert receipt_in(root / "next")["warnings"][0].endswith(f"matched by their ends alone: {path_of(1)}.")
    assert_is_model_of(root, "next", range(2, 40))


def test_a_learned_image_under_another_label_is_refused(root):
    (root / "data" / path_of(0)).rename(root / "data/train/cat10/moved.png")
    with pytest.raises(lethe_ray.InputError, match=f"moved.png was learned as {path_of(0)}, with the label cat2"):
        lethe_ray.ExactModel("out").add("data")


def test_verify_takes_each_batch_from_its_own_folder(root, capsys):
    lethe_ray.ExactModel("out").add(write_images(root / "batch", range(70, 80))).unlearn([path_of(3), path_of(72)])
    assert (main(["verify", "out", "--data=data"]), "once for each place" in capsys.readouterr().err) == (2, True)
    assert main(["verify", "out", "--data=batch", "--data=data"]) == 0
    assert "48 retained images gives the same sums" in capsys.readouterr().out


def test_without_features_the_listed_files_are_needed_and_no_others(tmp_path):
    model = fitted(tmp_path, range(30), keep_features=False)
    with pytest.raises(lethe_ray.InputError, match=f"data: this model keeps no features, .*{path_of(4)}"):
        model.unlearn([path_of(3), path_of(4)], write_images(tmp_path / "some", [3]))
    model.unlearn([path_of(3)], tmp_path / "some")
    assert (model.folder / "private/rows.bin").stat().st_size == 29 * (24 + 16)


def test_adding_skips_what_is_learned_or_deleted_and_refuses_what_has_changed(root, capsys):
    line = ["add", "--model=out/model", "--data=data", "--out=out"]
    assert (unlearn(out="out"), main(line)) == (0, 2)
    assert "has no training image that the model lacks. Kept out" in capsys.readouterr().err
    write_images(root / "data", range(70, 75))
    assert main(line) == 0
    assert_is_model_of(root, "out", [*range(5, 40), *range(70, 75)])
    assert (main([*line, "--readmit"]), main(["verify", "out", "--data=data"])) == (0, 0)
    assert receipt_in(root / "out")["retained"]["count"] == 45
    Image.fromarray(PIXELS[99]).save(root / "data" / path_of(8))
    assert (main(line), "was learned with other content" in capsys.readouterr().err) == (2, True)


def test_no_command_overwrites_another_result_or_a_users_folder(root, capsys):
    (root / "mine/private").mkdir(parents=True)
    assert (unlearn(), unlearn(), unlearn(out="mine"), unlearn(out="out/next"), unlearn(out="out")) == (0, 0, 2, 2, 0)
    before = files_of(root / "out")
    assert main(["fit", "--backbone=backbone", "--data=data", "--out=out"]) == 2
    assert unlearn("--data=data", model="backbone", out="out") == 2
    assert files_of(root / "out") == before
    errors = capsys.readouterr().err
    assert all(words in errors for words in ("a private of its own", "overlaps", "another result", "holds an exact"))


def test_a_shipped_copy_is_not_taken_for_an_ordinary_model(root, capsys):
    shutil.copytree(root / "out/model", root / "shipped")
    assert (unlearn("--data=data", model="shipped"), "without its sums" in capsys.readouterr().err) == (2, True)


def test_a_dry_run_writes_nothing_and_idle_flags_are_named(root, capsys):
    assert (unlearn("--dry-run", "--trials=3"), (root / "next").exists()) == (0, False)
    assert "these have no effect: --trials." in capsys.readouterr().out


@pytest.mark.parametrize(
    "name", ["private/rows.bin", "private/sums.safetensors", "private/images.json", "model/config.json"]
)
def test_a_damaged_file_is_named_by_verify_and_stops_a_request(root, capsys, name):
    (root / "out" / name).write_bytes((root / "out" / name).read_bytes()[:-1] + b"?")
    assert (main(["verify", "out"]), unlearn()) == (1, 2)
    assert capsys.readouterr().err.count(f"{name} does not have the hash") == 2


@pytest.mark.parametrize("out", ["out", "next"])
def test_after_a_kill_at_each_write_the_same_command_leaves_the_whole_result(root, out):
    line = ["unlearn", "--model=out/model", "--forget=delete.txt", f"--out={out}"]
    (root / "next").mkdir()
    states = states_before_each_write(root / out, line, root / "states")
    model = files_of(root / out / "model")
    assert len(states) > 20
    for state in states:
        shutil.rmtree(root / out)
        shutil.copytree(state, root / out)
        was_decided = out == "out" and (state / ".lethe_ray_decided").exists()
        assert (main(line), main(["verify", out])) == (2 * was_decided, 0)
        assert (files_of(root / out / "model"), list((root / out).rglob(".*"))) == (model, [])


def test_verify_fits_afresh_on_another_device_with_or_without_the_private_files(root, capsys, another_device):
    assert unlearn() == 0
    another_device(1e-6)
    assert main(["verify", "next", "--data=data"]) == 0
    assert "35 retained images gives the same sums, bit for bit" in capsys.readouterr().out
    shutil.rmtree(root / "next/private")
    assert (main(["verify", "next", "--data=data"]), "proves nothing" in capsys.readouterr().out) == (3, True)
    another_device(0)
    assert main(["verify", "next", "--data=data"]) == 0
    (root / "data" / path_of(9)).unlink()
    assert main(["verify", "next", "--data=data"]) == 2
    assert f"missing or changed: {path_of(9)}" in capsys.readouterr().err


@pytest.mark.parametrize("with_private", [True, False])
def test_verify_catches_a_consistent_receipt_of_a_model_that_kept_one_image(root, monkeypatch, capsys, with_private):
    add = Sums.add
    with monkeypatch.context() as patch:
        patch.setattr(Sums, "add", lambda self, codes, labels, sign: add(self, codes[1:], labels[1:], sign))
        assert unlearn() == 0
    if not with_private:
        shutil.rmtree(root / "next/private")
    assert (main(["verify", "next"]), main(["verify", "next", "--data=data"])) == (0, 1)
    assert "the model is not that of these images" in capsys.readouterr().err


def test_a_signature_is_checked_and_does_not_outlive_its_receipt(root):
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    (root / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    (root / "public.pem").write_bytes(
        key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    assert (unlearn("--sign=key.pem", out="out"), main(["verify", "out", "--key=public.pem"])) == (0, 0)
    lethe_ray.ExactModel("out/model").unlearn([path_of(9)])
    assert (main(["verify", "out"]), main(["verify", "out", "--key=public.pem"])) == (0, 1)
    assert len(list((root / "out/chain").iterdir())) == 2


def test_images_on_s3_give_the_same_model(root, s3):
    for name, content in files_of(root / "data").items():
        Folder.at(s3.prefix).write(name, content)
    lethe_ray.fit("backbone", s3.prefix, "remote").unlearn("delete.txt", s3.prefix)
    assert_is_model_of(root, "remote", range(5, 40))


def test_readmitting_a_new_image_under_a_deleted_name_keeps_the_deleted_one_out(root):
    model = lethe_ray.ExactModel("out").unlearn([path_of(0)])
    (root / "data" / path_of(0)).rename(root / "old.png")
    Image.fromarray(PIXELS[99]).save(root / "data" / path_of(0))
    assert model.add("data", readmit=True).receipt["exact"]["readmitted"] == []
    (root / "old.png").rename(root / "data/train/cat2/old.png")
    with pytest.raises(lethe_ray.InputError, match=r"Kept out, .*old\.png"):
        model.add("data")
