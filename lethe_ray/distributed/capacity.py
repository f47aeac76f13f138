"""How many jobs to hand to Ray while the cluster grows and shrinks, and when to say that none can start."""

import time
from collections.abc import Callable, Sequence

from lethe_ray.distributed.autoscaler import Reason, autoscaler_reasons
from lethe_ray.distributed.layout import Layout, Node
from lethe_ray.distributed.waiting import WaitReporter
from lethe_ray.errors import counted

_LOOK_EVERY_SECONDS = 2
_GROWING_SECONDS = 900
_STARTING_SECONDS = 120


class Capacity:
    """Counts workers. Ray gives a job all of its workers or none, so jobs that wait hold nothing that others need."""

    def __init__(
        self,
        layout: Layout,
        nodes: Callable[[], Sequence[Node]],
        say: Callable[[str], None],
        *,
        elastic: bool,
        reasons: Callable[[], Sequence[Reason]] = autoscaler_reasons,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.places = layout.places(nodes())
        self._layout, self._nodes, self._say, self._elastic, self._clock = layout, nodes, say, elastic, clock
        self._reporter = WaitReporter(reasons, say, clock)
        self._look_at = self._growing_until = 0.0
        self._last_work = clock()
        self._workers: dict[str, int] = {}
        self._begun: set[str] = set()

    @property
    def has_room(self) -> bool:
        """An autoscaler answers only to jobs that wait. So one always does, and while it answers, as many as run.

        More would do harm, because the sampler has to propose them before it has seen the results of the others.
        """
        ahead = max(1, self.places * (self._clock() < self._growing_until)) if self._elastic else 0
        return not self._workers or sum(self._workers.values()) < self.places + ahead

    def issued(self, job: str, workers: int) -> None:
        self._workers[job] = workers

    def begun(self, job: str) -> None:
        self._begun.add(job)

    def ended(self, job: str) -> None:
        del self._workers[job]
        self._begun.discard(job)
        self._last_work = self._clock()

    def look(self) -> None:
        now = self._clock()
        if now < self._look_at:
            return
        self._look_at = now + _LOOK_EVERY_SECONDS
        nodes = self._nodes()
        if (places := self._layout.places(nodes)) != self.places:
            if places > self.places:
                self._growing_until = now + _GROWING_SECONDS
            self._say(f"The cluster now has room for {counted(places, 'worker')}.")
            self.places, self._last_work = places, now
        if self._begun or not self._workers:
            self._last_work = now
        if not self._elastic:
            return
        workers = min(self._workers.values(), default=0)
        if not self._begun and (workers > places or now - self._last_work >= _STARTING_SECONDS):
            self._reporter.waiting(self._layout.need(workers), nodes, held=workers <= places)
        else:
            self._reporter.working()
