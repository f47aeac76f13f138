"""The sweep file that a click gives is run, and must give that trial's metrics again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from deletions import make_request
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from support import continual_sweep, run_here, tiny_sweep, write_sweep

from lethe_ray.config import yaml_text
from lethe_ray.report.view.repeat import closing_part, to_yaml

words = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12) | st.sampled_from(
    ["true", "Null", "no", "1e3", "0o7", ".inf", "~", "<<", "2026-12-25", "a: b", "a\n", "\x85", "/data/x.npz"]
)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words
values = st.recursive(scalars, lambda parts: st.lists(parts) | st.dictionaries(words, parts), max_leaves=6)


@given(values)
def test_a_value_is_read_back_as_it_was_and_with_its_type(value):
    assert repr(yaml_text.parse(f"key: {to_yaml(value)}\n").value) == repr({"key": value})


def test_the_resources_are_those_that_the_trial_had(book):
    book.add("ft", 0, avg_gap=1, seconds=1)
    environment = {"device": "NVIDIA L4", "threads": 4, "workers": 2, "precision": "bf16"}
    book.records[0] = book.records[0].model_copy(update={"environment": environment})
    book.add("ft", 1, avg_gap=1, seconds=1)
    results = book.results()
    closings = [yaml_text.parse(closing_part(one, results.manifest)).value for one in results.trials("s", "ft")]
    assert [closing["resources"] for closing in closings] == [
        {"cpus_per_trial": 4, "precision": "auto", "workers_per_trial": 2},
        {"cpus_per_trial": 1, "precision": "fp32", "gpus_per_trial": 0},
    ]


def measured(trial):
    return {(run.phase, run.seed): run.metrics | {"seconds": None} for run in trial.runs}


def click_and_repeat(page, session, trial, file, chart=0):
    page.open_report(Path(session.plan.folder.root.path("report.html")))
    page.choose(x="seconds", y="trial number")
    page.point_at(trial.metrics["seconds"], trial.number, click=True, chart=chart)
    assert page.texts(".details h4") == [f"{trial.method} #{trial.number}"]
    file.write_text(page.texts(".details pre")[0])
    again, _ = run_here(file)
    (repeated,) = again.scheduler.results.usable(trial.runs[0].scenario)
    assert again.plan.folder.root != session.plan.folder.root
    assert (repeated.id, measured(repeated)) == (trial.id, measured(trial))


def test_a_losing_trial_of_an_own_method_in_a_matrix_is_repeated_from_another_folder(page, tmp_path):
    (project := tmp_path / "my: project").mkdir()
    shutil.copy(Path(__file__).parents[3] / "sweeps/own/neggrad.py", project)
    digits = load_digits()
    images, labels = (digits.images * 15).astype(np.uint8), digits.target
    np.savez(project / "d.npz", x_train=images[:200], y_train=labels[:200], x_test=images[-99:], y_test=labels[-99:])
    sweep = tiny_sweep(
        tmp_path / "runs",
        "scenario.data={npz: d.npz}",
        "scenario.training.epochs=2",
        "matrix={scenario.forget.fraction: [0.1, 0.3]}",
        "methods={'no': {type: 'neggrad:NegGradPlus', epochs: 1, batch_size: 16, lr: {min: 0.01, max: 0.1}}}",
        "seeds={search: [5, 3], final: []}",
    )
    session, _ = run_here(write_sweep(project / "sweep.yaml", sweep))
    scenario = session.manifest.scenarios[1].key
    results = session.scheduler.results
    (loser,) = (one for one in results.usable(scenario) if one is not results.winner(scenario, "no"))
    references = sorted(tmp_path.glob("runs/references/*"))
    beside_its_code = tmp_path / "runs/tiny/best/fraction=0.3/no/repeat.yaml"
    click_and_repeat(page, session, loser, beside_its_code, chart=1)
    assert "where it finds neggrad" in beside_its_code.read_text()
    assert sorted(tmp_path.glob("runs/references/*")) == references


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["one_shot", "continual", "deletion"])
def test_a_winner_is_repeated_on_test_too_and_a_loser_never_meets_it(page, tmp_path, kind):
    if kind == "deletion":
        sweep = make_request(tmp_path) | {"search": {"trials": 2}}
        sweep["methods"]["ft"] |= {"epochs": 2, "lr": {"min": 0.001, "max": 0.02}}
    elif kind == "continual":
        sweep = continual_sweep(tmp_path, "methods.er.lr={min: 0.01, max: 0.05}", "search.trials=2")
    else:
        sweep = tiny_sweep(tmp_path, "methods.ft=null", "search.require={test_acc: {min: 1}}")
    session, _ = run_here(sweep)
    trials = session.scheduler.results.usable(session.manifest.scenarios[0].key)
    assert sorted(len(trial.runs) for trial in trials) == [1, 2]
    for trial in trials:
        click_and_repeat(page, session, trial, tmp_path / "repeat.yaml")
