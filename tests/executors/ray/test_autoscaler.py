"""The slow tests run Ray's own autoscaler, on a cloud that refuses or fails as it is told."""

import json
import shutil
import time
from types import SimpleNamespace

import pytest
import ray._private.worker
import simulated_cloud
from running import figures, has_said, progress_of, started, watch
from support import tiny_sweep, write_sweep

from lethe_ray.executors.ray.autoscaler import Event, autoscaler_reasons, from_version_1, read_events

QUOTA = (
    "The autoscaler cannot launch a node of type gpu (MaxSpotInstanceCountExceeded: Max spot instance count exceeded). "
    'In AWS Service Quotas, raise "All G and VT Spot Instance Requests"'
)
LAUNCH_FAILED = "Failed to launch 1 node(s) of type gpu."
SET_UP_FAILED = "Removing 1 nodes of type gpu (launch failed)."
INFEASIBLE = "Error: No available node types can fulfill resource request {'CPU': 9.0}. Add suitable node types"


def status(age=0, refused_ago=None, code="InsufficientInstanceCapacity"):
    record = {
        "is_available": refused_ago is None,
        "last_checked_timestamp": time.time() - (refused_ago or 0),
        "unavailable_node_information": {"category": code, "description": "Not\nnow."},
    }
    report = {"active_nodes": {"head": 1}, "pending_nodes": [], "pending_launches": {}}
    report["node_availability_summary"] = {"node_availabilities": {"gpu": record}}
    return {"time": time.time() - age, "autoscaler_report": report}


@pytest.mark.parametrize(
    ("report", "events", "words"),
    [
        (None, [], "No autoscaler is reporting"),
        ({"age": 200, "refused_ago": 200}, [], "No autoscaler is reporting"),
        ({"refused_ago": 9}, [], "(InsufficientInstanceCapacity: Not now). AWS has no such instance free."),
        ({"refused_ago": 9, "code": "VcpuLimitExceeded"}, [], "Running On-Demand G and VT instances"),
        ({"refused_ago": 9, "code": "Novel"}, [], "(Novel: Not now). `ray monitor`"),
        ({"refused_ago": 900}, [], "is starting no node"),
        ({}, [Event(900, INFEASIBLE), Event(900, LAUNCH_FAILED)], "is starting no node"),
        ({}, [Event(20, LAUNCH_FAILED), Event(9, "Adding 1 node(s) of type gpu.")], "is starting no node"),
        ({}, [Event(900, SET_UP_FAILED), Event(500, SET_UP_FAILED)], "its set-up failed"),
        ({}, [Event(900, SET_UP_FAILED), Event(500, "Resized to 4 CPUs, 1 GPUs.")], "is starting no node"),
    ],
)
def test_only_what_still_holds_is_a_reason(report, events, words):
    (reason,) = from_version_1({} if report is None else status(**report), events)
    assert words in reason.text


def test_the_end_of_a_long_event_log_is_read_even_while_it_is_written(tmp_path):
    file = tmp_path / "events.log"
    assert read_events(file) == []
    lines = [json.dumps({"timestamp": str(int(time.time()) - 50), "message": f"{number}"}) for number in range(9000)]
    file.write_text("\n".join(lines)[:-5])
    events = read_events(file)
    assert (events[-1].message, events[-1].age) == ("8998", pytest.approx(50, abs=10))
    assert 500 < len(events) < 2000


@pytest.mark.parametrize(("node", "cause"), [(None, "Ray is not connected"), (SimpleNamespace(), "has no attribute")])
def test_a_state_that_cannot_be_read_is_a_reason_and_no_error(monkeypatch, node, cause):
    monkeypatch.setattr(ray._private.worker.global_worker, "node", node)
    (reason,) = autoscaler_reasons()
    assert ("state cannot be read" in reason.text, cause in reason.text, reason.is_failure) == (True, True, False)


def gives(cluster, words):
    deadline = time.monotonic() + 90
    while not any(words in text for text in cluster.ask("reasons")):
        assert time.monotonic() < deadline, cluster.ask("reasons")
        time.sleep(0.5)


@pytest.mark.slow
def test_a_sweep_that_waits_quotes_the_spot_quota_and_runs_once_a_worker_comes(references, tmp_path):
    storage = shutil.copytree(references, tmp_path / "runs")
    sweep = tiny_sweep(storage, "name=other", "seeds.final=[]", "methods={ft: {epochs: 1}}")
    with (
        simulated_cloud.running(tmp_path, "quota") as cluster,
        started(write_sweep(tmp_path / "sweep.yaml", sweep), "--address", cluster.address) as process,
    ):
        watch(process, until=has_said(process, QUOTA))
        cluster.ask("add", {"num_cpus": 1})
        watch(process)
    lines = progress_of(process).splitlines()
    assert process.returncode == 0, lines
    before, _, after = next(lines[index - 1 : index + 2] for index, line in enumerate(lines) if QUOTA in line)
    assert (before.startswith("Waiting for a first worker"), "the head is billed" in after) == (True, True)
    assert set(figures(storage / "other").status) == {"ok"}


@pytest.mark.slow
def test_each_way_in_which_the_autoscaler_brings_no_worker_is_told_apart(tmp_path):
    with simulated_cloud.running(tmp_path, "no credentials") as cluster:
        gives(cluster, "is starting no node")
        cluster.ask("request", {"CPU": 1, "GPU": 1})
        gives(cluster, "cannot launch a node of type gpu (it gives no cause). `ray monitor`")
        cluster.state.write_text("quota")
        gives(cluster, QUOTA)
        cluster.state.write_text("booting")
        gives(cluster, "The autoscaler is starting 1 node of type gpu (waiting-for-ssh).")
        assert QUOTA not in "".join(cluster.ask("reasons"))
        cluster.state.write_text("broken set-up")
        gives(cluster, "A node of type gpu started, but its set-up failed")
        cluster.ask("request", {"CPU": 9})
        gives(cluster, "no node type that can fulfill resource request {'CPU': 9.0}. Lower `resources`")
        cluster.ask("stop autoscaler")
        gives(cluster, "The autoscaler has stopped")


@pytest.mark.slow
def test_autoscaler_v2_of_another_cluster_is_read_too(tmp_path):
    with simulated_cloud.running(tmp_path, "quota", version=2) as cluster:
        cluster.ask("request", {"CPU": 1, "GPU": 1})
        gives(cluster, "cannot launch a node of type gpu (it gives no cause)")
        cluster.state.write_text("booting")
        gives(cluster, "The autoscaler is starting 1 node of type gpu (setting-up).")
        cluster.ask("request", {"CPU": 9})
        gives(cluster, "no node type that can fulfill")
