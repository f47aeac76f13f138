"""Hard and easy forget sets, parts of classes, sequences of requests, and what a method may ask for."""

import numpy as np
import pytest
import torch
from deletions import LABELS, PIXELS, make_request
from support import run_here, scenario_of, session_of, tiny_sweep

from lethe_ray import InputError, load_results
from lethe_ray.report.preview import preview
from lethe_ray.scenarios.one_shot.difficulty import leave_one_out_margins
from lethe_ray.scenarios.requests import BY_REQUEST, came_back

SPY = """
from pathlib import Path
from lethe_ray.methods import OneShotMethod

class Spy(OneShotMethod):
    def unlearn(self, model, forget, retain, context):
        with Path("calls").open("a") as file:
            print(forget.labels.unique().tolist(), retain.labels.unique().tolist(), file=file)
        model.network.head.bias.data.zero_()[forget.labels] = -99

class Steered(OneShotMethod):
    def data_needed(self):
        return ("unseen",)

    def unlearn(self, model, forget, retain, context):
        Path("unseen").write_text(" ".join(map(str, context.unseen.rows.tolist())))

def judged(run):
    if run.split == "validation":
        Path("judged").write_text(" ".join(map(str, run.held_out.rows.tolist())))
    return 0
"""


@pytest.fixture
def spy(tmp_path, monkeypatch):
    (tmp_path / "spy.py").write_text(SPY)
    monkeypatch.chdir(tmp_path)


def test_the_closed_form_is_a_ridge_classifier_fitted_without_each_row():
    x, labels = np.random.RandomState(0).randn(12, 4), np.arange(12) % 3
    centred, y, expected = x - x.mean(axis=0), np.eye(3)[labels], []
    for row in range(12):
        rest = np.delete(centred, row, axis=0)
        gram = rest.T @ rest + 0.1 * centred.var(axis=0).sum() * np.eye(4)
        outputs = centred[row] @ np.linalg.solve(gram, rest.T @ np.delete(y, row, axis=0))
        expected.append(outputs[labels[row]] - np.delete(outputs, labels[row]).max())
    np.testing.assert_allclose(leave_one_out_margins(torch.tensor(x), torch.tensor(labels)), expected, atol=1e-6)


def test_retrain_fails_on_the_memorised_images_and_not_on_the_easiest(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=PIXELS[:500], y_train=LABELS[:500], x_test=PIXELS[500:], y_test=LABELS[500:])
    sweep = tiny_sweep(tmp_path, f"scenario.data={{npz: {tmp_path}/d.npz}}", "methods={ft: {epochs: 1}}")
    run_here(sweep | {"matrix": {"scenario.forget.pick": ["memorised", "random", "easiest"]}})
    results = load_results(tmp_path / "tiny")
    hard, usual, easy = results.summary.query("method == 'retrain'").forget_acc
    assert hard + 20 < usual < easy - 10
    forget = results.split(scenario="pick=memorised").query("part == 'forget'")
    assert set(forget.label.value_counts()) <= {17, 18, 19}


def test_part_of_a_class_is_drawn_from_it_alone_and_the_class_is_still_judged():
    found = scenario_of(tiny_sweep("unused", "scenario.forget={classes: [3], fraction: 0.5}"))
    labels, partition = found.dataset.train.labels, found.partition
    assert labels[partition.forget(0)].tolist() == [3] * 9 == [3] * (labels[partition.retain(0)] == 3).sum()
    assert (set(partition.forget(0)) != set(partition.forget(1)), len(partition.judged_test)) == (True, 100)


def test_every_forget_set_of_a_matrix_has_one_original_and_a_readable_label(tmp_path):
    ids = scenario_of(tiny_sweep(tmp_path)).dataset.train.ids
    for name, rows in {"a.txt": ids[:50], "b.txt": ids[50:100]}.items():
        (tmp_path / name).write_text("\n".join(map(str, rows)))
    sets = [{"fraction": 0.1}, {"classes": [3, 5]}, {"file": f"{tmp_path}/a.txt"}, {"file": f"{tmp_path}/b.txt"}]
    session = session_of(tiny_sweep(tmp_path) | {"matrix": {"scenario.forget": sets}})
    assert len({one.references(0)[0].key for one in session.scheduler.context.scenarios.values()}) == 1
    labels = [cell.label.removeprefix("forget=") for cell in session.plan.cells]
    assert labels == ["fraction 0.1", "classes 3+5", "file a.txt", "file b.txt"]
    alone = session_of(tiny_sweep(tmp_path, f"scenario.forget={{file: {tmp_path}/a.txt}}"))
    assert "has another Original" in " ".join(preview(alone))


def test_what_comes_back_is_counted_from_its_own_request():
    assert came_back([[0.2, 1, 1], [0.5, 0.4, 0.1], [0.3, 0.6, 0.9]]) == pytest.approx(30)


@pytest.mark.usefixtures("spy")
def test_each_request_is_measured_again_after_the_later_ones(tmp_path):
    settings = "scenario.forget={classes: [0, 6], requests: 2}", "methods={spy: {type: 'spy:Spy'}}", "seeds.final=[]"
    session, _ = run_here(tiny_sweep(tmp_path, *settings, "scenario.training.epochs=20"))
    calls = ["[0] [1, 2, 3, 4, 5, 6, 7, 8, 9]", "[6] [1, 2, 3, 4, 5, 7, 8, 9]"]
    assert (tmp_path / "calls").read_text().splitlines() == calls
    (run,) = (run for run in session.scheduler.results.records if run.method == "spy")
    (first, regained), (before, second) = run.grids[BY_REQUEST].values
    assert (first, second, min(regained, before) > 0.8) == (0, 0, True)
    assert run.metrics["came_back"] == pytest.approx(100 * regained, abs=1e-3)


@pytest.mark.usefixtures("spy")
def test_a_method_is_not_judged_on_the_images_that_steer_it(tmp_path):
    sweep = tiny_sweep(tmp_path, "methods={steered: {type: 'spy:Steered'}}", "metrics={judged: 'spy:judged'}")
    session, _ = run_here(sweep)
    (scenario,) = session.scheduler.context.scenarios.values()
    unseen, judged = ([*map(int, (tmp_path / name).read_text().split())] for name in ("unseen", "judged"))
    assert (len(unseen), sorted(unseen + judged)) == (10, scenario.partition.validation.tolist())


def test_a_method_is_warned_about_another_kind_of_request_and_refused_without_its_data(tmp_path):
    notes = preview(session_of(tiny_sweep(tmp_path, "methods={ssd: {}, amun: {}}")))
    assert [note for note in notes if "was made" in note] == [
        "Note: ssd: it was made to forget whole classes, and this scenario forgets single images."
    ]
    with pytest.raises(InputError, match="needs the weights from which training began"):
        session_of(make_request(tmp_path) | {"methods": {"perturb": {"kind": "rewind"}}})
