"""How many jobs to hand to Ray while the cluster grows and shrinks, and when to say that none can start."""

import logging
import time
from collections.abc import Callable, Sequence

from lethe_ray.errors import counted
from lethe_ray.executors.ray.autoscaler import Reason, autoscaler_reasons
from lethe_ray.executors.ray.waiting import WaitReporter
from lethe_ray.executors.resources import Node, ResourcePlan

logger = logging.getLogger(__name__)
_POLL_SECONDS = 2
_GROWING_SECONDS = 900
_STARTING_SECONDS = 120


class Capacity:
    """Counts workers. Ray gives a job all of its workers or none, so jobs that wait hold nothing that others need."""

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
        self._resource_plan, self._nodes, self._elastic, self._clock = resource_plan, nodes, elastic, clock
        self._reporter = WaitReporter(reasons, clock)
        self._refresh_at = self._growing_until = 0.0
        self._last_work = clock()
        self._workers: dict[str, int] = {}
        self._begun: set[str] = set()

    @property
    def has_room(self) -> bool:
        """An autoscaler answers only to jobs that wait. So one always does, and while it answers, as many as run.

        More would do harm, because the sampler has to propose them before it has seen the results of the others.
        """
        ahead = max(1, self.max_workers * (self._clock() < self._growing_until)) if self._elastic else 0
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
        if not self._elastic:
            return
        workers = min(self._workers.values(), default=0)
        if not self._begun and (workers > max_workers or now - self._last_work >= _STARTING_SECONDS):
            self._reporter.waiting(self._resource_plan.need(workers), nodes, held=workers <= max_workers)
        else:
            self._reporter.working()
