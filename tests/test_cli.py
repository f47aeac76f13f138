import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import command, run_here, tiny_sweep

from lethe_ray.cli import main
from lethe_ray.storage.records import TABLE_FILES

SWEEPS = Path(__file__).parents[1] / "sweeps"


def test_examples_are_written_out_and_never_overwrite(tmp_path, capsys):
    (tmp_path / "deit.yaml").write_text("mine")
    assert main(["examples", str(tmp_path)]) == 0
    for name in ("quickstart.yaml", "paper/table03.yaml", "own/neggrad.py"):
        assert (tmp_path / name).read_bytes() == (SWEEPS / name).read_bytes()
    assert (tmp_path / "deit.yaml").read_text() == "mine"
    assert "differs from the example" in capsys.readouterr().out


def test_report_rebuilds_everything_from_the_records(tmp_path, capsys):
    run_here(tiny_sweep(tmp_path, "scenario.training.epochs=1"))
    folder = tmp_path / "tiny"
    files = {path: path.read_bytes() for path in (folder / name for name in TABLE_FILES)}
    runs = sorted(folder.glob("tensorboard/**/events*"))
    shutil.rmtree(folder / "tensorboard")
    for path in files:
        path.unlink()
    assert main(["report", str(folder)]) == 0
    assert {path: path.read_bytes() for path in files} == files
    assert sorted(folder.glob("tensorboard/**/events*")) == runs
    assert "The noise floor is" in capsys.readouterr().out


@pytest.mark.parametrize(("verb", "cause"), [("report", "holds no sweep"), ("sweep", "cannot be read")])
def test_a_wrong_path_is_exit_2(tmp_path, capsys, verb, cause):
    assert main([verb, str(tmp_path / "absent")]) == 2
    assert cause in capsys.readouterr().err


def test_bad_input_is_refused_without_importing_ray(tmp_path):
    arguments = ["sweep", str(SWEEPS / "quickstart.yaml"), "--set", "scenario.forget.fraction=1e-9"]
    script = f"import sys; from lethe_ray.cli import main; print(main({arguments}), 'ray' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout == "2 False\n"
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("line", ["name: Zoë", "methods: {Zoë: {type: ft}}"])
def test_a_name_that_the_locale_cannot_write_is_exit_2(tmp_path, line):
    (tmp_path / "sweep.yaml").write_text(line, encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = command(tmp_path / "sweep.yaml", env=os.environ | ascii_only)
    assert result.returncode == 2
    assert result.stderr.endswith("'Zo\\xeb' cannot be written in ascii, this locale's encoding. Set PYTHONUTF8=1.\n")
