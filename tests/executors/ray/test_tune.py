"""Sweeps on a real, private Ray, started from the command line."""

import os
import shutil
import signal

import pandas as pd
import pytest
import torch
from running import figures, progress_of, started, watch
from support import command, continual_sweep, run_here, tiny_sweep, write_sweep

from lethe_ray import load_results

pytestmark = pytest.mark.slow

OWN = """
from pathlib import Path
from lethe_ray.methods import OneShotMethod

Path(__file__).unlink(missing_ok=True)  # so no worker can read it


class Shrink(OneShotMethod):
    factor: float = 0.5

    def unlearn(self, model, forget, retain, context):
        model.network.head.weight.data *= 1 / (1 / self.factor)
"""


def check_is_private_and_quiet(process, folder, *, on_train):
    assert {address.removeprefix("::ffff:") for address in process.addresses} == {"127.0.0.1"}
    log = (folder / "ray.log").read_text()
    assert ("TrainController" in log, "Started a local Ray instance" in log) == (on_train, True)
    assert "INFO" not in process.stdout.read() + progress_of(process)


def test_ray_train_gives_the_records_and_weights_of_plain_calls_and_stays_on_loopback(tmp_path):
    settings = "scenario.training.augment=true", "methods.ft=null", "search.trials=1", "seeds.final=[]"
    run_here(tiny_sweep(tmp_path / "plain", *settings))
    sweep = tiny_sweep(tmp_path / "train", "resources.runner=train", *settings)
    run_here(sweep, stop_after=2)  # it is left one reference, their measuring and the trial
    with started(write_sweep(tmp_path / "sweep.yaml", sweep)) as process:
        watch(process)
        assert process.returncode == 0, progress_of(process)
        check_is_private_and_quiet(process, tmp_path / "train/tiny", on_train=True)
    assert not list((tmp_path / "train/tiny").glob("checkpoints/*"))
    pd.testing.assert_frame_equal(figures(tmp_path / "plain/tiny"), figures(tmp_path / "train/tiny"))
    assert figures(tmp_path / "train/tiny").status.tolist() == ["ok"] * 4
    first, second = (tmp_path / runner / "tiny/best/lethevit/model.safetensors" for runner in ("plain", "train"))
    assert first.read_bytes() == second.read_bytes()


def test_a_continual_job_on_ray_train_gives_the_record_of_a_plain_call(tmp_path):
    changes = "seeds.final=[]", "methods.er.suppress=at_once", "methods.er.epochs=2"
    run_here(continual_sweep(tmp_path, *changes))
    sweep = continual_sweep(tmp_path, "name=on_ray", "resources.runner=train", *changes)
    run_here(sweep, stop_after=1)  # measures the reference
    result = command(write_sweep(tmp_path / "sweep.yaml", sweep))
    assert result.returncode == 0, result.stderr
    pd.testing.assert_frame_equal(figures(tmp_path / "tiny"), figures(tmp_path / "on_ray"))
    first, second = (tmp_path / name / "best/er/model.safetensors" for name in ("tiny", "on_ray"))
    assert first.read_bytes() == second.read_bytes()


def test_ctrl_c_keeps_what_is_finished_and_the_same_command_goes_on(tmp_path):
    sweep = tiny_sweep(tmp_path, "search.trials=8", "methods.ft.epochs=30")
    file, records = write_sweep(tmp_path / "sweep.yaml", sweep), tmp_path / "tiny/records"
    with started(file) as process:
        watch(process, until=lambda: len(list(records.glob("*.json"))) >= 5)
        os.killpg(process.pid, signal.SIGINT)
        progress = progress_of(process)
        check_is_private_and_quiet(process, tmp_path / "tiny", on_train=False)
    assert process.returncode == 130, progress
    assert ("Traceback" in progress, " left]" in progress) == (False, True)
    kept = {path: path.read_bytes() for path in records.glob("*.json")}
    assert 5 <= len(kept) < 24

    run_here(sweep)
    assert {path: path.read_bytes() for path in kept} == kept
    assert figures(tmp_path / "tiny").status.tolist() == ["ok"] * 24

    (tmp_path / "tiny/ray.log").unlink()
    printed = command(file).stdout
    assert "Nothing is left to train" in printed
    assert printed.splitlines()[-2].endswith(f"tensorboard --logdir {tmp_path}/tiny/tensorboard")
    assert not (tmp_path / "tiny/ray.log").exists()


def test_an_interrupted_train_job_goes_on_from_its_checkpoint(references, tmp_path):
    settings = "name=other", "seeds.final=[]", "methods={ft: {epochs: 600}}"
    whole, resumed = (shutil.copytree(references, tmp_path / name) for name in ("whole", "resumed"))
    run_here(tiny_sweep(whole, *settings))
    run_here(tiny_sweep(resumed, *settings), stop_after=1)  # measures the references
    file = write_sweep(tmp_path / "sweep.yaml", tiny_sweep(resumed, *settings, "resources.runner=train"))
    with started(file) as process:
        watch(process, until=lambda: any(resumed.glob("other/tensorboard/running/ft*")))
        os.killpg(process.pid, signal.SIGINT)
        progress = progress_of(process)
    assert process.returncode == 130, progress
    checkpoints = list(resumed.glob("other/checkpoints/*/*/state.pt"))
    assert checkpoints
    for path in checkpoints:  # A job that began anew would not carry this clock over.
        torch.save(torch.load(path) | {"seconds": 10_000.0}, path)

    done = command(file, "--set", "resources.runner=actor")  # either runner can go on from it
    assert done.returncode == 0, done.stderr
    assert not list(resumed.glob("other/checkpoints/*"))
    assert load_results(resumed / "other").trials.query("method == 'ft'").seconds.item() > 10_000
    pd.testing.assert_frame_equal(figures(whole / "other"), figures(resumed / "other"))


def test_a_killed_worker_is_replaced_own_code_needs_no_file_and_only_diverging_gives_exit_1(references, tmp_path):
    storage = shutil.copytree(references, tmp_path / "runs")
    # An actor shows a job as running only after some seconds, which this one must outlast on any machine.
    methods = "methods={ft: {epochs: 600}, wild: {type: ft, lr: 1e30}}"
    own = "methods.own={type: 'mine:Shrink', factor: {values: [0, 0.5]}}"
    sweep = tiny_sweep(storage, "name=other", "seeds.final=[]", methods, own)
    (tmp_path / "mine.py").write_text(OWN)
    with started(write_sweep(tmp_path / "sweep.yaml", sweep)) as process:
        watch(process, until=lambda: any(storage.glob("other/tensorboard/running/ft*")))
        workers = [one for one in process.children(recursive=True) if one.name().startswith("ray::Implicit")]
        assert workers
        for worker in workers:
            worker.kill()
        assert "ft" not in set(load_results(storage / "other").trials.method)
        watch(process)
        progress = progress_of(process)
    assert process.returncode == 1
    assert "ft #0, search seed 0: its worker was lost, so it goes on elsewhere." in progress
    assert progress.splitlines()[-1] == "error: wild has no usable trial: 1 diverged."
    assert load_results(storage / "other").summary.status.tolist()[-3:] == ["ok", "no_winner", "ok"]
    rows = load_results(storage / "other").trials.query("method == 'own'").set_index("params/factor")
    assert rows.status.to_dict() == {0: "failed", 0.5: "ok"}
    assert rows.error.dropna().tolist() == ["ZeroDivisionError: float division by zero"]
    assert (storage / "other/best/own/mine.py").read_text() == OWN
    run_here(tiny_sweep(storage, "seeds.final=[]", "methods={ft: {epochs: 600}}"))
    plain, on_actor = (storage / name / "best/ft/model.safetensors" for name in ("tiny", "other"))
    assert plain.read_bytes() == on_actor.read_bytes()
