import pytest
from support import run_here, tiny_sweep

from lethe_ray import load_results
from lethe_ray.evaluation.metric_set import MetricSet
from lethe_ray.evaluation.registry import METRIC_SETS
from lethe_ray.storage.records import Metric

MISTAKES = MetricSet(
    {"mistakes": Metric(description="Forgotten images that it gets wrong.", decimals=0, aim="match", headline=True)},
    lambda run: {"mistakes": int((run.logits["forget"].argmax(1) != run.labels["forget"]).sum())},
)


def test_a_registered_metric_is_measured_and_can_be_the_objective_of_a_sweep_that_is_older(tmp_path, monkeypatch):
    settings = "methods.lethevit=null", "seeds.final=[]"
    run_here(tiny_sweep(tmp_path, *settings, "search.trials=1"))
    monkeypatch.setitem(METRIC_SETS, "one_shot", (*METRIC_SETS["one_shot"], MISTAKES))
    run_here(tiny_sweep(tmp_path, *settings, "search.objectives={mistakes: max}"))
    old, new = load_results(tmp_path / "tiny").trials.query("method == 'ft'").itertuples()
    assert (old.winner, new.winner) == (False, True)
    assert new.mistakes == pytest.approx(36 * (1 - new.forget_acc / 100))
    assert "| mistakes (as retrain) |" in (tmp_path / "tiny/tables.md").read_text()
