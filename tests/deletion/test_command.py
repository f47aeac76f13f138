import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import timm
import torch
from deletions import NAMES, PIXELS, arguments, checksums, make_request, path_of, receipt_in
from PIL import Image

from lethe_ray.cli import main
from lethe_ray.data import cache

ONLY_FT = "--set", "methods={ft: {optimizer: adamw, schedule: cosine, lr: 0.02, epochs: 10, batch_size: 32}}"


@pytest.mark.slow
def test_a_search_gives_a_model_that_timm_loads_a_true_receipt_and_no_pixel(tmp_path, capsys):
    make_request(tmp_path)
    out, given = tmp_path / "out", checksums(tmp_path / "images", tmp_path / "model")
    line = arguments(tmp_path, "--trials", "2", "--max-accuracy-drop", "15")
    on_disk = os.environ | {cache.LIMIT_VARIABLE: "1"}
    script = "import sys; from lethe_ray.cli import main; sys.exit(main())"
    result = subprocess.run(
        [sys.executable, "-c", script, *line], capture_output=True, text=True, check=False, env=on_disk
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "should take about" in result.stdout
    receipt = json.loads((out / "receipt.json").read_text())
    assert receipt["weights_before"] == {"model.safetensors": given[tmp_path / "model/model.safetensors"]}
    assert receipt["weights_after"] == {"model.safetensors": checksums(out)[out / "model/model.safetensors"]}
    assert {file["path"]: file["sha256"] for file in receipt["forgotten"]} == {
        path_of(row): given[tmp_path / "images" / path_of(row)] for row in range(60)
    }
    model = timm.create_model(f"local-dir:{out}/model", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for figure, paths in (("test_acc", receipt["test_images"]), ("forget_acc", list(map(path_of, range(60))))):
        guesses = model(torch.stack([transform(Image.open(tmp_path / "images" / path)) for path in paths])).argmax(1)
        right = sum(NAMES[guess] == path.split("/")[1] for guess, path in zip(guesses, paths, strict=True))
        assert 100 * right / len(paths) == pytest.approx(receipt["after"][figure])
    assert receipt["after"]["holdout_gap"] < receipt["before"]["holdout_gap"]
    assert set(pd.read_csv(out / "search/summary.csv").method) == {"original", "mimic", "neggrad_plus", "qmul"}
    assert [path.name for path in out.rglob("*.safetensors")] == ["model.safetensors"]
    page = (out / "report.html").read_text()
    assert ("&lt;b&gt;three" in page, "<b>three" in page, "not a guarantee" in page) == (True, False, True)
    assert checksums(tmp_path / "images", tmp_path / "model") == given
    kept = b"".join(path.read_bytes() for path in checksums(out, cache.cache_folder()))
    assert PIXELS[0].tobytes() not in kept
    assert (tmp_path / "images" / path_of(0)).read_bytes() not in kept

    assert (main(line), json.loads((out / "receipt.json").read_text())) == (0, receipt)
    assert "Nothing is left to train" in capsys.readouterr().out
    assert main(["explain", str(out)]) == 2
    assert main(["audit", str(out), "--relearn-epochs", "0"]) == 0
    assert "U-LiRA and Retrain need the recipe" in capsys.readouterr().out
    assert set(pd.read_csv(out / "search/audit/files.csv").image) == set(map(path_of, range(60)))

    (tmp_path / "delete.txt").write_text(path_of(99))
    assert main(line) == 2
    assert f"To add to those deletions, start from the model in {out}/model" in capsys.readouterr().err


def test_no_model_is_exported_unless_it_improves_within_the_limit_and_an_earlier_one_is_kept(tmp_path, capsys):
    make_request(tmp_path)
    out = tmp_path / "out"
    assert (
        main(arguments(tmp_path, "--set", "resources.runner=local", "--set", "methods={ft: {lr: 1e-12, epochs: 1}}"))
        == 1
    )
    assert "No trial improves on doing nothing" in capsys.readouterr().out
    assert main(arguments(tmp_path, "--set", "resources.runner=local", "--max-accuracy-drop", "20", *ONLY_FT)) == 0
    first = (out / "model/model.safetensors").read_bytes()
    assert (
        main(arguments(tmp_path, "--set", "resources.runner=local", *ONLY_FT, "search.require.accuracy_drop.max=-30"))
        == 1
    )
    assert "The least loss of accuracy among them is" in capsys.readouterr().out
    assert sorted(path.name for path in out.iterdir()) == ["earlier", "report.html", "search", "sweep.yaml"]
    assert [path.read_bytes() for path in out.glob("earlier/*/model/model.safetensors")] == [first]
    assert "No model is exported." in (out / "report.html").read_text()


def in_another_order(root):
    config = json.loads((root / "model/config.json").read_text())
    (root / "model/config.json").write_text(json.dumps(config | {"label_names": None}))


@pytest.mark.parametrize(
    ("spoil", "more", "cause"),
    [
        (lambda root: (root / "delete.txt").write_text("x.png"), [], "x.png matches no image"),
        (lambda root: (root / "delete.txt").unlink(), [], "delete.txt: there is no file"),
        (lambda root: (root / "delete.txt").write_text(path_of(600)), [], "nothing to forget"),
        (lambda root: shutil.rmtree(root / "model"), [], "there is no such folder"),
        (lambda root: (root / "model/model.safetensors").write_text("x"), [], "model.safetensors"),
        (in_another_order, [], "seem to be in another order"),
        (lambda root: None, ["--out={}/images/out"], "overlaps"),
        (lambda root: None, ["--out={}"], "overlaps"),
        (lambda root: (root / "mine/model").mkdir(parents=True), ["--out={}/mine"], "already has a model of its own"),
        (lambda root: None, ["--input-size=big"], "--input-size big: "),
        (lambda root: None, ["--classes=one,zero,two,<b>three,four"], "it calls the images of 'one' 'zero'"),
        (lambda root: None, ["--forget-where=who"], "write it as COLUMN=VALUE"),
        (lambda root: None, ["--max-accuracy-drop=nan"], "use points from 0 to 100"),
        (lambda root: None, ["--set", "methods.ft.lrr=1"], "Did you mean 'lr'"),
        (lambda root: None, ["--budget=0"], "use a number of passes above 0"),
        (lambda root: None, ["--budget=2", "--trials=2"], "--budget: limits steering"),
        (lambda root: None, ["--address=auto"], "--address: is for a search"),
        (lambda root: None, ["--subject= "], "characters of visible text"),
        (lambda root: None, ["--subject-column=who"], "--subject-column who: names a column of a manifest"),
        (lambda root: None, ["--sign={}/delete.txt"], "is not a private key in PEM"),
        (lambda root: None, ["--set", "resources.cpus=1"], "cpus"),
        (lambda root: None, ["--set", "storage=x"], "unlearn relies on it"),
    ],
)
def test_bad_input_is_exit_2_and_nothing_is_written(tmp_path, capsys, spoil, more, cause):
    make_request(tmp_path)
    spoil(tmp_path)
    before = checksums(tmp_path)
    assert main(arguments(tmp_path, *(one.format(tmp_path) for one in more))) == 2
    assert cause in capsys.readouterr().err
    assert checksums(tmp_path) == before


def test_results_that_move_with_their_inputs_can_be_audited(tmp_path):
    make_request(tmp_path / "a")
    local = "--set", "resources.runner=local"
    assert main(arguments(tmp_path / "a", "--max-accuracy-drop", "20", *ONLY_FT, *local)) == 0
    out = (tmp_path / "a").rename(tmp_path / "b") / "out"
    assert main(["audit", str(out), "--relearn-epochs", "0"]) == 0
    table = pd.read_csv(out / "search/audit/audit.csv").set_index("model")
    assert table.forget_acc["ft"] == pytest.approx(
        json.loads((out / "receipt.json").read_text())["after"]["forget_acc"]
    )
    assert table.verdict["original"] == "remembers"
    Image.new("L", (8, 8)).save(tmp_path / "b/images" / path_of(99))
    assert main(["audit", str(out), "--relearn-epochs", "0"]) == 2


def test_the_former_methods_can_still_be_named_and_their_weights_kept_and_damage_to_those_is_repaired(tmp_path):
    make_request(tmp_path)
    others = "methods.salun=null", "methods.ga_ft=null", "methods.lethevit=null"
    line = arguments(tmp_path, "--set", "resources.runner=local", "methods.ft.lr=0.02", *others, "--keep-weights")
    assert main([*line, "--max-accuracy-drop=30"]) == 0
    out, first = tmp_path / "out", receipt_in(tmp_path / "out")
    assert (first["method"], first["options"]["optimizer"], first["options"]["epochs"]) == ("ft", "adamw", 5)
    assert main(["sweep", str(out / "sweep.yaml")]) == 0
    for path in (weights := list(out.glob("search/weights/*"))):
        path.write_bytes(path.read_bytes()[:999])
    assert main([*line, "--max-accuracy-drop=31"]) == 0
    assert (receipt_in(out)["weights_after"], bool(weights)) == (first["weights_after"], True)
