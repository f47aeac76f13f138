"""Requests whose data names subjects, is incomplete, or has absolute paths."""

import json
import shutil

import pytest
from deletions import LABELS, NAMES, PARTS, accuracy_of, arguments, make_request, of_class, path_of, receipt_in

from lethe_ray.cli import main
from lethe_ray.scenarios.deletion.inventory import Coverage


def by_manifest(root, subject_of, *, top="images"):
    make_request(root)
    rows = (
        f"{top}/{path_of(row)},{NAMES[LABELS[row]]},{split},{subject_of(row)}"
        for split in PARTS
        for row in PARTS[split]
    )
    (root / "all.csv").write_text("\n".join(["path,label,split,customer", *rows]))
    paths = f"--model={root}/model", f"--data={root}/all.csv", f"--out={root}/out"
    assert main(["unlearn", *paths, "--forget-where=customer=0", "--max-accuracy-drop=30"]) == 0
    return receipt_in(root / "out")


def test_a_subject_is_compared_with_unseen_subjects_alone(tmp_path):
    receipt = by_manifest(tmp_path, lambda row: row // 50 if row < 250 else row // 20 if row % 2 else 1)
    strangers = [row for row in PARTS["test"] if row % 2]
    assert (receipt["compared_with"], "seen_subjects" in receipt["doubts"]) == (len(strangers), False)
    assert receipt["sweep"]["scenario"]["subject_column"] == "customer"


def test_held_out_images_of_known_subjects_cannot_show_that_one_is_forgotten(tmp_path):
    receipt = by_manifest(tmp_path, lambda row: row // 50 % 5, top=f"{tmp_path}/images")
    assert "test has 0 subjects that the model never saw" in receipt["doubts"]["seen_subjects"]
    assert str(tmp_path) not in json.dumps(receipt)
    assert main(["verify", str(tmp_path / "out"), "--data", str(tmp_path / "all.csv")]) == 3


def test_a_class_goes_with_the_retained_images_gone_and_a_search_is_refused(tmp_path, capsys):
    make_request(tmp_path, of_class(1))
    for name in {*NAMES} - {"one"}:
        shutil.rmtree(tmp_path / "images/train" / name)
    assert main(arguments(tmp_path, "--trials=1")) == 2
    assert "a search needs retained images" in capsys.readouterr().err
    assert main(arguments(tmp_path, "--max-accuracy-drop=5")) == 0
    assert f"Images: {len(of_class(1))} forget, 0 retain" in capsys.readouterr().out
    receipt, ledger = receipt_in(tmp_path / "out"), json.loads((tmp_path / "out/model/lethe_ray.json").read_text())
    assert (receipt["verdict"], list(receipt["doubts"])) == ("inconclusive", ["no_relearning"])
    assert (ledger["forgotten_classes"], accuracy_of(tmp_path / "out/model", of_class(1)) < 5) == (["one"], True)
    assert "Delete the listed files" not in (tmp_path / "out/report.html").read_text()


def test_a_sample_may_lack_classes_and_those_stay(tmp_path):
    make_request(tmp_path)
    for row in range(60, 250):
        if LABELS[row] < 2 or row % 2:
            (tmp_path / "images" / path_of(row)).unlink()
    assert main(arguments(tmp_path, "--retained-sample", "--max-accuracy-drop=10")) == 0
    lacking = [row for row in PARTS["test"] if LABELS[row] < 2]
    assert accuracy_of(tmp_path / "out/model", lacking) > accuracy_of(tmp_path / "model", lacking) - 15
    assert "too small to show" in receipt_in(tmp_path / "out")["doubts"]["no_relearning"]


@pytest.mark.parametrize(
    ("coverage", "listed", "retained", "whole"),
    [
        (Coverage(4), "ab", "bcd", "a"),
        (Coverage(4, sample=True), "ab", "bcd", ""),
        (Coverage(4, sample=True), "a", "bc", "a"),
        (Coverage(4), "ab", "", "ab"),
        (Coverage(4), "abc", "", ""),
        (Coverage(4, keep_classes=True), "a", "", ""),
    ],
)
def test_which_classes_go_whole(coverage, listed, retained, whole):
    assert coverage.whole_classes({*listed}, {*retained}) == {*whole}
