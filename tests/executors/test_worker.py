"""A worker that lacks what pip cannot install, on a real Ray."""

import json
import os
from dataclasses import replace

import pytest
from support import command, run_here, session_of, tiny_sweep, write_sweep

from lethe_ray.cli import main
from lethe_ray.errors import StorageError
from lethe_ray.executors.resources import ResourcePlan
from lethe_ray.executors.worker import Worker
from lethe_ray.storage import Folder
from lethe_ray.storage.records import SweepFolder

COMPILED = "resources.compile=true", "scenario.model.args.depth=2", "seeds.final=[]", "methods={ft: {epochs: 1}}"


@pytest.fixture
def _no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "/no/compiler")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))


def test_a_worker_that_cannot_store_is_named_and_one_that_can_leaves_nothing_behind(tmp_path, caplog):
    queue = session_of(tiny_sweep(tmp_path / "runs", "scenario.training.epochs=1")).scheduler
    job, with_a_gpu = queue.take(), ResourcePlan("actor", 1, 1)
    blocked = replace(queue.context, folder=SweepFolder(Folder(str(tmp_path / "file/sweep"))))
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=f"the worker on {os.uname().nodename} failed its self-test: .*file"):
        Worker(blocked, with_a_gpu).run(job, print)
    assert Worker(queue.context, with_a_gpu).run(job, print) is None
    assert (job.is_stored(queue.context), queue.context.folder.root.files()) == (True, [])
    assert "but PyTorch finds none. Jobs there use the CPU." in caplog.text


@pytest.mark.slow
@pytest.mark.usefixtures("_no_compiler")
@pytest.mark.parametrize("runner", ["actor", "train"])
def test_a_worker_that_fails_its_self_test_stops_the_sweep_before_anything_is_trained(tmp_path, runner):
    sweep = tiny_sweep(tmp_path, *COMPILED, f"resources.runner={runner}", "resources.cpus_per_trial=2")
    result = command(write_sweep(tmp_path / "sweep.yaml", sweep))
    last = result.stderr.splitlines()[-1]
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    assert last.startswith("error: the worker on ")
    assert all(words in last for words in ("a compiled training step", "/no/compiler", "resources.compile to false"))
    assert not [*tmp_path.glob("references/*"), *tmp_path.glob("tiny/records/*")]


@pytest.mark.slow
@pytest.mark.usefixtures("_no_compiler")
def test_the_audit_compiles_as_the_sweep_does_and_tests_its_workers_too(tmp_path, capsys):
    run_here(tiny_sweep(tmp_path, *COMPILED, "resources.precision=bf16"))
    line = ["audit", str(tmp_path / "tiny"), "--shadows", "0", "--relearn-epochs", "1"]
    assert main(line) == 1
    assert "failed its self-test at a compiled training step" in capsys.readouterr().err
    manifest = json.loads((tmp_path / "tiny/manifest.json").read_text())
    assert (manifest["resources"]["precision"], manifest["resources"]["compile"]) == ("bf16", True)
