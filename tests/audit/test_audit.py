import math

import numpy as np
import pandas as pd
import pytest
import torch
from deletions import LABELS, PIXELS
from support import continual_sweep, run_here, tiny_sweep

from lethe_ray.cli import main
from lethe_ray.evaluation import lira

TABLES = {"audit/audit.csv": "model", "summary.csv": "method"}
HIDING = """
from lethe_ray.methods import OneShotMethod


class Hide(OneShotMethod):
    def unlearn(self, model, forget, retain, context):
        model.network.head.weight.data *= 0.1
        model.network.head.bias.data *= 0.1
"""


def test_a_margin_is_the_log_odds_of_the_true_class_even_where_its_probability_rounds_to_one():
    logits = torch.tensor([[0, math.log(2), 0], [0, 500, 0]])
    assert lira.margins(logits, torch.tensor([0, 1])).tolist() == pytest.approx([-math.log(3), 500 - math.log(2)])


def test_the_ratio_of_two_gaussians_with_pooled_variances_worked_by_hand():
    shadows = np.array([[4.0, 0.0], [-1.0, 8.0], [6.0, 2.0], [1.0, 14.0]])
    members = np.array([[True, False], [False, True]] * 2)
    # Members have means 5 and 11, and variance (2 + 18) / 2. The others have 0 and 1, and variance 2.
    expected = [math.log(0.2) / 2 + 25 / 4, math.log(0.2) / 2 - 100 / 20]
    assert lira.log_ratios(np.array([5.0, 1.0]), shadows, members).tolist() == pytest.approx(expected)


def test_each_image_is_in_half_of_the_shadows():
    members = np.array([lira.memberships(shadow, 11, seed=1) for shadow in range(6)])
    assert (members.sum(axis=0).tolist(), len(np.unique(members, axis=0))) == ([3] * 11, 6)


def test_true_positives_are_counted_only_at_rates_that_the_unseen_images_can_show():
    found = lira.Success.of(np.r_[[20, 8.5, 7.5, -1], np.arange(10)], np.arange(14) < 4)
    assert found == lira.Success(auc=pytest.approx(27 / 40), true_positive_rates={0.1: 0.5})


def test_a_percentile_is_among_unseen_images_of_the_same_class():
    found = lira.percentiles(np.array([2.0, 2, 2]), np.array([0, 1, 2]), np.array([1.0, 2, 3, 4, 1]), np.r_[[0] * 4, 1])
    np.testing.assert_array_equal(found, [0.375, 1, np.nan])


def test_the_audit_finds_the_original_and_a_method_that_only_hides_but_not_retrain(tmp_path, capsys):
    np.savez(tmp_path / "d.npz", x_train=PIXELS[:400], y_train=LABELS[:400], x_test=PIXELS[400:], y_test=LABELS[400:])
    (tmp_path / "hiding.py").write_text(HIDING)
    settings = (
        f"scenario.data={{npz: {tmp_path}/d.npz}}",
        "scenario.forget.fraction=0.6",
        "scenario.model.args.embed_dim=32",
    )
    sweep = tiny_sweep(
        tmp_path,
        *settings,
        "resources.runner=local",
        "scenario.training.epochs=40",
        "scenario.training.schedule=one_cycle",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        run_here(sweep | {"methods": {"=hide": {"type": "hiding:Hide"}}})
    (tmp_path / "hiding.py").unlink()
    assert main(["audit", str(tmp_path / "tiny"), "--shadows", "8"]) == 0
    assert "from unseen ones in: original, =hide." in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "tiny/audit/audit.csv").set_index("model")
    assert min(table.auc["original"], table.auc["'=hide"]) > 0.65
    assert table.auc["retrain"] == pytest.approx(0.5, abs=0.06)
    assert table.verdict.to_dict() == {"original": "remembers", "retrain": "reference", "'=hide": "remembers"}
    assert table["tpr_at_0.1"]["original"] > 2 * table["tpr_at_0.1"]["retrain"]
    assert table.relearned_acc["'=hide"] > 98 > 85 > table.relearned_acc["retrain"]
    files = pd.read_csv(tmp_path / "tiny/audit/files.csv").groupby("model")
    assert files.size().tolist() == [216] * 3
    assert files.membership.mean()["original"] > files.membership.mean()["retrain"] + 0.1

    assert not (tmp_path / "tiny/ray.log").exists()  # it ran where the sweep's resources say
    assert main(["audit", str(tmp_path / "tiny"), "--shadows", "4"]) == 0
    assert "To do" not in capsys.readouterr().err  # all that it needed was stored
    assert main(["audit", str(tmp_path / "tiny"), "--shadows", "5"]) == 2


def test_the_probe_finds_a_class_that_only_the_head_has_lost(tmp_path, monkeypatch):
    (tmp_path / "hiding.py").write_text(
        HIDING.replace("*= 0.1", "*= 1") + "        model.network.head.bias.data[3] = -99"
    )
    monkeypatch.chdir(tmp_path)
    settings = "scenario.forget={classes: [3]}", "methods={hide: {type: 'hiding:Hide'}}", "resources.runner=local"
    run_here(tiny_sweep(tmp_path, *settings, "scenario.training.epochs=20"))
    assert main(["audit", str(tmp_path / "tiny"), "--shadows", "0", "--relearn-epochs", "0"]) == 0
    table = pd.read_csv(tmp_path / "tiny/audit/audit.csv").set_index("model")
    assert (table.forget_acc["hide"], table.probe_acc["hide"]) == (0, table.probe_acc["original"])
    assert table.probe_acc["hide"] > 60


def test_a_continual_sweep_is_probed_on_its_suppressed_classes(tmp_path):
    run_here(continual_sweep(tmp_path, "resources.runner=local"))
    assert main(["audit", str(tmp_path / "tiny")]) == 0
    table, summary = (pd.read_csv(tmp_path / "tiny" / name, index_col=key) for name, key in TABLES.items())
    assert table.suppressed_acc["er"] == pytest.approx(100 * summary.suppressed_acc["er"])
    assert table.probe_acc["er"] > 60 > 10 > table.suppressed_acc["er"]
    assert table.verdict["joint"] == "reference"


@pytest.mark.slow
def test_an_audit_on_ray_gives_the_local_ones_table_also_where_the_sweeps_resources_do_not_fit(tmp_path, capsys):
    run_here(tiny_sweep(tmp_path, "methods={ft: {epochs: 1}}", "resources.cpus_per_trial=9999"))
    line = ["audit", str(tmp_path / "tiny"), "--shadows", "4", "--relearn-epochs", "1"]
    assert main(line) == 0
    assert "do not fit this machine, so the audit uses the defaults" in capsys.readouterr().out
    assert "Configuration for experiment" in (tmp_path / "tiny/ray.log").read_text()
    on_ray = (tmp_path / "tiny/audit").rename(tmp_path / "on_ray")
    assert main([*line, "--set", "resources={runner: local}"]) == 0
    assert (tmp_path / "tiny/audit/audit.csv").read_text() == (on_ray / "audit.csv").read_text()
    assert main([*line, "--set", "resources.runer=local"]) == main([*line, "--set", "seeds.final=[1]"]) == 2
