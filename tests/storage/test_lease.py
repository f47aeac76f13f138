import json
import os
import subprocess
import threading
import time

import pytest
from support import run_here, tiny_sweep

from lethe_ray import SweepError, run_sweep
from lethe_ray.storage import Folder
from lethe_ray.storage import lease as module
from lethe_ray.storage.lease import FILE, Lease


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "BEAT_SECONDS", 0.25)
    return Folder.at(tmp_path / "tiny")


def test_a_second_driver_is_refused_and_changes_nothing(folder, tmp_path):
    run_here(tiny_sweep(tmp_path, "methods={ft: {epochs: 1}}", "seeds.final=[]"))
    before = {name: folder.read(name) for name in folder.files()}
    with Lease(folder).held() as first:
        with pytest.raises(SweepError, match=f"is being run by process {os.getpid()} on "):
            run_sweep(tiny_sweep(tmp_path))
        assert run_sweep(tiny_sweep(tmp_path), dry_run=True).location == folder.location
        assert first.claim.holds()
    assert {name: folder.read(name) for name in folder.files()} == before


@pytest.mark.parametrize("left", ["here", "elsewhere", "damaged"])
def test_the_mark_of_a_dead_driver_is_taken_over(folder, left, log):
    with subprocess.Popen(["true"]) as ended:
        mark = {"token": "old", "pid": ended.pid, "machine": module._machine() if left == "here" else "other"}
    folder.write(FILE, b"{" if left == "damaged" else json.dumps(mark).encode())
    with Lease(folder).held() as lease:
        assert lease.claim.holds()
    assert (len(log.messages), folder.files()) == (left != "here", [])  # on this machine there is no need to watch


def test_of_two_that_take_over_at_once_one_goes_on(folder):
    folder.write(FILE, b"{}")
    outcomes, both = [], threading.Barrier(2, timeout=60)

    def take():
        try:
            with Lease(folder).held():
                outcomes.append("held")
                both.wait()
        except SweepError:
            outcomes.append("refused")
            both.wait()

    threads = [threading.Thread(target=take) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert sorted(outcomes) == ["held", "refused"]


def test_a_driver_that_was_taken_over_stops_and_leaves_the_new_mark(folder):
    with Lease(folder).held() as lease:
        deadline = time.monotonic() + 60
        while not lease.lost and time.monotonic() < deadline:
            folder.write(FILE, b'{"token": "new"}')
            time.sleep(0.05)
        with pytest.raises(SweepError, match="another driver has taken over"):
            lease.check()
    assert folder.read(FILE) == b'{"token": "new"}'
