import json
import shutil

import pytest
import safetensors.torch
from deletions import LABELS, NAMES, make_request, path_of
from PIL import Image
from support import run_here, scenario_of, session_of

from lethe_ray import InputError, load_results
from lethe_ray.evaluation.deletion import caveats, effective_count
from lethe_ray.report.preview import preview


def ids(scenario, rows):
    return {scenario.dataset.train.ids[row] for row in rows}


def notes_of(sweep):
    return "\n".join(preview(session_of(sweep)))


def test_the_models_label_order_holds_and_held_out_images_are_only_those_it_never_saw(tmp_path):
    sweep, images = make_request(tmp_path), tmp_path / "images"
    shutil.copy(images / path_of(0), images / "train/one/copy.PNG")
    shutil.copy(images / path_of(100), images / "test/one/leak.png")
    (tmp_path / "delete.txt").write_text("\n".join(map(path_of, [*range(60), 300])))
    found = scenario_of(sweep)
    train, partition = found.dataset.train, found.partition
    assert ids(found, partition.forget(0)) == {*map(path_of, range(60)), "train/one/copy.PNG"}
    assert ids(found, partition.retain(0)) == set(map(path_of, range(60, 250)))
    assert ids(found, partition.validation) == set(map(path_of, range(250, 500))) - {path_of(300)}
    assert set(found.dataset.test.ids) == set(map(path_of, range(500, 750)))
    assert [NAMES[label] for label in train.labels] == [name.split("/")[1] for name in train.ids]
    notes = notes_of(sweep)
    assert "byte-identical copies of listed files: train/one/copy.PNG." in notes
    assert "since train/ has the same bytes: test/one/leak.png." in notes


def test_one_held_out_folder_is_halved_and_none_is_refused(tmp_path):
    sweep = make_request(tmp_path)
    shutil.rmtree(tmp_path / "images/val")
    found = scenario_of(sweep)
    validation, test = ids(found, found.partition.validation), set(found.dataset.test.ids)
    assert (len(validation), len(test), validation | test) == (125, 125, set(map(path_of, range(500, 750))))
    shutil.rmtree(tmp_path / "images/test")
    with pytest.raises(InputError, match="val/ or test/ with some that it never saw"):
        scenario_of(sweep)


def test_every_problem_is_listed_by_name_at_once(tmp_path):
    sweep, images = make_request(tmp_path), tmp_path / "images"
    (images / "train/one/broken.jpg").write_text("text")
    Image.new("1", (10_000, 9_000)).save(images / "val/one/huge.png")
    (images / "train/two").rename(images / "train/too")
    shutil.copy(images / path_of(0), images / "test/one/0.png")
    (tmp_path / "delete.txt").write_text("0.png\nabsent\x1b[2J.png")
    with pytest.raises(InputError) as caught:
        scenario_of(sweep)
    assert str(caught.value).splitlines()[1:-1] == [
        "  delete.txt: 0.png matches 2 files (train/zero/0.png, test/one/0.png). Give its path",
        "  delete.txt: absent\\x1b[2J.png matches no image",
        "  train/one/broken.jpg is not a readable image",
        "  val/one/huge.png has more than 89 million pixels. Scale it down",
        "  the class too is in train/, but not in the model",
        "  the model's class two has no images in train/",
    ]


def test_a_whole_class_is_judged_as_unknown_and_stays_out_when_its_folders_are_gone(tmp_path):
    sweep, images = make_request(tmp_path, [row for row in range(250) if LABELS[row] == 1]), tmp_path / "images"
    shutil.copy(images / path_of(1), tmp_path / "kept.png")
    run_here(sweep)
    summary = load_results(tmp_path / "runs/tiny").summary.set_index("method")
    assert summary.loc["ft", ["unseen_acc", "unseen_mia"]].tolist() == [0, 100]
    assert summary.forget_acc["ft"] < 10 < 95 < summary.forget_acc["original"]
    assert summary.improvement["ft"] == pytest.approx(summary.holdout_gap["original"] - summary.holdout_gap["ft"])
    assert not (tmp_path / "runs/references").exists()

    shutil.rmtree(images / "train/one")
    shutil.copy(tmp_path / "kept.png", images / "train/two/restored.png")
    with (tmp_path / "delete.txt").open("a") as file:
        file.write(f"\n{path_of(0)}\n11.png\nOne/11.PNG\n/x/train/one")  # the old entries stay, in any form
    sweep["scenario"]["model"]["name"] = f"local-dir:{tmp_path}/runs/tiny/best/ft"
    second = scenario_of(sweep)
    assert ids(second, second.partition.forget(0)) == {path_of(0)}
    assert ids(second, second.partition.retain(0)) == {path_of(row) for row in range(1, 250) if LABELS[row] != 1}
    assert (second.dataset.class_names, 1 in second.dataset.test.labels) == (NAMES, False)
    assert len(second.ledger.files) == (LABELS[:250] == 1).sum() + 1
    assert "too short to judge" in notes_of(sweep)
    assert ".png" not in json.dumps(second.ledger.model_dump())


def test_half_precision_weights_are_judged_as_they_will_be_stored(tmp_path):
    sweep, file = make_request(tmp_path), tmp_path / "model/model.safetensors"
    halved = {name: value.bfloat16() for name, value in safetensors.torch.load_file(file).items()}
    safetensors.torch.save_file(halved, file)
    session, _ = run_here(sweep | {"methods": {"ft": {"lr": 1e-12, "epochs": 1}}})
    assert session.scheduler.results.records[-1].caveats[0] == "it left the Original's weights as they were."
    exported = safetensors.torch.load_file(tmp_path / "runs/tiny/best/ft/model.safetensors")
    assert all(value.dtype == halved[name].dtype and value.equal(halved[name]) for name, value in exported.items())


@pytest.mark.parametrize(
    ("forget_acc", "words"), [(66, "forgotten too much"), (70, None), (88, None), (92, "still more accurate")]
)
def test_a_gap_of_two_standard_errors_either_way_is_warned_of(forget_acc, words):
    found = caveats({"forget_acc": forget_acc, "unseen_acc": 80}, 100, 100)
    assert [words in text for text in found] == [True] * bool(words)


def test_held_out_images_count_for_as_much_as_their_class_weighs_in_the_list(tmp_path):
    assert effective_count([(10, 50), (10, 50)]) == 100
    assert effective_count([(100, 2), (1, 200), (7, 0)]) == 2
    assert effective_count([(10, 50), (10, float("inf"))]) == 200
    sweep = make_request(tmp_path)
    assert "too few" not in notes_of(sweep)
    shutil.rmtree(tmp_path / "images/test/two")
    for file in sorted((tmp_path / "images/val/one").iterdir())[1:]:
        file.unlink()
    notes = notes_of(sweep)
    assert ("has no image of 'two'" in notes, "too few to judge well" in notes) == (True, True)
