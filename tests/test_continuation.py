"""`lethe-ray continue`, from the exports of a real sweep."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from exact_models import files_of, write_backbone
from PIL import Image
from support import QUICK, continual_sweep

import lethe_ray
from lethe_ray.cli import main
from lethe_ray.continuation.command import _restored
from lethe_ray.continuation.export import Export
from lethe_ray.data.arrays import validation_rows
from lethe_ray.data.formats import read_digits
from lethe_ray.data.images import Batch
from lethe_ray.training.context import Context

TRAIN, TEST = (part.take(np.arange(len(part.labels))) for part in (read_digits().train, read_digits().test))
FIRST = "scenario.tasks=[{learn: [0, 1, 2]}, {suppress: [1]}, {learn: [3]}]"
GDUMB = {"type": "gdumb:GDumb", "epochs": 30, "lr": 0.01, "optimizer": "adam"}
METHODS = QUICK | {
    "er": {"epochs": 8, "lr": 0.02, "momentum": 0.9, "rehearsal_size": 500},
    "own": GDUMB,
}


def write_npz(path, classes, *, as_in_a_sweep=False):
    train = np.flatnonzero(np.isin(TRAIN.labels, classes))
    train, test = (
        np.setdiff1d(train, validation_rows(TRAIN.labels)) if as_in_a_sweep else train,
        np.isin(TEST.labels, classes),
    )
    np.savez(
        path,
        x_train=TRAIN.pixels[train, 0],
        y_train=TRAIN.labels[train],
        x_test=TEST.pixels[test, 0],
        y_test=TEST.labels[test],
    )
    return path


def swept(storage, methods, *changes):
    sweep = continual_sweep(
        storage, "scenario.data={name: digits}", "resources.runner=local", "seeds.final=[]", *changes
    )
    return Path(lethe_ray.run_sweep(sweep | {"methods": methods}, quiet=True).location) / "best"


@pytest.fixture(scope="module")
def best(tmp_path_factory):
    """Exports with five outputs, whose sweep and data are gone."""
    root = tmp_path_factory.mktemp("continue")
    data = f"scenario.data={{npz: {write_npz(root / 'old.npz', range(5))}}}"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(Path(__file__).parents[1] / "sweeps/own")
        shutil.move(swept(root / "runs", METHODS, FIRST, data), root / "best")
    shutil.rmtree(root / "runs")
    (root / "old.npz").unlink()
    return root / "best"


def accuracy(export, digit, name=None):
    config = json.loads((export / "config.json").read_text())
    model = torch.nn.Sequential(*(getattr(torch.nn, kind)(**arguments) for kind, arguments in config["layers"])).eval()
    model.load_state_dict(safetensors.torch.load_file(export / "model.safetensors"))
    guesses = model(torch.tensor(TEST.pixels[TEST.labels == digit]) / 255).argmax(1)
    return np.mean([config["label_names"][guess] == (name or str(digit)) for guess in guesses])


def write_sevens(folder):
    (folder / "seven").mkdir(parents=True)
    for row in np.flatnonzero(TRAIN.labels == 7):
        Image.fromarray(TRAIN.pixels[row, 0]).save(folder / f"seven/{row}.png")
    return folder


@pytest.mark.parametrize("features", [False, True])
def test_exact_goes_on_to_the_weights_of_the_sweep_that_knew_all_the_tasks(tmp_path, features):
    backbone = write_backbone(tmp_path / "backbone")
    encoder = [f"scenario.encoder={{name: 'local-dir:{backbone}'}}"] * features
    methods = {"exact": {} if features else METHODS["exact"]}
    whole = swept(
        tmp_path / "whole", methods, FIRST[:-1] + ", {suppress: [0]}, {learn: [7, 8]}, {suppress: [8]}]", *encoder
    )
    begun, new = (
        swept(tmp_path / "begun", methods, FIRST, *encoder),
        write_npz(tmp_path / "new.npz", [7, 8], as_in_a_sweep=True),
    )
    shutil.rmtree(backbone)
    assert (
        main(
            ["continue", f"{begun}/exact", "--suppress=0", "--learn", "7", "8", f"--data={new}", f"--out={tmp_path}/a"]
        )
        == 0
    )
    assert main(["continue", f"{tmp_path}/a", "--suppress=8", f"--out={tmp_path}/b"]) == 0
    found, wanted = (
        safetensors.torch.load_file(one / "model.safetensors") for one in (tmp_path / "b", whole / "exact")
    )
    torch.testing.assert_close(found, wanted, rtol=0, atol=0.05 * features)
    assert json.loads((tmp_path / "b/config.json").read_text())["retained_classes"] == [2, 3, 7]


@pytest.mark.parametrize("name", ["exact", "er", "own"])
def test_a_winner_learns_a_class_that_it_had_no_output_for_and_forgets_an_old_one(best, tmp_path, name):
    before, data = files_of(best / name), write_sevens(tmp_path / "data")
    assert (
        main(["continue", str(best / name), "--learn=seven", "--suppress=2", f"--data={data}", f"--out={tmp_path}/out"])
        == 0
    )
    assert accuracy(best / name, 2) > 0.7
    assert accuracy(tmp_path / "out", 2) == 0
    assert (
        min(accuracy(tmp_path / "out", 7, "seven"), accuracy(tmp_path / "out", 0), accuracy(tmp_path / "out", 3)) > 0.7
    )
    assert files_of(best / name) == before
    assert {(one / "private").stat().st_mode & 0o777 for one in (best / name, tmp_path / "out")} == {0o700}


@pytest.mark.parametrize("name", ["dgr", "sa", "ar", "ewc", "sft"])
def test_a_wider_learner_starts_from_all_that_the_export_knew(best, name):

    export, images = Export.open(best / name, torch.device("cpu")), torch.tensor(TEST.pixels[:20]) / 255
    old, new = (_restored(export, classes, Context(0)) for classes in (5, 7))
    torch.testing.assert_close(new.network().eval()(images)[:, :5], old.network().eval()(images))
    if name in ("dgr", "sa"):
        drawn = [(torch.manual_seed(0), one.vae.generate(torch.arange(5)))[1] for one in (old, new)]
        torch.testing.assert_close(*drawn)
    if name == "ewc":
        assert new.terms[0](new.model).item() == pytest.approx(old.terms[0](old.model).item(), rel=1e-4)
        assert old.terms[0](old.model) > 0
    new.learn(Batch(images, torch.full((20,), 6)))
    assert (new.retained, new.suppressed, new.network()(images).shape) == ({0, 2, 3, 6}, {1}, (20, 7))


def test_a_method_that_cannot_act_on_a_request_says_so_and_exits_with_3(best, tmp_path, capsys):
    assert main(["continue", str(best / "sft"), "--suppress=3", f"--out={tmp_path}/out"]) == 3
    assert "cannot act on task 4, S[3]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give at least one task"),
        (["--learn=4"], "Give them with --data"),
        (["--suppress=1"], "is already suppressed"),
        (["--suppress=4"], "was never learned"),
        (["--suppress=cow"], "there is no such class"),
        (["--suppress", "0", "2", "3"], "would leave no class"),
        (["--learn=4", "--data=data"], "has no training image of that class"),
        (["--learn=3", "--data=digits"], "would lose what it knows of it"),
        (["--learn=sevn", "--data=data"], "Did you mean 'seven'?"),
        (["--suppress=0", "--out=data"], "is not empty"),
    ],
)
def test_a_bad_task_is_refused_and_nothing_is_written(best, tmp_path, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(write_sevens(tmp_path / "data").parent)
    assert main(["continue", str(best / "exact"), "--out=out", *flags]) == 2
    assert (cause in capsys.readouterr().err, [path.name for path in tmp_path.iterdir()]) == (True, ["data"])


def test_a_damaged_or_missing_learner_is_named(best, tmp_path, capsys):
    learner = shutil.copytree(best / "exact", tmp_path / "copy") / "private/learner.pt"
    line, content = (
        ["continue", f"{tmp_path}/copy", "--suppress=0", f"--out={tmp_path}/out"],
        bytearray(learner.read_bytes()),
    )
    content[len(content) // 2] ^= 1
    learner.write_bytes(content)
    assert (main(line), "learner.pt is damaged" in capsys.readouterr().err) == (2, True)
    learner.unlink()
    assert (main(line), "has no private/learner.pt" in capsys.readouterr().err) == (2, True)
