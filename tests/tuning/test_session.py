"""Whole sweeps with real training and real files. Jobs are plain functions, so these need no Ray."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits
from support import run_here, session_of, tiny_sweep

from lethe_ray import InputError, load_results, run_sweep
from lethe_ray.config import yaml_text
from lethe_ray.data.arrays import Images
from lethe_ray.data.spec import DataSpec
from lethe_ray.methods.one_shot.ft import FineTune
from lethe_ray.report.preview import preview
from lethe_ray.scenarios.one_shot.scenario import OneShot
from lethe_ray.tuning.jobs import RunMethod, TrainReference


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    storage = tmp_path_factory.mktemp("finished")
    run_here(tiny_sweep(storage), slots=2)
    return storage


@pytest.fixture
def storage(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "runs")


def work(jobs):
    runs = Counter(f"{job.config.label} {job.phase}" for job in jobs if isinstance(job, RunMethod))
    return dict(runs + Counter(job.reference.name for job in jobs if isinstance(job, TrainReference)))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_tables_have_a_row_for_each_run_and_the_winner_is_the_best_on_validation(finished):
    trials, summary = (pd.read_csv(finished / "tiny" / name) for name in ("trials.csv", "summary.csv"))
    assert summary.method.tolist() == ["original", "retrain", "retrain_again", "lethevit", "ft"]
    assert len(trials) == len(list((finished / "tiny/records").iterdir())) == 2 * 3 + 2 * (2 + 1)
    for method in ("lethevit", "ft"):
        search, final = (trials[(trials.method == method) & (trials.phase == phase)] for phase in ("search", "final"))
        assert (search.seed.tolist(), final.seed.tolist()) == ([0, 0], [1])
        assert search["params/lr"].iloc[0] == 0.001
        assert final["params/lr"].item() == search.loc[search.avg_gap.idxmin(), "params/lr"]
        assert summary.set_index("method").avg_gap[method] == final.avg_gap.item()
    final = trials[trials.phase == "final"].set_index("method")[["forget_acc", "retain_acc", "test_acc", "mia"]]
    gaps = (final - final.loc["retrain"]).abs().mean(axis=1)
    assert summary.avg_gap.tolist() == pytest.approx(gaps[summary.method].tolist())
    assert load_results(finished / "tiny").summary.avg_gap.tolist() == pytest.approx(summary.avg_gap.tolist())


@pytest.mark.parametrize("args", ["{}", "{in_chans: 3, img_size: 16, patch_size: 8}"])
def test_exported_weights_loaded_by_plain_timm_give_the_recorded_accuracy(tmp_path, args):
    sweep = tiny_sweep(tmp_path, "methods.ft=null", "search.trials=1", "scenario.training.epochs=20")
    sweep["scenario"]["model"]["args"] |= yaml_text.parse(args).value
    run_here(sweep)
    best = tmp_path / "tiny/best/lethevit"
    model = timm.create_model(f"local-dir:{best}", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(**config)

    @torch.no_grad()
    def accuracy(images):
        mode = "L" if config["input_size"][0] == 1 else "RGB"
        batch = torch.stack([transform(Image.fromarray(image[0]).convert(mode)) for image in images.pixels])
        return 100 * np.mean(model(batch).argmax(dim=1).numpy() == images.labels)

    split = json.loads((best / "split.json").read_text())
    recorded = load_results(tmp_path / "tiny").summary.set_index("method").loc["lethevit"]
    assert recorded.test_acc > 25
    assert accuracy(DataSpec(**sweep["scenario"]["data"]).open(download=False).decoded.test) == pytest.approx(
        recorded.test_acc
    )
    digits, rows = load_digits(), split["forget"]
    forgotten = Images(np.uint8(np.round(digits.images[rows, None] * 255 / 16)), digits.target[rows], rows)
    assert accuracy(forgotten) == pytest.approx(recorded.forget_acc)
    assert (len(split["forget"]), len(split["validation"]), len({*split["forget"], *split["validation"]})) == (
        36,
        20,
        56,
    )


def test_the_exported_sweep_repeats_the_run_from_nothing(finished, tmp_path):
    sweep = yaml_text.parse((finished / "tiny/best/lethevit/sweep.yaml").read_text()).value
    run_here(sweep | {"storage": str(tmp_path), "name": "again"})
    weights = "best/lethevit/model.safetensors"
    assert (tmp_path / "again" / weights).read_bytes() == (finished / "tiny" / weights).read_bytes()


def test_running_again_does_nothing_and_changes_no_result(finished, storage):
    assert run_here(tiny_sweep(storage))[1] == []
    for part in ("tiny/records", "tiny/tensorboard", "references"):
        assert contents(storage / part) == contents(finished / part)
    assert (storage / "tiny/trials.csv").read_bytes() == (finished / "tiny/trials.csv").read_bytes()


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("methods.slow={type: ft, epochs: 1}", {"slow search": 1, "slow final": 1}),
        ("seeds.final=[1, 2]", {"retrain": 1, "retrain_again": 1, "lethevit final": 1, "ft final": 1}),
        ("name=other", {"lethevit search": 2, "ft search": 2, "lethevit final": 1, "ft final": 1}),
    ],
)
def test_an_extension_runs_only_what_is_new(storage, assignment, expected):
    assert work(run_here(tiny_sweep(storage, assignment))[1]) == expected
    assert not (storage / "tiny/earlier").exists()


def test_more_trials_are_new_points(storage):
    done = work(run_here(tiny_sweep(storage, "search.trials=5"))[1])
    assert {name: count for name, count in done.items() if "final" not in name} == {
        "lethevit search": 3,
        "ft search": 3,
    }
    rates = load_results(storage / "tiny").trials.query("method == 'ft' and phase == 'search'")["params/lr"]
    assert len(rates) == rates.nunique() == 5


def test_a_sweep_stopped_after_every_job_does_each_job_once(tmp_path):
    sweep = tiny_sweep(tmp_path, "scenario.training.epochs=1", "methods.lethevit=null")
    jobs = []
    while done := run_here(sweep, stop_after=1, slots=2)[1]:
        jobs += done
    assert work(jobs) == {"original": 1, "retrain": 2, "retrain_again": 2, "ft search": 2, "ft final": 1}


@pytest.mark.parametrize(
    ("assignment", "renewed"),
    [
        ("methods.ft.epochs=1", {"ft"}),
        ("scenario.forget.fraction=0.3", {"original", "retrain", "retrain_again", "lethevit", "ft"}),
    ],
)
def test_a_reused_name_neither_mixes_old_results_in_nor_deletes_them(finished, storage, assignment, renewed):
    before = load_results(storage / "tiny").trials
    run_here(tiny_sweep(storage, assignment))
    after = load_results(storage / "tiny").trials
    assert len(after) == len(before)
    assert (after.record.isin(before.record) == ~after.method.isin(renewed)).all()
    assert contents(finished / "tiny/records").items() <= contents(storage / "tiny/records").items()
    (earlier,) = (storage / "tiny/earlier").iterdir()
    assert contents(earlier / "best") == contents(finished / "tiny/best")
    assert (earlier / "summary.csv").read_bytes() == (finished / "tiny/summary.csv").read_bytes()

    assert run_here(tiny_sweep(storage))[1] == []
    pd.testing.assert_frame_equal(load_results(storage / "tiny").trials, before)


def test_a_wider_range_with_a_spent_budget_is_pointed_out(storage):
    notes = preview(session_of(tiny_sweep(storage, "methods.ft.lr.max=0.5")))
    assert "ft: its search space has changed, and its budget counts 2 earlier trials" in notes[-1]


def test_the_plan_names_a_sampler_only_when_something_is_searched(storage):
    assert "search for avg_gap (min)" in preview(session_of(tiny_sweep(storage)))[1]
    fixed = preview(session_of(tiny_sweep(storage, "methods={ft: {epochs: 1}}")))
    assert fixed[1].startswith("  No options are searched. Runs are judged by avg_gap (min)")


def test_a_matrix_shares_the_original_and_exports_by_scenario(storage):
    sweep = tiny_sweep(
        storage, "matrix={scenario.forget.fraction: [0.2, 0.4]}", "name=grid", "methods={ft: {epochs: 1}}"
    )
    assert work(run_here(sweep, slots=3)[1]) == {"retrain": 2, "retrain_again": 2, "ft search": 2, "ft final": 2}
    splits = {path.parts[-3]: json.loads(path.read_text()) for path in (storage / "grid/best").glob("*/ft/split.json")}
    assert {name: len(split["forget"]) for name, split in splits.items()} == {"fraction=0.2": 36, "fraction=0.4": 72}


def test_a_diverged_trial_is_recorded_kept_off_the_front_and_never_retried(storage):
    sweep = tiny_sweep(storage, "methods={ft: {epochs: 1, lr: {values: [0.01, 1e30]}}}")
    run_here(sweep)
    results = load_results(storage / "tiny")
    rows = results.trials.query("method == 'ft' and phase == 'search'").sort_values("params/lr")
    assert (rows.status.tolist(), rows.on_front.tolist()) == (["ok", "diverged"], [True, False])
    assert (results.problems, results.summary.diverged.iloc[-1]) == ([], 1)
    assert run_here(sweep)[1] == []


def test_a_failed_run_keeps_its_traceback_spares_the_others_and_is_tried_again(storage, monkeypatch):
    sweep = tiny_sweep(storage, "name=other")
    with monkeypatch.context() as patch:
        patch.setattr(FineTune, "unlearn", lambda *_: 1 / 0)
        run_here(sweep)
    results = load_results(storage / "other")
    assert results.problems == ["ft has no usable trial: 2 failed. One error was: ZeroDivisionError: division by zero"]
    assert [path.name for path in (storage / "other/best").iterdir()] == ["lethevit"]
    assert work(run_here(sweep)[1]) == {"ft search": 2, "ft final": 1}


def test_limits_decide_who_may_win(storage):
    run_here(tiny_sweep(storage, "search.require={test_acc: {min: 101}}"))
    results = load_results(storage / "tiny")
    nearest = results.trials.query("method == 'ft' and phase == 'search'").test_acc.max()
    assert results.problems[1] == (
        f"ft has no usable trial: 2 broke a limit in search.require. The nearest test_acc was {nearest:.2f}."
    )
    assert not contents(storage / "tiny/best")


@pytest.mark.parametrize("fault", ["diverged", "failed"])
def test_a_bad_original_is_explained_for_every_scenario_that_needs_it(tmp_path, monkeypatch, fault):
    train = OneShot.train_reference
    if fault == "failed":
        monkeypatch.setattr(
            OneShot,
            "train_reference",
            lambda self, name, *rest: 1 / 0 if name == "original" else train(self, name, *rest),
        )
    sweep = tiny_sweep(tmp_path, "matrix={scenario.forget.fraction: [0.2, 0.4]}", "scenario.training.lr=1e30")
    session, jobs = run_here(sweep)
    assert work(jobs) == {"original": 1}
    assert [f"original {fault}" in text for text in session.problems()] == [True, True]


def test_without_final_seeds_a_new_winner_is_repeated_for_its_weights_and_keeps_its_figures(storage):
    sweep = tiny_sweep(
        storage, "name=other", "seeds.final=[]", "methods.lethevit=null", "search.objectives={seconds: min}"
    )
    run_here(sweep)
    before = load_results(storage / "other")
    assert (set(before.summary.split), len(contents(storage / "other/weights"))) == ({"validation"}, 1)
    sweep["search"]["objectives"] = {"seconds": "max"}
    assert work(run_here(sweep)[1]) == {"ft search": 1}
    after = load_results(storage / "other")
    assert after.trials.seconds.tolist() == before.trials.seconds.tolist()
    exported = yaml_text.parse((storage / "other/best/ft/sweep.yaml").read_text()).value["methods"]["ft"]["lr"]
    assert exported == after.summary["params/lr"].iloc[-1] != before.summary["params/lr"].iloc[-1]


def final_record(storage):
    name = load_results(storage / "tiny").trials.query("method == 'ft' and phase == 'final'").record.item()
    return storage / f"tiny/records/{name}.json"


def test_a_damaged_record_is_named_and_run_again(storage, caplog):
    path = final_record(storage)
    path.write_text(path.read_text()[:50])
    assert work(run_here(tiny_sweep(storage))[1]) == {"ft final": 1}
    assert f"{path} is damaged" in caplog.messages[0]


def test_a_record_from_a_newer_release_is_refused(storage):
    path = final_record(storage)
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(InputError, match="has format version 2"):
        load_results(storage / "tiny")


def test_trials_that_return_from_being_set_aside_share_no_number(storage):
    run_here(tiny_sweep(storage, "methods.ft.lr={values: [0.001, 0.05]}"))
    notes = preview(run_here(tiny_sweep(storage))[0])
    trials = load_results(storage / "tiny").trials.query("method == 'ft' and phase == 'search'")
    assert trials.trial.tolist() == [0, 1, 2]
    assert "Note: ft already has 3 trials, more than its budget. All of them count." in notes


@pytest.mark.parametrize("rule", ["require={test_acc: {min: 101}}", "objectives={test_acc: max, avg_gap: min}"])
def test_new_rules_for_winning_keep_the_former_tables_and_exports(finished, storage, rule):
    for _ in range(2):
        run_here(tiny_sweep(storage, f"search.{rule}"))
    (earlier,) = (storage / "tiny/earlier").iterdir()
    assert contents(earlier / "best") == contents(finished / "tiny/best")
    assert (earlier / "summary.csv").read_bytes() == (finished / "tiny/summary.csv").read_bytes()


def test_results_have_problems_until_every_method_is_finished(storage):
    assert load_results(storage / "tiny").problems == run_sweep(tiny_sweep(storage), dry_run=True).problems == []
    run_here(tiny_sweep(storage, "seeds.final=[1, 2]"), stop_after=0)
    assert load_results(storage / "tiny").problems == ["lethevit is not confirmed yet.", "ft is not confirmed yet."]
    unstarted = run_sweep(tiny_sweep(storage, "name=new", "methods.ft=null"), dry_run=True)
    assert unstarted.problems == ["lethevit has no finished trial."]
    no_data = run_sweep(tiny_sweep(storage, "scenario.data.name=mnist"), dry_run=True)
    assert no_data.problems == ["the inputs of the scenario default are not there yet, or were not read."]
