"""Limits the jobs handed to Ray while the cluster grows and shrinks, and reports when none can start."""

import logging
import time
from collections.abc import Callable, Sequence

from lethe_ray.errors import counted
from lethe_ray.executors.ray.autoscaler import Reason, autoscaler_reasons
from lethe_ray.executors.resources import Node, ResourcePlan

logger = logging.getLogger(__name__)
_POLL_SECONDS = 2
_GROWING_SECONDS = 900
_STARTING_SECONDS = 120
_REMIND_SECONDS = 300
_POLL_WHILE_WAITING_SECONDS = 10
_POLL_WHILE_WORKING_SECONDS = 60
_AUTOSCALER_REACTS_SECONDS = 60
_BILLED = "In a cloud, the head is billed for as long as this lasts. `ray down` ends it, and finished runs are kept."


class Capacity:
    """Counts the workers of issued jobs. Ray gives a job all its workers or none, so waiting jobs block no others."""

    def __init__(
        self,
        resource_plan: ResourcePlan,
        nodes: Callable[[], Sequence[Node]],
        *,
        elastic: bool,
        reasons: Callable[[], Sequence[Reason]] = autoscaler_reasons,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.max_workers = resource_plan.max_workers(nodes())
        self._resource_plan, self._nodes, self.elastic, self._clock = resource_plan, nodes, elastic, clock
        self._reporter = WaitReporter(reasons, clock)
        self._refresh_at = self._growing_until = 0.0
        self._last_work = clock()
        self._workers: dict[str, int] = {}
        self._begun: set[str] = set()

    @property
    def has_room(self) -> bool:
        """Whether to issue another job. An autoscaler reacts only to waiting jobs, so a cluster always gets one extra.

        While it grows, as many wait as run. More would be proposed before the sampler has seen the others' results.
        """
        ahead = max(1, self.max_workers * (self._clock() < self._growing_until)) if self.elastic else 0
        return not self._workers or sum(self._workers.values()) < self.max_workers + ahead

    def issued(self, job: str, workers: int) -> None:
        self._workers[job] = workers

    def begun(self, job: str) -> None:
        self._begun.add(job)

    def ended(self, job: str) -> None:
        del self._workers[job]
        self._begun.discard(job)
        self._last_work = self._clock()

    def refresh(self) -> None:
        now = self._clock()
        if now < self._refresh_at:
            return
        self._refresh_at = now + _POLL_SECONDS
        nodes = self._nodes()
        if (max_workers := self._resource_plan.max_workers(nodes)) != self.max_workers:
            if max_workers > self.max_workers:
                self._growing_until = now + _GROWING_SECONDS
            logger.info("The cluster now has room for %s.", counted(max_workers, "worker"))
            self.max_workers, self._last_work = max_workers, now
        if self._begun or not self._workers:
            self._last_work = now
        if not self.elastic:
            return
        workers = min(self._workers.values(), default=0)
        if not self._begun and (workers > max_workers or now - self._last_work >= _STARTING_SECONDS):
            self._reporter.waiting(self._resource_plan.need(workers), nodes, held=workers <= max_workers)
        else:
            self._reporter.working()


class WaitReporter:
    """Logs when a wait begins, when the autoscaler has a new reason, and otherwise every five minutes."""

    def __init__(self, reasons: Callable[[], Sequence[Reason]], clock: Callable[[], float] = time.monotonic) -> None:
        self._reasons, self._clock = reasons, clock
        self._waiting_since: float | None = None
        self._poll_at = self._remind_at = 0.0
        self._logged_in_wait: set[Reason] = set()
        self._logged_ever: set[Reason] = set()

    def waiting(self, need: str, nodes: Sequence[Node], *, held: bool = False) -> None:
        """Log the wait if due. Call it often while no job can start. `held` means that other work fills the cluster."""
        now = self._clock()
        if self._waiting_since is None:
            self._waiting_since = self._poll_at = self._remind_at = now
        if now < self._poll_at:
            return
        self._poll_at = now + _POLL_WHILE_WAITING_SECONDS
        waited = now - self._waiting_since
        reasons = [one for one in self._reasons() if not one.is_tentative or waited >= _AUTOSCALER_REACTS_SECONDS]
        if now >= self._remind_at:
            self._logged_in_wait.clear()
        elif self._logged_in_wait.issuperset(reasons):
            return
        self._remind_at = now + _REMIND_SECONDS
        self._logged_in_wait.update(reasons)
        self._logged_ever.update(reasons)
        cpus, gpus = int(sum(node.cpus for node in nodes)), int(sum(node.gpus for node in nodes))
        size = f"{counted(cpus, 'core')} and {counted(gpus, 'GPU')} on {counted(len(nodes), 'node')}"
        headline = f"Waiting for {need}. The cluster has {size}."
        if held:
            headline += " Other work holds them."
        if waited >= 60:
            headline += f" This has lasted {counted(int(waited // 60), 'minute')}."
        logger.warning("\n  ".join([headline, *(one.text for one in reasons), _BILLED]))

    def working(self) -> None:
        """End any wait, and log once each failure that keeps the cluster small. Call it often while jobs run."""
        now = self._clock()
        self._waiting_since = None
        if now < self._poll_at:
            return
        self._poll_at = now + _POLL_WHILE_WORKING_SECONDS
        if failures := [one for one in self._reasons() if one.is_failure and one not in self._logged_ever]:
            self._logged_ever.update(failures)
            headline = "The sweep goes on, but the cluster cannot grow."
            logger.warning("\n  ".join([headline, *(one.text for one in failures)]))
