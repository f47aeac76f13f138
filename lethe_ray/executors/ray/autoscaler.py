"""Asks Ray's autoscaler why no worker is starting, and suggests a remedy.

Only the autoscaler's event log records infeasible requests and failed set-ups, and only the head can read it.
"""

import json
import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lethe_ray.errors import counted, last_line, one_line

_RECENT_SECONDS = 120
"""The autoscaler reports every 5 s, retries a launch as often, and repeats an infeasible request every 30 s."""
_EVENT_BYTES = 2**16
_LOGS = "`ray monitor` with the cluster's file shows its log."
_QUOTA = (
    'In AWS Service Quotas, raise "{}" for this region (for G instances; each family has its own quota). '
    "It counts the vCPUs of all workers, and is 0 in a new account."
)
_NO_CAPACITY = "AWS has no such instance free. Wait, or change InstanceType or the region in the cluster's file."
_NOT_ALLOWED = "The head's role may not start this instance. Deploy cluster/roles.yaml, and check IamInstanceProfile."
_EC2_REMEDIES = {
    "MaxSpotInstanceCountExceeded": _QUOTA.format("All G and VT Spot Instance Requests"),
    "VcpuLimitExceeded": _QUOTA.format("Running On-Demand G and VT instances"),
    "InsufficientInstanceCapacity": _NO_CAPACITY,
    "UnfulfillableCapacity": _NO_CAPACITY,
    "SpotMaxPriceTooLow": _NO_CAPACITY,
    "UnauthorizedOperation": _NOT_ALLOWED,
    "AuthFailure": _NOT_ALLOWED,
}


@dataclass(frozen=True)
class Reason:
    """An explanation of a wait. Only the topic is compared, since a cloud's error texts quote the request."""

    topic: str
    text: str = field(compare=False)
    is_failure: bool = False
    """Whether the autoscaler is failing to add the nodes that it should."""
    is_tentative: bool = False
    """Whether it would also be true early in any wait, before the autoscaler has reacted."""


@dataclass(frozen=True)
class Event:
    age: float
    """The age in seconds."""
    message: str


_ABSENT = Reason(
    "absent", "This cluster has no autoscaler. Add a node with `ray start --address`, or lower `resources`."
)
_SILENT = Reason("silent", f"No autoscaler is reporting. If there should be one, {_LOGS}", is_tentative=True)
_IDLE = Reason(
    "idle",
    "The autoscaler is starting no node. If the cluster is at its max_workers, raise that or lower `resources`.",
    is_tentative=True,
)


def autoscaler_reasons() -> list[Reason]:
    """Return what the connected cluster's autoscaler is doing about waiting jobs. This never raises."""
    try:
        from lethe_ray.executors.ray.compat import autoscaler_state  # imports Ray

        crash, status, event_log = autoscaler_state()
        if crash:
            text = f"The autoscaler has stopped ({_quoted(last_line(crash))}). Run `ray up` again. {_LOGS}"
            return [Reason("crashed", text, is_failure=True)]
        return (from_version_1 if isinstance(status, dict) else _from_version_2)(status, read_events(event_log))
    except Exception as error:  # these are Ray's internals, and a sweep must not depend on them
        return [Reason("unreadable", f"The autoscaler's state cannot be read ({one_line(error)}). Try `ray status`.")]


def read_events(path: Path) -> list[Event]:
    """Return the last events of the autoscaler's log, oldest first, or none if this machine does not have it."""
    events = []
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _EVENT_BYTES))
        for line in file:
            with suppress(ValueError):  # the first line and the last may be cut
                event = json.loads(line)
                events.append(Event(time.time() - int(event["timestamp"]), event["message"]))
    return events


def from_version_1(status: dict[str, Any], events: list[Event]) -> list[Reason]:
    """Return the reasons in a report of autoscaler v1, which the shipped cluster files use."""
    report, now = status.get("autoscaler_report"), time.time()
    if not report or now - status["time"] > _RECENT_SECONDS:
        return [_SILENT]
    if _lacks_autoscaler(list(report["active_nodes"])):
        return [_ABSENT]
    refused = {
        node_type: "{category}: {description}".format_map(record["unavailable_node_information"])
        for node_type, record in report["node_availability_summary"]["node_availabilities"].items()
        if not record["is_available"] and now - record["last_checked_timestamp"] <= _RECENT_SECONDS
    }
    # An error that is not the cloud's answer, such as missing credentials, is left out of the report.
    last_launches = {
        found[2]: found[1]
        for event in events
        if event.age <= _RECENT_SECONDS
        and (found := re.fullmatch(r"(Failed to launch|Adding) \d+ node\(s\) of type (\S+)\.", event.message))
    }
    refused = {node_type: "" for node_type, outcome in last_launches.items() if outcome != "Adding"} | refused
    starting = Counter((node_type, stage) for _, node_type, stage in report["pending_nodes"])
    starting.update({(node_type, "launching"): count for node_type, count in report["pending_launches"].items()})
    return _reasons(refused, starting, events)


def _from_version_2(status: Any, events: list[Event]) -> list[Reason]:
    if _lacks_autoscaler([node.ray_node_type_name for node in (*status.active_nodes, *status.idle_nodes)]):
        return [_ABSENT]
    refused = {
        launch.ray_node_type_name: launch.details
        for launch in status.failed_launches
        if time.time() - launch.failed_ts_s <= _RECENT_SECONDS
    }
    starting = Counter((node.ray_node_type_name, "setting-up") for node in status.pending_nodes)
    for launch in status.pending_launches:
        starting[launch.ray_node_type_name, "launching"] += launch.count
    return _reasons(refused, starting, events)


def _lacks_autoscaler(node_types: list[str]) -> bool:
    """Detect a head without a cluster file. It still runs a monitor, in which each node's type is just its ID."""
    return bool(node_types) and all(re.fullmatch(r"(node_[0-9a-f]{56})?", name) for name in node_types)


def _reasons(refused: dict[str, str], starting: Counter[tuple[str, str]], events: list[Event]) -> list[Reason]:
    reasons = [_launch_failed(*pair) for pair in refused.items()]
    reasons += dict.fromkeys(_from_events(events))
    for (node_type, stage), count in starting.items():
        if not (stage == "launching" and node_type in refused):  # that is only the next attempt
            text = f"The autoscaler is starting {counted(count, 'node')} of type {node_type} ({stage})."
            reasons.append(Reason(f"{node_type} {stage}", text))
    return reasons or [_IDLE]


def _launch_failed(node_type: str, cause: str) -> Reason:
    code = next((code for code in _EC2_REMEDIES if code in cause), "")
    cause = _quoted(cause) or "it gives no cause"
    text = f"The autoscaler cannot launch a node of type {node_type} ({cause}). {_EC2_REMEDIES.get(code, _LOGS)}"
    return Reason(f"{node_type} refused {code}", text, is_failure=True)


def _from_events(events: list[Event]) -> Iterator[Reason]:
    resized = False
    for event in reversed(events):
        resized = resized or event.message.startswith("Resized to")
        # A set-up takes minutes to fail again, so its failure is reported until a node has joined or left.
        if not resized and (found := re.match(r"Removing \d+ nodes of type (\S+) \(launch failed\)", event.message)):
            text = (
                f"A node of type {found[1]} started, but its set-up failed, so the autoscaler ended it. "
                f"Each new attempt is billed too. {_LOGS}"
            )
            yield Reason(f"{found[1]} set-up failed", text, is_failure=True)
        found = re.search(r"No available node types can fulfill (.*?)(\. Add suitable|$)", event.message)
        if found and event.age <= _RECENT_SECONDS:
            text = (
                f"The autoscaler has no node type that can fulfill {_quoted(found[1])}. "
                "Lower `resources`, or give the cluster's file a larger node type."
            )
            yield Reason("infeasible", text)


def _quoted(text: str) -> str:
    return " ".join(text.split())[:300].rstrip(".")
