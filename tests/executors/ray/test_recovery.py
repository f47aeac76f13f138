"""Real faults, done to a sweep on a real Ray."""

import io
import json
import shlex
import shutil
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from running import figures, has_said, progress_of, started, wait_for, watch
from s3_server import SECRET, free_ports
from support import run_here, tiny_sweep, write_sweep

from lethe_ray import load_results
from lethe_ray.storage import Folder

LONG_REFERENCES = (
    "scenario.training.epochs=200",
    "seeds.final=[]",
    "methods={ft: {epochs: 1, lr: {values: [0.01, 0.1]}}}",
)


def test_a_sweep_on_s3_outlives_sigkill_and_an_outage_and_tensorboard_follows_it(s3, tmp_path):
    file, storage = write_sweep(tmp_path / "sweep.yaml", tiny_sweep(s3.prefix, *LONG_REFERENCES)), Folder.at(s3.prefix)

    def stored(ending):
        return [name for name in storage.files() if name.endswith(ending)]

    def only_unfinished_checkpoints():
        finished = {name.split("/")[1] for name in stored("reference.json")}
        return finished and [name for name in stored("state.pt") if name.split("/")[2] not in finished]

    with started(file) as first:
        watch(first, until=only_unfinished_checkpoints)
        # Ray's processes must end by themselves. Its two agents first try for a minute to report to the dead head.
        agents = {one for one in first.family if one.is_running() and "Agent" in " ".join(one.cmdline())}
        first.family -= agents
        first.kill()
    finished = {name: storage.read(name) for name in stored("reference.json")}
    for name in (unfinished := only_unfinished_checkpoints()):  # A job that began anew would not carry this clock over.
        torch.save(torch.load(io.BytesIO(storage.read(name))) | {"seconds": 10_000.0}, content := io.BytesIO())
        storage.write(name, content.getvalue())

    printed, (port,) = next(line for line in first.said if "tensorboard" in line).partition(": ")[2], free_ports(1)
    options = f"--host 127.0.0.1 --port {port} --reload_interval 1"
    # With botocore's own retries, chance would decide whether TensorBoard's own client outlives a short outage.
    line = ["env", "AWS_MAX_ATTEMPTS=1", *shlex.split(f"{printed} {options}")]

    def shown():
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/data/runs") as response:
            return " ".join(json.load(response))
        return ""

    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as board, started(file) as second:
        try:
            watch(second, until=lambda: has_said(second, "Jobs run")() and shown())
            assert "ft/" not in shown()
            s3.kill()
            pause = iter(range(20, -1, -1))
            watch(second, until=lambda: not next(pause))
            s3.start_gateway()
            watch(second)
            assert second.returncode == 0, progress_of(second)
            wait_for(lambda: shown().count("ft/") == 2 and "running/" not in shown())
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/data/plugin/pareto/sweep") as response:
                assert [trial["status"] for trial in json.load(response)["data"]["trials"]] == ["ok", "ok"]
        finally:
            board.kill()

    assert {name: storage.read(name) for name in finished} == finished
    resumed = [name for name in stored("reference.json") if json.loads(storage.read(name))["seconds"] > 10_000]
    assert {name.split("/")[1] for name in resumed} == {name.split("/")[2] for name in unfinished}
    assert stored("state.pt") == stored("driver.json") == []
    assert [path for path, content in s3.contents(s3.prefix).items() if SECRET.encode() in content] == []
    assert figures(f"{s3.prefix}/tiny").status.tolist() == ["ok"] * 5
    assert (len(agents), psutil.wait_procs(agents, timeout=90)[1]) == (2, [])


@pytest.mark.slow
def test_a_full_disk_stops_the_sweep_with_its_cause_and_fails_no_trial(references, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    disk, copy = tmp_path / "disk", tmp_path / "copy"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=16m none "$0" && cp -r "$FROM"/. "$0" && "$@"; s=$?; cp -r "$0" "$TO"; exit $s'
    wrapper = ["env", f"FROM={references}", f"TO={copy}", "unshare", "-Urm", "sh", "-c", script, disk]
    settings = (
        "name=other",
        "seeds.final=[]",
        "methods={ft: {epochs: 30, lr: {min: 1e-3, max: 0.1}}}",
        "search.trials=12",
    )
    with started(write_sweep(tmp_path / "sweep.yaml", tiny_sweep(disk, *settings)), wrapper=wrapper) as process:
        watch(process, until=has_said(process, "ft #"))
        with (
            pytest.raises(OSError, match="No space"),
            Path(f"/proc/{process.pid}/root{disk}/filler").open("wb", 0) as filler,
        ):
            filler.writelines([bytes(4096)] * 5000)
        watch(process)
    assert process.returncode == 1
    assert "Traceback" not in progress_of(process)
    assert "No space left on device). Run it again to go on from here." in process.said[-1]
    before = load_results(copy / "other").trials
    assert (set(before.status), 3 < len(before) < 15) == ({"ok"}, True)
    assert len(run_here(tiny_sweep(copy, *settings))[1]) == 15 - len(before)
    after = load_results(copy / "other").trials.set_index("record")
    assert after.seconds[before.record].tolist() == before.seconds.tolist()
