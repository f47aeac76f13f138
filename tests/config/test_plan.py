"""Sweep files as users write them, and what they are told when one is wrong."""

import numpy as np
import pytest
from support import plan_of, tiny_sweep

from lethe_ray import InputError, run_sweep
from lethe_ray.cli import main

FILE = """\
name: tiny
scenario:
  data: {name: digits}
  model: {name: vit_tiny_patch16_224, args: {img_size: 8, patch_size: 2, in_chans: 1, depth: 1}}
  forget: {fraction: 0.1}
methods:
  lethevit:
    mask_ratio: 0.1
    lr: {min: 1e-4, max: 1e-2, log: true}
  ft: {}
search: {trials: 3}
"""
LR = "lr: {min: 1e-4, max: 1e-2, log: true}"
HUGE_GRID = "lr: {min: 0.001, max: 1, step: 0.001}\n    tau: {min: 0.01, max: 1, step: 0.01}"

REFUSALS = [
    ("search:", "serach:", ":11: serach = ", "Did you mean 'search'?"),
    ("mask_ratio", "mask_ration", ":8: methods.lethevit.mask_ration = 0.1", "Did you mean 'mask_ratio'?"),
    ("lethevit", "lethvit", ":7: methods.lethvit = ", "Did you mean 'lethevit'?"),
    ("ft: {}", "mine: {type: fft}", ':10: methods.mine.type = "fft"', "Did you mean 'ft'?"),
    ("ft: {}", "lethevit: {}", ":10: methods.lethevit is given twice", "Keep one"),
    ("ft: {}", "retrain: {type: ft}", ":10: methods.retrain = ", "Rename"),
    ("ft: {}", "ft: {optimizer: adamm}", ':10: methods.ft.optimizer = "adamm"', "Did you mean 'adam'?"),
    ("ft: {}", "ft: {epochs: 2.5}", ":10: methods.ft.epochs = 2.5", "whole number"),
    ("ft: {}", "ft: {epochs: true}", ":10: methods.ft.epochs = true", "must be a number"),
    ("digits", "cifar-10", ':3: scenario.data.name = "cifar-10"', "Did you mean 'cifar10'?"),
    ("vit_tiny_patch16", "vit_tinny_patch16", ":4: scenario.model.name = ", "Did you mean 'vit_tiny_patch16_224'?"),
    ("depth", "dept", ":4: scenario.model.args.dept = 1", "Did you mean 'depth'?"),
    ("min: 1e-4", "min: 1", ':9: methods.lethevit.lr = {"min": 1, ', "Write min: 0.01, max: 1.0"),
    ("min: 1e-4", "min: -1", ":9: methods.lethevit.lr.min = -1", "must be greater than 0"),
    ("max: 1e-2", "max: .inf", ":9: methods.lethevit.lr.max = Infinity", "finite"),
    ("min: 1e-4, ", "", ":9: methods.lethevit.lr = ", "needs both `min` and `max`"),
    (LR, "lr: [0.1, 0.2]", ":9: methods.lethevit.lr = [0.1, 0.2]", "write {values: [0.1, 0.2]}"),
    (LR, "lr: {values: []}", ":9: methods.lethevit.lr.values = []", "at least one entry"),
    (LR, "momentum: {min: 0, max: 0.9, log: true}", ":9: methods.lethevit.momentum.min = 0", "start above 0"),
    (LR, "tau: {min: 0.1, max: 0.5, step: 0.3}", ":9: methods.lethevit.tau.step = 0.3", "end at 0.4, not at 0.5"),
    (LR, "cl_epochs: 11", ":9: methods.lethevit.cl_epochs = 11", "Lower cl_epochs or raise epochs"),
    (
        LR,
        "cl_epochs: {min: 1, max: 5}\n    epochs: {values: [9, 4]}",
        ":9: methods.lethevit.cl_epochs = ",
        "epochs = 4",
    ),
    ("ratio: 0.1", "ratio: 0.05", ":8: methods.lethevit.mask_ratio = 0.05", "selects no patch. Use 0.0625 or more"),
    ("ratio: 0.1", "ratio: {min: 0.01, max: 0.5}", ":8: methods.lethevit.mask_ratio = ", "selects no patch"),
    ("fraction: 0.1", "fraction: 10", ":5: scenario.forget.fraction = 10", "such as 0.1 for 10%"),
    ("fraction: 0.1", "fraction: 1e-5", ":5: scenario.forget.fraction = 1e-05", "forget set empty"),
    ("fraction: 0.1", f"classes: {list(range(10))}", ":5: scenario.forget.classes = ", "retain set empty"),
    ("fraction: 0.1", "classes: [1, 10]", ":5: scenario.forget.classes[1] = 10", "from 0 to 9"),
    ("name: digits", "npz: absent.npz", ':3: scenario.data.npz = "absent.npz"', "Correct the path"),
    ("name: digits", "name: svhn, root: empty", ':3: scenario.data.root = "empty"', "train_32x32.mat"),
    ("name: digits", "name: digits, train_size: 5000", ":3: scenario.data.train_size = 5000", "Use 1297 or fewer"),
    ("trials: 3", "objectives: {avg_gapp: min}", ":11: search.objectives.avg_gapp = ", "Did you mean 'avg_gap'?"),
    ("trials: 3", "sampler: grid", ":9: methods.lethevit.lr = ", "Give it a `step`"),
    (f"{LR}\n  ft: {{}}\nsearch: {{trials: 3}}", f"{HUGE_GRID}\nsearch: {{sampler: grid}}", ":7: ", "limit is 10,000"),
    ("name: tiny", "name: ../up", ':1: name = "../up"', "no slashes"),
    ("name: tiny", "name: references", ':1: name = "references"', "Choose another name"),
    ("name: tiny", "seeds: {search: [1]}", ":1: seeds = ", "fresh seeds"),
    ("name: tiny", "storage: sweep.yaml", ':1: storage = "sweep.yaml"', "not a folder"),
    ("name: tiny", "resources: {gpus_per_trial: 64}", ":1: resources.gpus_per_trial = 64", "more GPUs than exist"),
    ("name: tiny", "resources: {cpus_per_trial: 9999}", ":1: resources.cpus_per_trial = 9999", "more cores than"),
    ("name: tiny", "matrix:\n  scenario.forget.fraction:\n  - 0.1\n  - 2", ":4: scenario.forget.fraction = 2", "0.1"),
    ("name: tiny", f"matrix: {{scenario.training.seed: {list(range(101))}}}", ":1: matrix = ", "the limit is 100"),
]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sweep.yaml").write_text(FILE)
    return tmp_path / "sweep.yaml"


@pytest.mark.parametrize(("old", "new", "subject", "fix"), REFUSALS, ids=[case[1][:30] for case in REFUSALS])
def test_bad_input_is_one_line_with_file_key_value_and_fix(file, capsys, old, new, subject, fix):
    file.write_text(FILE.replace(old, new, 1))
    assert main(["sweep", "sweep.yaml"]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith(f"error: sweep.yaml{subject}")
    assert fix in message
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("search.trials=0", r"\(set on the command line\): search.trials = 0: must be greater"),
        ("search.trails=5", "Did you mean 'trials'"),
        ("search.trials", "write it as dotted.key=value"),
        ("methods.letheViT=null", "no such key to remove. Did you mean 'lethevit'"),
        ("scenario.forget.file=list.txt", r":5 \(changed on the command line\): scenario.forget = .* null removes one"),
        ("name.first=a", "has no keys"),
        ("scenario.model={name: resnet18}", "the patches of resnet18 cannot be scored"),
    ],
)
def test_a_bad_override(file, assignment, message):
    with pytest.raises(InputError, match=message):
        run_sweep(file, overrides=[assignment])


def test_a_dry_run_prints_the_plan_and_writes_nothing(file, capsys):
    assert main(["sweep", "sweep.yaml", "--dry-run", "--set", "search.trials=5", "--set", "seeds.final=[7]"]) == 0
    printed = capsys.readouterr().out
    assert "lethevit: 5 trials\n    lr: 0.0001 to 0.01, log\n  ft: 1 trial\n" in printed
    assert "To do: 5 reference models and 8 runs." in printed
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    ("overrides", "note"),
    [
        ({"scenario.data.name": "mnist"}, "is not there yet"),
        ({"methods.lethevit.epochs": 2}, "nothing fine-tunes"),
        ({"methods.lethevit.cl_epochs": {"min": 0, "max": 3}}, "it is plain FT"),
    ],
)
def test_notes(file, capsys, overrides, note):
    assert run_sweep(file, overrides=overrides, dry_run=True).trials.empty
    assert note in capsys.readouterr().out.splitlines()[-1]


def test_input_paths_start_at_the_file_and_command_line_paths_at_the_working_directory(file, tmp_path, capsys):
    folder = tmp_path / "mes données [1]"
    folder.mkdir()
    images, labels = np.zeros((40, 8, 8), np.uint8), np.arange(40) % 2
    np.savez(folder / "été.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    text = FILE.replace("name: digits", "npz: été.npz").replace("\n", "\r\n")
    (folder / "s.yaml").write_bytes(text.encode("utf-8-sig"))

    def is_found(*overrides):
        results = run_sweep(folder / "s.yaml", overrides=overrides, dry_run=True)
        assert results.location == str(tmp_path / "runs/tiny")
        return "there is no file" not in capsys.readouterr().out

    assert is_found()
    assert not is_found("scenario.data.npz=été.npz")
    assert is_found("scenario.data.npz=mes données [1]/été.npz")


def test_a_matrix_is_every_combination_and_an_override_pins_its_axis():
    matrix = "matrix={scenario.forget.fraction: [0.1, 0.5], scenario.training.epochs: [1, 2]}"
    cases = plan_of(tiny_sweep("runs", matrix)).cells
    assert [(case.label, case.spec.forget.fraction, case.spec.training.epochs) for case in cases] == [
        (f"fraction={fraction},epochs={epochs}", fraction, epochs) for fraction in (0.1, 0.5) for epochs in (1, 2)
    ]
    cases = plan_of(tiny_sweep("runs", matrix, "scenario.forget.fraction=0.3")).cells
    assert [(case.label, case.spec.forget.fraction) for case in cases] == [("epochs=1", 0.3), ("epochs=2", 0.3)]


def test_null_removes_a_key_that_only_the_matrix_sets(tmp_path):
    sweep = tiny_sweep(tmp_path, "matrix={scenario.training.seed: [1, 2]}", "scenario.training.seed=null")
    assert [case.spec.training.seed for case in plan_of(sweep).cells] == [0]
