import pickle
import subprocess
import sys
import textwrap

import pytest
from support import plan_of, run_here, tiny_sweep, write_sweep

from lethe_ray import InputError, load_results
from lethe_ray.cli import main
from lethe_ray.tuning.jobs import RunMethod

MINE = """
import torch
from lethe_ray.methods import OneShotMethod, Positive

class Shrink(OneShotMethod):
    factor: Positive = 0.9

    def unlearn(self, model, forget, retain, context):
        from tools.scaling import scale
        scale(model, self.factor)
"""
SCALING = """
from .amount import EXTRA

def scale(model, factor):
    for parameter in model.parameters():
        parameter.data *= factor * EXTRA
"""


@pytest.fixture
def project(tmp_path):
    """A module that imports a package without __init__.py, late and by a relative import."""
    (tmp_path / "tools").mkdir()
    files = {"mine.py": MINE, "tools/scaling.py": SCALING, "tools/amount.py": "EXTRA = 1", "unused.py": "1 / 0"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def sweep_in(project, own="{type: 'mine:Shrink', factor: {values: [0.5, 0.9]}}"):
    sweep = tiny_sweep(project / "runs", f"methods={{own: {own}, ft: {{epochs: 1}}}}", "scenario.training.epochs=2")
    return write_sweep(project / "sweep.yaml", sweep)


def methods_run(file):
    return sorted(job.config.label for job in run_here(file)[1] if isinstance(job, RunMethod))


def own_gaps(project):
    rows = load_results(project / "runs/tiny").trials.query("method == 'own' and phase == 'search'")
    return dict(zip(rows["params/factor"], rows.kl_test, strict=True))


def test_editing_any_of_its_code_runs_it_again_and_undoing_that_brings_the_results_back(project):
    file = sweep_in(project)
    assert methods_run(file) == ["ft", "ft", "own", "own", "own"]
    first = own_gaps(project)
    (project / "unused.py").write_text("2 / 0")
    assert methods_run(file) == []
    (project / "tools/amount.py").write_text("EXTRA = 3")
    assert methods_run(file) == ["own"] * 3
    assert own_gaps(project).keys() == first.keys() == {0.5, 0.9}
    assert not set(own_gaps(project).values()) & set(first.values())
    (project / "tools/amount.py").write_text("EXTRA = 1")
    assert (methods_run(file), own_gaps(project)) == ([], first)


def test_the_export_carries_the_code_that_repeats_it(project):
    run_here(sweep_in(project))
    (project / "mine.py").unlink()
    session, _ = run_here(project / "runs/tiny/best/own/sweep.yaml")
    repeated = session.plan.folder.best.read("own/model.safetensors")
    assert repeated == (project / "runs/tiny/best/own/model.safetensors").read_bytes()


def test_another_process_needs_none_of_the_files(project):
    sent = pickle.dumps(plan_of(sweep_in(project)).method_specs[0].type)
    for file in project.rglob("*.py"):
        file.unlink()
    script = """
        import pickle, sys, torch
        layer = torch.nn.LayerNorm(1)
        pickle.load(sys.stdin.buffer).load()(factor=0.25).unlearn(layer, None, None, None)
        print(layer.weight.item())
    """
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], input=sent, capture_output=True, check=True
    )
    assert result.stdout == b"0.25\n"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("raise KeyError('mine')", "KeyError: 'mine'"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("return torch.nn.Identity()", "TypeError: unlearn returned another model"),
        ("forget.pool_labels.zero_()", "TypeError: unlearn wrote to the pool"),
    ],
)
def test_one_that_raises_is_a_failed_trial_and_the_others_carry_on(project, line, error):
    (project / "mine.py").write_text(MINE.replace("scale(model, self.factor)", line))
    session, _ = run_here(sweep_in(project))
    failed = [record for record in session.scheduler.records.values() if record.method == "own"]
    assert [record.status for record in failed] == ["failed"] * 2
    assert failed[0].error.splitlines()[-1].startswith(error)
    if line.startswith("raise"):
        assert f'mine.py", line 10, in unlearn\n    {line}' in failed[0].error
    results = load_results(project / "runs/tiny")
    assert results.summary.set_index("method").status[["own", "ft"]].tolist() == ["no_winner", "ok"]
    assert error in results.problems[0]


def test_a_point_that_its_own_rule_refuses_inside_a_range_fails_alone(project):
    rule = """
    @__import__("pydantic").model_validator(mode="after")
    def _not_two(self):
        assert self.factor != 2, "two is no good"
        return self
"""
    (project / "mine.py").write_text(MINE + rule)
    sweep = tiny_sweep(project / "runs", "search={sampler: grid}")
    sweep["methods"] = {"own": {"type": "mine:Shrink", "factor": {"min": 1, "max": 3, "step": 1}}}
    run_here(write_sweep(project / "sweep.yaml", sweep))
    rows = load_results(project / "runs/tiny").trials.query("method == 'own' and phase == 'search'")
    assert dict(zip(rows["params/factor"], rows.status, strict=True)) == {1: "ok", 2: "failed", 3: "ok"}


@pytest.mark.parametrize(
    ("own", "edit", "message"),
    [
        (
            "{type: 'mine:Shrink'}",
            ("import torch", "import tarch"),
            "mine.py:2: ModuleNotFoundError: No module named 'tarch'",
        ),
        ("{type: 'mine:Shrink'}", ("import torch", "import ("), "mine.py:2: SyntaxError: invalid syntax"),
        ("{type: 'mine:Shrink'}", ("import torch", "exit(0)"), "mine.py:2: SystemExit: 0"),
        ("{type: 'mine:Shrink'}", ("import torch", "import unused"), "unused.py:1: ZeroDivisionError"),
        ("{type: 'mine:Shrink'}", ("def unlearn", "def unlean"), "Shrink does not define unlearn"),
        (
            "{type: 'mine:Shrink'}",
            ("Positive = 0.9", "dict[str, int] = {}"),
            "the option factor must be a bool, int, float",
        ),
        ("{type: 'mine:Shrink'}", ("Shrink(OneShotMethod)", "Shrink"), "is no method. Subclass OneShotMethod"),
        (
            "{type: 'mine:Shrink'}",
            ("= 0.9", "= 0.9\n    def check(self, model): raise ValueError('no')"),
            "in its check at",
        ),
        ("{type: 'mine:Shrink'}", (" = 0.9", ""), "methods.own.factor: is missing"),
        ("{type: 'mine:Shrink', factor: -1}", None, "methods.own.factor = -1: must be greater than 0"),
        ("{type: 'mine:Shrink', factr: 1}", None, "Did you mean 'factor'?"),
        ("{type: 'mine:Shrunk'}", None, "mine has no Shrunk. Did you mean 'Shrink'?"),
        ("{type: 'mien:Shrink'}", None, "Did you mean 'mine'?"),
        ("{type: '../mine:Shrink'}", None, "write your own method as my_module:MyMethod"),
        ("{type: '__main__:Shrink'}", None, "the source of Shrink cannot be found"),
    ],
)
def test_a_mistake_is_exit_2_with_its_cause_before_anything_is_written(project, capsys, own, edit, message):
    (project / "mine.py").write_text(MINE.replace(*edit) if edit else MINE)
    assert main(["sweep", str(sweep_in(project, own))]) == 2
    assert message in capsys.readouterr().err
    assert not (project / "runs").exists()


@pytest.mark.parametrize("name", ["random", "torch"])
def test_a_file_may_not_take_the_place_of_a_library(project, name):
    (project / f"{name}.py").write_text("")
    (project / "mine.py").write_text(f"import {name}\n{MINE}")
    with pytest.raises(InputError, match=f"{name}.py has the name of a module of Python or of an installed package"):
        plan_of(sweep_in(project))


def test_one_of_the_other_kind_names_its_scenario(project):
    (project / "mine.py").write_text("from lethe_ray.methods.continual.er import ExperienceReplay as Shrink")
    with pytest.raises(InputError, match="mine:Shrink needs a scenario of type continual"):
        plan_of(sweep_in(project))
