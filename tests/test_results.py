"""A researcher's own work: metrics, the models behind `Results`, and notebooks."""

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from support import continual_sweep, tiny_sweep

from lethe_ray import InputError, load_results, run_sweep

METRICS = '''
import torch

def distance(run):
    """How far the weights have moved."""
    pairs = zip(run.model.parameters(), run.original.parameters())
    return torch.cat([(new - old).flatten() for new, old in pairs]).norm()

def nothing(run):
    return None
'''
LOCAL = "resources.runner=local"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    sweep = tiny_sweep(tmp_path_factory.mktemp("runs"), LOCAL, "methods.lethevit=null", "seeds.final=[1, 2]")
    return load_results(run_sweep(sweep, quiet=True).location)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("method", ["original", "retrain", "retrain_again", "ft"])
def test_any_models_logits_on_any_final_seed_give_its_figures(results, method, seed):
    (row,) = results.trials.query("method == @method and seed == @seed").itertuples()
    for part, figure in {"forget": row.forget_acc, "retain": row.retain_acc, "held_out": row.test_acc}.items():
        logits, labels = results.logits(method, part, seed=seed), results.split(seed=seed).query("part == @part").label
        assert 100 * (logits.argmax(1).numpy() == labels).mean() == pytest.approx(figure)
    torch.testing.assert_close(results.model(method, seed=seed)(results.inputs(seed=seed)), logits)


def test_image_gap_is_against_the_retrain_that_does_not_share_the_originals_seed(results):
    def percentiles(method):
        margins = {}
        for part, rows in results.split().groupby("part"):
            p = results.logits(method, part).double().softmax(1)[range(len(rows)), rows.label.tolist()]
            margins[part] = p.logit()
        return (margins["forget"][:, None] > margins["held_out"]).double().mean(1)

    listed = results.trials.query("seed == 1").set_index("method").image_gap
    for method in ("original", "retrain", "ft"):
        assert listed[method] == pytest.approx(100 * (percentiles(method) - percentiles("retrain_again")).abs().mean())
    assert listed["retrain_again"] == listed["retrain"]
    assert (results.trials.relearned_acc.notna() == (results.trials.phase == "final")).all()


def test_a_wrong_name_or_seed_is_refused_with_the_right_ones(results):
    with pytest.raises(InputError, match="Did you mean 'retrain'"):
        results.model("retrian")
    with pytest.raises(InputError, match=r"Use one of \[1, 2\]"):
        results.split(seed=0)


def test_a_continual_winner_opens_too(tmp_path):
    results = run_sweep(continual_sweep(tmp_path, LOCAL), quiet=True)
    labels = results.split().query("part == 'held_out'").label
    right = results.logits("er").argmax(1).numpy() == labels
    retained = labels.isin([0, 2, 3, 4])
    assert right[retained].mean() == pytest.approx(results.summary.set_index("method").retention["er"], abs=0.01)


def test_an_own_metric_picks_the_winner_and_an_edit_to_it_sets_its_records_aside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(METRICS)
    settings = "methods={ft: {epochs: 1, lr: {values: [0.1, 0.001]}}}", "search.objectives={moved: min}"
    sweep = tiny_sweep(tmp_path, LOCAL, *settings, "metrics={moved: 'mine:distance'}")
    results = run_sweep(sweep, quiet=True)
    summary = results.summary.set_index("method")
    new, old = (torch.nn.utils.parameters_to_vector(results.model(name).parameters()) for name in ("ft", "original"))
    assert summary.moved[["original", "ft"]].tolist() == pytest.approx([0, (new - old).norm().item()])
    assert summary["params/lr"]["ft"] == 0.001

    (tmp_path / "mine.py").write_text(METRICS.replace("return torch", "return 2 * torch"))
    again = run_sweep(sweep, quiet=True).summary.set_index("method")
    assert again.moved["ft"] == pytest.approx(2 * summary.moved["ft"])
    assert again.seconds["retrain"] == summary.seconds["retrain"]  # no reference was trained again
    with pytest.raises(InputError, match="have a column of this name already"):
        run_sweep(sweep, overrides=["metrics.mia=mine:distance"])
    problems = run_sweep(sweep, overrides=["metrics.moved=mine:nothing"], quiet=True).problems
    assert "the metric moved returned a NoneType" in problems[0]


CELLS = [
    "import lethe_ray\nfrom lethe_ray.methods import OneShotMethod\nFACTOR = 0.5",
    """
class Halve(OneShotMethod):
    def unlearn(self, model, forget, retain, context):
        model.network.head.weight.data *= FACTOR
""",
    "results = lethe_ray.run_sweep(SWEEP | {'methods': {'halve': {'type': Halve}}})",
    "results",
    "new, old = (results.model(name).network.head.weight for name in ('halve', 'original'))\n(2 * new).equal(old)",
]


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["local", "actor"])
def test_a_notebook_runs_a_class_from_a_cell_with_one_output_and_shows_a_table(tmp_path, runner):
    sweep = tiny_sweep(tmp_path, f"resources.runner={runner}")
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(text) for text in [f"SWEEP = {sweep!r}", *CELLS]])
    NotebookClient(book, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()
    (progress,), (table,), (check,) = (cell.outputs for cell in book.cells[-3:])
    assert "halve reaches avg_gap" in progress.data["text/plain"]
    assert all(text in table.data["text/html"] for text in ("<table", "halve", "retrain_again"))
    assert check.data["text/plain"] == "True"
    assert "FACTOR = 0.5" in (tmp_path / "tiny/best/halve/notebook_halve.py").read_text()
