"""What release 6670dc9 stored opens whole, resumes and extends. write_format_1.py says what the archive holds.

Only the public interface and the files are used. If a test here fails, change the code and never the archive.

Figures that are trained here are not compared with stored ones, since they differ between CPUs. The models are too
small for `precision: auto` to choose bf16.
"""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits

from lethe_ray import cli, load_results, run_sweep

RUNNER = "local"
ARCHIVE = Path(__file__).with_name("format_1.tar.xz")
SWEEP, REFERENCES, OUT = Path("runs/tiny"), Path("runs/references"), Path("out")
ONE_SHOT_METHODS = ["lethevit", "ft", "ga", "rl", "l1_sparse", "salun", "lotus", "qmul", "ga_ft", "iu"]
CONTINUAL_METHODS = ["ar", "er", "dgr", "sa", "ewc", "sft"]
COUNTING_METHOD = """\
from pathlib import Path

from lethe_ray.methods import OneShotMethod, Recipe, fit_images


class Counting(OneShotMethod, Recipe):
    def unlearn(self, model, forget, retain, context):
        Path(__file__).with_name("counts.log").write_text(f"{len(forget)} forget, {len(retain)} retain")
        fit_images(model, retain, self, context)
"""


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Unpacks one case, at another path than it was written to, and makes it the working directory."""

    def unpack(case):
        with tarfile.open(ARCHIVE, "r|xz") as archive:
            for member in archive:
                if member.name.startswith(f"{case}/"):
                    (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
                    (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
        monkeypatch.chdir(tmp_path / case)

    return unpack


def run(*overrides):
    results = run_sweep("sweep.yaml", overrides=[f"resources.runner={RUNNER}", *overrides], quiet=True)
    assert results.problems == []
    assert set(results.trials.status) == {"ok"}
    return results


def unlearn(arguments, *settings):
    return cli.main(["unlearn", *arguments.split(), "--set", f"resources.runner={RUNNER}", *settings])


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def snapshot(*places):
    """With the time of writing, since work that is done again can give the same bytes."""
    files = [file for place in places for file in (place, *place.rglob("*")) if file.is_file()]
    assert files
    return {file: (sha256(file), file.stat().st_mtime_ns) for file in files}


def finished_work(folder=SWEEP):
    """Records, weights and reference models. The logits beside a reference are only a cache."""
    files = snapshot(folder / "records", folder / "weights", REFERENCES)
    return {file: state for file, state in files.items() if "logits" not in file.parts}


def added_since(before):
    after = finished_work()
    assert {file: after.get(file) for file in before} == before
    return after.keys() - before.keys()


def new_references(files):
    return sum(file.name == "reference.json" for file in files)


def stored_tables(folder=SWEEP):
    return pd.read_csv(folder / "trials.csv"), pd.read_csv(folder / "summary.csv")


def assert_same_rows(table, stored):
    """Later releases may add columns, and order the rows otherwise."""
    key = "record" if "record" in stored else "method"
    table = pd.read_csv(io.StringIO(table.to_csv(index=False)))[stored.columns]
    table, stored = (one.sort_values(key, ignore_index=True) for one in (table, stored))
    pd.testing.assert_frame_equal(table, stored, check_dtype=False, rtol=1e-9, atol=1e-12)


def assert_same_tables(results, stored):
    assert_same_rows(results.trials, stored[0])
    assert_same_rows(results.summary, stored[1])


def new_runs(results, stored):
    """Checks that the stored runs keep their figures. Only their ranks may change."""
    old = results.trials.record.isin(stored.record)
    assert_same_rows(results.trials[old], stored.drop(columns=["on_front", "on_method_front", "winner"]))
    return results.trials[~old]


def runs_of(trials, phase):
    return sorted(trials.query("phase == @phase")[["method", "seed"]].itertuples(index=False, name=None))


def exported_weights(folder=SWEEP):
    files = {file.parent.name: file for file in folder.glob("best/*/model.safetensors")}
    assert files
    return {method: safetensors.torch.load(file.read_bytes()) for method, file in files.items()}


@torch.no_grad()
def timm_guesses(folder, images):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(torch.stack([transform(image) for image in images])).argmax(1).numpy()


def assert_one_shot_exports_score_as_listed(summary, methods):
    digits = load_digits()
    pixels = np.round(digits.images * 255 / 16).astype(np.uint8)
    for method in methods:
        folder = SWEEP / "best" / method
        rows = read_json(folder / "split.json")["forget"]
        right = timm_guesses(folder, map(Image.fromarray, pixels[rows])) == digits.target[rows]
        assert len(rows) == 36
        assert 100 * right.mean() == pytest.approx(summary.set_index("method").forget_acc[method]), method


@torch.no_grad()
def retention_of_export(method):
    folder = SWEEP / "best" / method
    config = read_json(folder / "config.json")
    model = torch.nn.Sequential(*(getattr(torch.nn, name)(**arguments) for name, arguments in config["layers"])).eval()
    model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    assert (config["input_range"], config["retained_classes"]) == ([0, 255], [0, 2, 3])
    with np.load("digits.npz") as data:
        retained = np.isin(data["y_test"], config["retained_classes"])
        images, labels = data["x_test"][retained], data["y_test"][retained]
    guesses = model(torch.from_numpy(images).reshape(-1, *config["input_size"]) / 255).argmax(1)
    return (guesses.numpy() == labels).mean()


@pytest.mark.parametrize(
    ("case", "folder", "runs", "figure"),
    [
        ("one_shot", SWEEP, 28, ("ft", "test_acc", 74)),
        ("continual", SWEEP, 15, ("ar", "retention", 45 / 46)),
        ("own_method", SWEEP, 9, ("shrink", "test_acc", 66)),
        ("deletion", OUT / "search", 14, ("salun", "forget_acc", 90)),
        ("stopped_one_shot", SWEEP, 7, ("retrain", "test_acc", 65)),
        ("stopped_continual", SWEEP, 3, ("joint", "stored_samples", 81)),
    ],
)
def test_results_open_with_the_figures_that_the_release_wrote(enter, case, folder, runs, figure):
    enter(case)
    stored = stored_tables(folder)
    for name in ("trials.csv", "summary.csv"):
        (folder / name).unlink()
    before = snapshot(Path())

    results = load_results(OUT if case == "deletion" else folder)

    assert_same_tables(results, stored)
    assert len(results.trials) == runs
    method, metric, value = figure
    assert results.summary.set_index("method")[metric][method] == pytest.approx(value)
    assert bool(results.problems) == case.startswith("stopped")
    assert snapshot(Path()) == before


@pytest.mark.parametrize(("case", "methods"), [("one_shot", ONE_SHOT_METHODS), ("own_method", ["shrink"])])
def test_one_shot_exports_load_in_timm(enter, case, methods):
    enter(case)
    assert_one_shot_exports_score_as_listed(stored_tables()[1], methods)


def test_continual_exports_load_in_plain_torch(enter):
    enter("continual")
    listed = stored_tables()[1].set_index("method").retention
    for method in CONTINUAL_METHODS:
        assert retention_of_export(method) == pytest.approx(listed[method]), method


@pytest.mark.parametrize("case", ["one_shot", "continual", "own_method"])
def test_a_finished_sweep_does_nothing_again(enter, case):
    enter(case)
    stored, before, weights = stored_tables(), finished_work(), exported_weights()
    shutil.rmtree(SWEEP / "best")

    results = run()

    assert finished_work() == before
    assert_same_tables(results, stored)
    torch.testing.assert_close(exported_weights(), weights, rtol=0, atol=0)
    assert (SWEEP / "report.html").exists()
    assert not (SWEEP / "earlier").exists()
    assert not Path("epochs.log").exists()


def test_a_finished_sweep_gains_image_gap_where_it_has_weights(enter):
    enter("one_shot")
    assert "image_gap" not in load_results(SWEEP).trials
    run()
    trials = load_results(SWEEP).trials
    has_weights = trials.trial.isna() | (trials.phase == "final")
    assert trials.image_gap[has_weights].between(0.1, 50).all()
    assert trials.image_gap[trials.trial.notna() & (trials.phase == "search")].isna().all()


def test_a_one_shot_sweep_takes_another_seed(enter):
    enter("one_shot")
    (trials, summary), before = stored_tables(), finished_work()

    results = run("seeds.final=[1, 2]")

    new = new_runs(results, trials)
    assert runs_of(new, "search") == []
    assert runs_of(new, "final") == sorted((method, 2) for method in summary.method)
    assert new_references(added_since(before)) == 2  # the new seed's two Retrains
    assert set(results.summary.seeds) == {2}
    # The stored Original meets the same 100 test images, of which another CPU may call one otherwise.
    assert new.set_index("method").test_acc["original"] == pytest.approx(81, abs=1.01)
    assert_one_shot_exports_score_as_listed(summary, ["ft", "lethevit"])


@pytest.mark.parametrize(("case", "method"), [("continual", "ar"), ("own_method", "shrink")])
def test_a_sweep_takes_more_trials(enter, case, method):
    enter(case)
    (trials, _), before = stored_tables(), finished_work()

    results = run("search.trials=3")

    new = new_runs(results, trials)
    assert runs_of(new, "search") == [(method, 0)]
    assert runs_of(new, "final") in ([], [(method, 1)])  # if the new trial wins
    assert set(new.trial) == {2}
    assert results.summary.set_index("method").trials[method] == 3
    assert new_references(added_since(before)) == 0


def finish_stopped_sweep(method):
    """Returns the checkpoint, the record of the run that it belonged to, and the summary."""
    (trials, _), before = stored_tables(), finished_work()
    (file,) = SWEEP.glob("checkpoints/*/latest/state.pt")
    checkpoint, job = torch.load(file, weights_only=True), file.parents[1].name

    results = run()

    new = new_runs(results, trials)
    assert (list(new.record), runs_of(new, "final")) == ([job], [(method, 1)])
    assert new_references(added_since(before)) == 0
    assert not file.exists()
    return checkpoint, read_json(SWEEP / "records" / f"{job}.json"), results.summary


def test_a_stopped_one_shot_run_goes_on_from_its_checkpoint(enter):
    enter("stopped_one_shot")

    checkpoint, record, summary = finish_stopped_sweep("shrink")

    assert Path("epochs.log").read_text().split() == ["2", "3"]
    losses = [tuple(point) for point in record["curves"]["loss/cross_entropy"]]
    assert [epoch for epoch, _ in losses] == [1, 2, 3, 4]
    assert losses[:2] == checkpoint["curves"]["loss/cross_entropy"]
    assert_one_shot_exports_score_as_listed(summary, ["shrink"])


def test_a_stopped_continual_run_goes_on_from_its_checkpoint(enter):
    enter("stopped_continual")

    checkpoint, record, summary = finish_stopped_sweep("ar")

    (first_task,) = checkpoint["settled"][1]["stops"]
    seconds = record["curves"]["by_task/seconds"]
    assert [task for task, _ in seconds] == [1, 2, 3]
    assert seconds[0][1] == pytest.approx(first_task["seconds"], rel=1e-6)  # a task done again has another time
    retention = summary.set_index("method").retention["ar"]
    assert retention > 0.7  # the last task's class alone would give a third
    assert retention_of_export("ar") == pytest.approx(retention)


def accuracy_on_files(model, paths):
    names = np.array(read_json(model / "config.json")["label_names"])
    images = [Image.open(io.BytesIO(Path("images", path).read_bytes())) for path in paths]
    return 100 * (names[timm_guesses(model, images)] == [Path(path).parent.name for path in paths]).mean()


def assert_receipt_describes_model(out):
    receipt = read_json(out / "receipt.json")
    forgotten = [file["path"] for file in receipt["forgotten"]]
    assert receipt["weights_after"] == {"model.safetensors": sha256(out / "model/model.safetensors")}
    assert accuracy_on_files(out / "model", forgotten) == pytest.approx(receipt["after"]["forget_acc"])
    assert accuracy_on_files(out / "model", receipt["test_images"]) == pytest.approx(receipt["after"]["test_acc"])
    return receipt


def test_a_deletions_model_loads_in_timm_and_matches_its_receipt(enter):
    enter("deletion")

    receipt = assert_receipt_describes_model(OUT)

    run = load_results(OUT).trials.set_index("record").loc[receipt["record"]]
    assert (run.method, run.phase) == ("salun", "final")
    assert run[list(receipt["after"])].to_dict() == pytest.approx(receipt["after"])


def test_verify_reads_a_deletions_receipt_and_never_calls_it_forgotten(enter, capsys):
    enter("deletion")
    before = snapshot(OUT)

    assert (cli.main(["verify", "out"]), cli.main(["verify", "out", "--data", "images"])) == (3, 3)

    assert f"forget_acc is {read_json(OUT / 'receipt.json')['after']['forget_acc']:.2f}" in capsys.readouterr().out
    assert snapshot(OUT) == before
    (OUT / "model/model.safetensors").write_bytes(b"")
    assert cli.main(["verify", "out"]) == 1


def test_the_same_request_keeps_its_receipt(enter):
    enter("deletion")
    kept = OUT / "receipt.json", OUT / "model", OUT / "search/records", OUT / "search/weights"
    stored, before = stored_tables(OUT / "search"), snapshot(*kept)

    assert unlearn("--model model --data images --forget delete.txt --out out --trials 2 --max-accuracy-drop 20") == 0

    assert snapshot(*kept) == before
    assert_same_tables(load_results(OUT), stored)
    assert (OUT / "report.html").exists()
    assert not list(OUT.rglob("earlier"))


def test_a_second_request_honours_the_ledger(enter):
    """Of the 20 files forgotten before, one is gone, one has a new name, one has new pixels, and 17 are still there."""
    enter("deletion")
    before, ledger = snapshot(OUT), read_json(OUT / "model/lethe_ray.json")
    earlier = Path("delete.txt").read_text().split()
    train = sorted(file.relative_to("images").as_posix() for file in Path("images/train").rglob("*.png"))
    listed = [path for path in train if path not in earlier][::4]
    gone, renamed, redrawn = (Path("images", path) for path in earlier[:3])
    gone.unlink()
    renamed.rename(renamed.with_name("back.png"))
    Image.new("L", (8, 8), 128).save(redrawn)
    Path("second.txt").write_text("\n".join([earlier[0], *listed]))
    Path("counting.py").write_text(COUNTING_METHOD)

    status = unlearn(
        "--model out/model --data images --forget second.txt --out second --max-accuracy-drop 100",
        "search.require.improvement.min=-100",  # whether so short a run improves anything depends on the CPU
        "methods={counting: {type: 'counting:Counting', epochs: 1}}",
    )

    assert status == 0
    assert Path("counts.log").read_text() == "10 forget, 30 retain"
    receipt = assert_receipt_describes_model(Path("second"))
    assert receipt["weights_before"] == read_json(OUT / "receipt.json")["weights_after"]
    assert receipt["forgotten_earlier"] == 20
    assert sorted(file["path"] for file in receipt["forgotten"]) == listed
    grown = read_json(Path("second/model/lethe_ray.json"))
    assert grown["labels"] == ["zero", "one", "two"]
    by_content = {file["sha256"]: file for file in grown["files"]}
    assert all(file.items() <= by_content[file["sha256"]].items() for file in ledger["files"])
    assert {sha256(Path("images", path)) for path in listed} <= by_content.keys()
    assert snapshot(OUT) == before
