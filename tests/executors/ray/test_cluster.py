"""Sweeps that join a real cluster of several nodes on this machine. Its GPUs are logical: Ray counts them, no more."""

import json
import shutil
import socket
import subprocess

import logical_cluster
import pandas as pd
import pytest
import safetensors.torch
import torch
from running import figures, has_said, progress_of, started, wait_for, watch
from s3_server import free_ports
from support import run_here, tiny_sweep, write_sweep

from lethe_ray import InputError, SweepError, run_sweep

FAILING = """
from lethe_ray.methods import OneShotMethod, Recipe, fit_images


class OnSecondWorker(OneShotMethod, Recipe):
    data_parallel = True

    def unlearn(self, model, forget, retain, context):
        1 / context.distributed.is_main_process
        fit_images(model, retain, self, context)
"""
WAITING = """
import os, time
from pathlib import Path
from lethe_ray.methods import OneShotMethod


class Waits(OneShotMethod):
    folder: str
    knob: float = 0

    def unlearn(self, model, forget, retain, context):
        Path(self.folder, f"began{os.getpid()}").touch()
        while not Path(self.folder, "go").exists():
            time.sleep(0.2)
"""


def environments(folder, method):
    records = [json.loads(path.read_text()) for path in (folder / "records").iterdir()]
    return [record["environment"] for record in records if record["method"] == method]


def test_a_sweep_follows_a_cluster_from_zero_shares_its_gpus_and_outlives_a_node(references, tmp_path):
    storage = shutil.copytree(references, tmp_path / "runs")
    settings = (
        "name=other",
        "seeds.final=[]",
        f"methods={{ft: {{type: 'mine:Waits', folder: '{tmp_path}', knob: {{min: 0, max: 1}}}}}}",
        "search.trials=4",
    )
    (tmp_path / "mine.py").write_text(WAITING)
    file = write_sweep(tmp_path / "sweep.yaml", tiny_sweep(storage, *settings, "resources.gpus_per_trial=0.5"))
    with logical_cluster.running() as cluster:
        with started(file, "--address", cluster.address) as process:
            watch(
                process,
                until=has_said(process, "Waiting for 1 worker with 1 core and 0.5 GPU. The cluster has 0 cores"),
            )
            watch(process, until=has_said(process, "This cluster has no autoscaler."))
            cluster.ask("add", {"num_cpus": 3, "num_gpus": 1})
            watch(process, until=lambda: len(list(tmp_path.glob("began*"))) == 2)
            assert cluster.ask("look") == [1, 0]  # two jobs share the card, though there are cores for three
            cluster.ask("kill", 0)
            watch(process, until=has_said(process, "room for 0 workers"))
            (tmp_path / "go").touch()
            cluster.ask("add", {"num_cpus": 2, "num_gpus": 1})
            watch(process)
        progress = progress_of(process)
        assert process.returncode == 0, progress
        assert progress.count("its worker was lost") >= 2
        assert progress.count("PyTorch finds none. Jobs there use the CPU.") == 1
        assert figures(storage / "other").status.tolist() == ["ok"] * 7
        assert {(one["visible_gpus"], one["device"]) for one in environments(storage / "other", "ft")} == {("0", "cpu")}
        wait_for(lambda: cluster.ask("look") == [2, 1])

        if shutil.which("unshare") and not subprocess.run(["unshare", "-Urm", "true"], check=False).returncode:
            own_disk = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', storage]
            with started(file, "--address", cluster.address, wrapper=own_disk) as process:
                watch(process)
            assert process.returncode == 2
            assert f"does not see this driver's {storage}/other" in progress_of(process)
            assert "training" not in progress_of(process)


@pytest.mark.slow
def test_two_workers_on_two_gpus_give_the_result_of_one_and_an_error_in_either_fails_the_trial(tmp_path):
    (tmp_path / "mine.py").write_text(FAILING)
    settings = (
        "seeds.final=[]",
        "methods={rl: {epochs: 2}, iu: {}}",
        "scenario.training={lr: 0.05, epochs: 4, augment: true}",
    )
    run_here(tiny_sweep(tmp_path / "one", *settings))
    run_here(tiny_sweep(tmp_path / "two", *settings, "methods.rl=null"))
    sweep = tiny_sweep(
        tmp_path / "two", *settings, "resources.workers_per_trial=2", "methods.own.type=mine:OnSecondWorker"
    )
    with logical_cluster.running() as cluster:
        with started(write_sweep(tmp_path / "sweep.yaml", sweep), "--address", cluster.address) as process:
            watch(process, until=has_said(process, "Waiting for a first worker"))
            # A second team does not fit, and must not block the first.
            cluster.ask("add", {"num_cpus": 3, "num_gpus": 3})
            watch(process)
            printed = process.stdout.read()
        wait_for(lambda: cluster.ask("look") == [3, 3])
    assert "1 at a time on Ray Train, each with 2 workers with 1 core and 1 GPU each" in progress_of(process)
    assert process.said[-1].startswith("error: own has no usable trial: 1 failed. One error was: ZeroDivisionError")
    assert "these cannot split a batch, and run on one worker: iu." in printed
    assert {address.removeprefix("::ffff:") for address in process.addresses} == {"127.0.0.1"}
    assert environments(tmp_path / "two/tiny", "rl")[0]["workers"] == 2
    one, two = (
        figures(tmp_path / name / "tiny").query("method != 'own'").filter(regex="acc|mia|kl_")
        for name in ("one", "two")
    )
    pd.testing.assert_frame_equal(one, two, atol=1e-4)
    exports = (tmp_path / name / "tiny/best/rl/model.safetensors" for name in ("one", "two"))
    torch.testing.assert_close(*map(safetensors.torch.load_file, exports), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("127.0.0.1:{port}", "Connection refused"),
        ("127.0.0.1", "no HOST:PORT"),
        ("127.0.0.1:port", "integer"),
        ("ray://127.0.0.1:{port}", "not through Ray Client"),
    ],
)
def test_an_address_that_leads_nowhere_is_refused_before_anything_is_written(tmp_path, address, cause):
    with pytest.raises(InputError, match=f"cannot join the Ray cluster at .*{cause}") as caught:
        run_sweep(tiny_sweep(tmp_path), address=address.format(port=free_ports(1)[0]))
    assert (isinstance(caught.value, SweepError), list(tmp_path.iterdir())) == (True, [])


def test_a_port_on_which_something_else_listens_is_refused(s3, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for address in (f"127.0.0.1:{silent.getsockname()[1]}", s3.url.removeprefix("http://")):
            with pytest.raises(InputError, match="what listens there is not Ray's head"):
                run_sweep(tiny_sweep(tmp_path), address=address)
