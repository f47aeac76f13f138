import math
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch
from support import command, plan_of, tiny_sweep, write_sweep

from lethe_ray import InputError, run_sweep
from lethe_ray.errors import DeviceLost
from lethe_ray.executors.worker import Worker
from lethe_ray.methods.one_shot.ft import FineTune
from lethe_ray.storage import Folder
from lethe_ray.storage.records import SweepFolder
from lethe_ray.training.loop import cross_entropy, fit_images

ONE_RUN = "resources.runner=local", "methods={ft: {epochs: 3}}", "seeds.final=[]"


def stored(folder):
    """The records, but for their times, and the exported weights."""
    records, _ = SweepFolder(Folder.at(folder)).load_all()
    timeless = {run.id: run.model_dump(exclude={"finished_at": True, "metrics": {"seconds"}}) for run in records}
    return timeless, {path.parent.name: path.read_bytes() for path in folder.glob("best/*/model.safetensors")}


@pytest.mark.slow
def test_it_gives_the_actors_records_and_weights_where_ray_cannot_be_imported(tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/ray.py").write_text("raise ImportError('there is no Ray')")
    without_ray = os.environ | {"PYTHONPATH": str(tmp_path / "broken")}
    assert subprocess.run([sys.executable, "-c", "import ray"], env=without_ray, check=False).returncode
    file = write_sweep(tmp_path / "sweep.yaml", tiny_sweep("unused"))
    for runner, environment in (("local", without_ray), ("actor", None)):
        done = command(file, "--storage", tmp_path / runner, "--set", f"resources.runner={runner}", env=environment)
        assert done.returncode == 0, done.stderr
    refused = command(file, "--storage", tmp_path / "refused", env=without_ray)
    assert (refused.returncode, refused.stderr.endswith("resources.runner=local to run without it.\n")) == (1, True)
    assert plan_of(tmp_path / "local/tiny/best/ft/sweep.yaml").settings.resources.runner == "local"
    records, weights = stored(tmp_path / "local/tiny")
    assert (len(records), sorted(weights)) == (12, ["ft", "lethevit"])
    assert (records, weights) == stored(tmp_path / "actor/tiny")


@pytest.fixture
def sweep(references, tmp_path, monkeypatch):
    """Its one run is left to do, and gets a checkpoint after every epoch."""
    monkeypatch.setattr("lethe_ray.executors.worker._REPORT_EVERY_SECONDS", 0)
    monkeypatch.setattr("lethe_ray.executors.worker._SAVE_SHARE", math.inf)
    return tiny_sweep(shutil.copytree(references, tmp_path / "runs"), "name=other", *ONE_RUN)


def test_after_ctrl_c_the_same_call_goes_on_from_the_checkpoint(sweep, monkeypatch):
    steps, whole = [], run_sweep(sweep | {"name": "whole"}, quiet=True).trials

    def loss(model, batch):
        steps.append(1)
        if len(steps) == 5:  # an epoch has two
            raise KeyboardInterrupt
        return cross_entropy(model, batch)

    monkeypatch.setattr(
        FineTune, "unlearn", lambda self, model, _, retain, c: fit_images(model, retain, self, c, loss=loss)
    )
    with pytest.raises(KeyboardInterrupt):
        run_sweep(sweep, quiet=True)
    resumed = run_sweep(sweep, quiet=True).trials
    assert len(steps) == 5 + 2
    pd.testing.assert_frame_equal(resumed.drop(columns="seconds"), whole.drop(columns="seconds"))


@pytest.mark.parametrize(("losses", "status"), [(2, "ok"), (3, "failed")])
def test_a_job_that_loses_its_device_has_three_attempts(sweep, monkeypatch, caplog, losses, status):
    attempt, faults = Worker._attempt, [DeviceLost("it fell off the bus")] * losses

    def unreliable(self, job, runtime):
        if job.title.startswith("ft") and faults:
            raise faults.pop()
        return attempt(self, job, runtime)

    monkeypatch.setattr(Worker, "_attempt", unreliable)
    assert run_sweep(sweep, quiet=True).trials.status.iloc[-1] == status
    assert caplog.text.count("its worker was lost") == 2


def test_a_quiet_sweep_prints_nothing_logs_its_progress_and_leaves_the_threads_alone(sweep, log, capfd):
    torch.set_num_threads(2)
    try:
        run_sweep(sweep, quiet=True)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert capfd.readouterr() == ("", "")
    assert "Jobs run 1 at a time in this process, each with 1 core." in log.messages
    assert any(line.startswith("ft #0, search seed 0: avg_gap") for line in log.messages)


def test_it_refuses_an_address(tmp_path):
    with pytest.raises(InputError, match="runs in this process, and cannot join auto"):
        run_sweep(tiny_sweep(tmp_path, *ONE_RUN), address="auto")
