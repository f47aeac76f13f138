"""Tells the user, again and again, that a sweep is waiting for workers, and why."""

import logging
import time
from collections.abc import Callable, Sequence

from lethe_ray.errors import counted
from lethe_ray.executors.ray.autoscaler import Reason
from lethe_ray.executors.resources import Node

logger = logging.getLogger(__name__)
_REMIND_SECONDS = 300
_POLL_WHILE_WAITING_SECONDS = 10
_POLL_WHILE_WORKING_SECONDS = 60
_AUTOSCALER_REACTS_SECONDS = 60
_BILLED = "In a cloud, the head is billed for as long as this lasts. `ray down` ends it, and finished runs are kept."


class WaitReporter:
    """Speaks when a wait begins, when the autoscaler has a new reason, and otherwise every five minutes."""

    def __init__(self, reasons: Callable[[], Sequence[Reason]], clock: Callable[[], float] = time.monotonic) -> None:
        self._reasons, self._clock = reasons, clock
        self._waiting_since: float | None = None
        self._poll_at = self._remind_at = 0.0
        self._said_in_wait: set[Reason] = set()
        self._said_ever: set[Reason] = set()

    def waiting(self, need: str, nodes: Sequence[Node], *, held: bool = False) -> None:
        """Call it often while no job can start. `held` means that the cluster has room, which other work is using."""
        now = self._clock()
        if self._waiting_since is None:
            self._waiting_since = self._poll_at = self._remind_at = now
        if now < self._poll_at:
            return
        self._poll_at = now + _POLL_WHILE_WAITING_SECONDS
        waited = now - self._waiting_since
        reasons = [one for one in self._reasons() if not one.is_tentative or waited >= _AUTOSCALER_REACTS_SECONDS]
        if now >= self._remind_at:
            self._said_in_wait.clear()
        elif self._said_in_wait.issuperset(reasons):
            return
        self._remind_at = now + _REMIND_SECONDS
        self._said_in_wait.update(reasons)
        self._said_ever.update(reasons)
        headline = f"Waiting for {need}. The cluster has {_size(nodes)}."
        if held:
            headline += " Other work holds them."
        if waited >= 60:
            headline += f" This has lasted {counted(int(waited // 60), 'minute')}."
        logger.warning("\n  ".join([headline, *(one.text for one in reasons), _BILLED]))

    def working(self) -> None:
        """Call it often while jobs run. It ends a wait, and names once each failure that keeps the cluster small."""
        now = self._clock()
        self._waiting_since = None
        if now < self._poll_at:
            return
        self._poll_at = now + _POLL_WHILE_WORKING_SECONDS
        if failures := [one for one in self._reasons() if one.is_failure and one not in self._said_ever]:
            self._said_ever.update(failures)
            logger.warning(
                "\n  ".join(["The sweep goes on, but the cluster cannot grow.", *(one.text for one in failures)])
            )


def _size(nodes: Sequence[Node]) -> str:
    cpus, gpus = int(sum(node.cpus for node in nodes)), int(sum(node.gpus for node in nodes))
    return f"{counted(cpus, 'core')} and {counted(gpus, 'GPU')} on {counted(len(nodes), 'node')}"
