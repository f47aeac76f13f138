"""A continual sweep through the engine, from its file to its tables, pictures and exports."""

import base64
import json
import re

import numpy as np
import pytest
import torch
from support import QUICK, continual_sweep, load_export, run_here, scenario_of, session_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lethe_ray import load_results
from lethe_ray.methods.continual.base import ContinualMethod, Learner
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.report.grids import sheets
from lethe_ray.report.preview import preview
from lethe_ray.report.tables import summary_rows
from lethe_ray.report.verdict import verdict
from lethe_ray.training.runtime import WorkerRuntime

METHODS = built_in_methods(ContinualMethod)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    storage = tmp_path_factory.mktemp("continual")
    methods = QUICK | {"er": QUICK["er"] | {"samples_per_class": {"values": [0, 20]}}}
    sweep = continual_sweep(storage, f"methods={json.dumps(methods)}", "seeds.final=[1, 2]")
    session, _ = run_here(sweep)
    return sweep, session, storage / "tiny"


def test_replay_retains_what_fine_tuning_loses(swept):
    summary = load_results(swept[2]).summary.set_index("method")
    assert list(summary.index) == ["joint", *QUICK]
    assert summary.retention[["joint", "er", "dgr", "sa", "ar", "exact"]].min() > 0.85
    assert summary.retention["sft"] < 0.6
    assert summary.suppression[["er", "dgr", "sa", "sft"]].min() > 0.85
    assert (summary.suppressed_acc["joint"], np.isnan(summary.suppression["joint"])) == (0, True)
    assert summary.stored_samples[list(QUICK)].tolist() == [80, 0, 0, 0, 0, 0, 0]
    assert (summary["params/samples_per_class"]["er"], summary.replay_size["er"]) == (20, 40)


@pytest.mark.parametrize("name", METHODS)
def test_an_export_loads_with_pytorch_alone_and_scores_as_recorded(swept, name):
    sweep, _, folder = swept
    model, config = load_export(folder / "best" / name)
    test = scenario_of(sweep).dataset.test
    right = model(torch.tensor(test.pixels) / 255).argmax(1).numpy() == test.labels
    run = load_results(folder).trials.query("method == @name and phase == 'final' and seed == 1").iloc[0]
    assert config["retained_classes"] == [0, 2, 3, 4]
    assert right[np.isin(test.labels, [0, 2, 3, 4])].mean() == pytest.approx(run.retention)
    assert right[test.labels == 1].mean() == pytest.approx(run.suppressed_acc)


def test_an_exports_sweep_repeats_its_run(swept):
    run_here(swept[2] / "best/er/sweep.yaml")
    (again,) = swept[2].parent.glob("tiny-repeat-*")
    assert (again / "best/er/model.safetensors").read_bytes() == (swept[2] / "best/er/model.safetensors").read_bytes()


def test_running_it_again_does_nothing(swept):
    assert session_of(swept[0]).scheduler.done


def test_the_heat_map_is_the_mean_over_final_seeds_in_the_page_and_in_tensorboard(swept):
    _, session, folder = swept
    lines = summary_rows(session.scheduler.results, session.manifest.scenarios[0].key)
    heat, costs = [sheet for sheet in sheets(lines) if sheet.method == "er"]
    first, second = (np.array(run.grids[heat.name].values) for run in lines[1].runs)
    np.testing.assert_allclose(heat.grid.values, (first + second) / 2)
    assert heat.header == ["", "1 L[0-2]", "2 S[1]", "3 L[3,4]"]
    assert np.argwhere(heat.grid.marked).tolist() == [[1, 1], [1, 2]]
    assert sum(costs.grid.values[0]) == pytest.approx(lines[1].means["seconds"])
    page = (folder / "report.html").read_text()
    assert heat.picture.png in map(base64.b64decode, re.findall(r'base64,([^"]+)"', page))
    assert "the front of retention, suppression, stored_samples, on validation" in page
    board = EventAccumulator(str(next(folder.glob("tensorboard/summary-*")))).Reload()
    assert board.Images("Accuracy by class and task/er")[-1].encoded_image_string == heat.picture.png


def test_a_method_gets_only_each_tasks_own_images_and_none_that_are_held_out(monkeypatch):
    scenario, given, learn = scenario_of(continual_sweep("unused")), [], Learner.learn
    monkeypatch.setattr(Learner, "learn", lambda self, task: (given.append(task), learn(self, task)))
    scenario.run(METHODS["sft"](epochs=1), 0, "validation", {}, None, WorkerRuntime())
    train = scenario.dataset.train
    rows = np.setdiff1d(np.arange(600), scenario.partition.validation)
    for task, classes in zip(given, ([0, 1, 2], [3, 4]), strict=True):
        assert torch.equal(task.images, torch.tensor(train.pixels[rows[np.isin(train.labels[rows], classes)]]) / 255)


def test_a_method_without_replay_says_that_it_cannot_act_on_a_last_request(tmp_path):
    sweep = continual_sweep(tmp_path, "methods={sft: {epochs: 1}}", "scenario.tasks=[{learn: [0, 1]}, {suppress: [1]}]")
    notes = preview(session_of(sweep))
    session, _ = run_here(sweep)
    told = "sft: it has no replay and forgets only while it learns, so it cannot act on task 2, S[1]"
    assert told in "\n".join(notes)
    assert told in verdict(session.scheduler.results, session.manifest.scenarios[0].key)[-1]


@pytest.mark.parametrize(
    ("name", "option"), [("er", "lr"), ("dgr", "generator_lr"), ("ar", "lr"), ("ar", "readout_lr")]
)
def test_divergence_is_a_result(name, option):
    method = METHODS[name].parse(QUICK[name] | {option: 1e12})
    assert scenario_of(continual_sweep("unused")).run(method, 0, "test", {}, None, WorkerRuntime()).status == "diverged"


def test_a_read_out_on_the_edge_of_overflow_is_divergence_too():
    scenario = scenario_of(continual_sweep("unused"))
    methods = [METHODS["ar"].parse(QUICK["ar"] | {"readout_lr": rate}) for rate in range(30, 70, 5)]
    errors = {scenario.run(method, 0, "test", {}, None, WorkerRuntime()).error for method in methods}
    assert "the read-out is too large to draw variants from" in errors


def test_joint_has_no_figure_for_a_class_that_it_learns(tmp_path):
    run_here(continual_sweep(tmp_path, "scenario.tasks=[{learn: [0, 1, 2]}, {suppress: [0]}, {learn: [0]}]"))
    assert load_results(tmp_path / "tiny").summary.suppressed_acc.isna().tolist() == [True, False]


def test_any_number_of_classes_with_names_that_stay_text(tmp_path):
    labels = np.arange(600) % 30
    images = (255 * np.eye(36, dtype=np.uint8)[labels]).reshape(-1, 6, 6)
    names = [f"<b>${number}^$" for number in range(30)]
    np.savez(tmp_path / "many.npz", x_train=images, y_train=labels, x_test=images, y_test=labels, class_names=names)
    tasks = [{"learn": list(range(20))}, {"suppress": [names[17]]}, {"learn": list(range(20, 30))}]
    changes = f"scenario.data={{npz: {tmp_path}/many.npz}}", f"scenario.tasks={json.dumps(tasks)}"
    run_here(continual_sweep(tmp_path, *changes, "methods.er.epochs=20", "methods.er.suppress=at_once"))
    row = load_results(tmp_path / "tiny").summary.iloc[-1]
    assert (row.retention, row.suppression, row.stored_samples) == (1, 1, 290)
    assert "17 &lt;b&gt;$17^$" in (tmp_path / "tiny/report.html").read_text()
