"""Hands jobs to groups of workers that stay up between jobs, and starts and retires those groups. It needs no Ray."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from lethe_ray.executors.ray.worker_report import WorkerReport

IDLE_SECONDS = 60
"""How long a group waits for a job before it frees its resources, so that a cluster can shrink."""
IN_THE_WAY_SECONDS = 2
"""How long it waits while a job for another number of workers may need those resources."""
_POLL_SECONDS = 0.5


class WorkersLost(Exception):
    """A job's workers died before it ended."""


class JobFailed(Exception):
    """Ends a group with a failed worker's report. If the worker went on, the others would keep waiting for it."""


@dataclass(frozen=True)
class Order:
    """A job for `size` workers. It is passed on as bytes, so that only the workers spend seconds on importing torch."""

    number: int
    job: bytes
    size: int


@dataclass(eq=False)
class _Group:
    size: int
    placement: str | None = None
    """The ID of its placement group, once it has started."""
    order: Order | None = None
    assigned: asyncio.Event = field(default_factory=asyncio.Event)


class Dispatcher:
    """The meeting point of the Tune trials, which call `submit` and `next_report`, and of each group's first worker.

    Args:
        run_group: Runs the group with a number and a size until it ends, and raises if it fails.
        release: Frees a placement group, which kills any workers that are still in it.
    """

    def __init__(self, run_group: Callable[[int, int], Awaitable[None]], release: Callable[[str], None]) -> None:
        self._run_group, self._release = run_group, release
        self._numbers = itertools.count()
        self._groups: dict[int, _Group] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle: list[_Group] = []
        self._waiting: list[Order] = []
        self._reports: dict[int, asyncio.Queue[tuple[WorkerReport, bool] | WorkersLost]] = {}

    async def submit(self, order: Order) -> None:
        self._reports[order.number] = asyncio.Queue()
        self._waiting.append(order)
        self._assign()

    async def next_report(self, order: int) -> tuple[WorkerReport, bool]:
        """Return a job's next report, and whether that is its last. Raise `WorkersLost` in place of the last."""
        item = await self._reports[order].get()
        if isinstance(item, WorkersLost) or item[1]:
            self._reports.pop(order, None)
        if isinstance(item, WorkersLost):
            raise item
        return item

    async def cancel(self, order: int) -> None:
        """Stop a job whose trial is gone, so that it cannot run beside its next attempt."""
        self._reports.pop(order, None)
        self._waiting = [one for one in self._waiting if one.number != order]
        for group in self._groups.values():
            if group.order and group.order.number == order and group.placement:
                self._release(group.placement)

    async def close(self) -> None:
        self._waiting.clear()
        for group in self._groups.values():
            if group.placement:
                self._release(group.placement)

    async def take(self, number: int, placement: str) -> bytes | None:
        """Return a group's next job, or `None` if it is to end."""
        group, since = self._groups[number], time.monotonic()
        group.placement = placement
        if not group.order and group not in self._idle:
            self._idle.append(group)
            self._assign()
        while not group.order:
            if time.monotonic() - since >= (IN_THE_WAY_SECONDS if self._waiting else IDLE_SECONDS):
                self._leave_idle(group)
                return None
            group.assigned.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(group.assigned.wait(), _POLL_SECONDS)
        self._deliver(group.order, (WorkerReport(begun=True), False))
        return group.order.job

    async def report(self, number: int, content: WorkerReport, last: bool) -> None:
        group = self._groups[number]
        order = group.order
        if last:  # it is idle from now, or the trial that follows would start a group of its own
            group.order = None
            self._idle.append(group)
            self._assign()
        if order:
            self._deliver(order, (content, last))

    def _assign(self) -> None:
        """Give each waiting job the group that became idle last, whose caches suit it best, or else start one."""
        for order in list(self._waiting):
            if group := next((one for one in reversed(self._idle) if one.size == order.size), None):
                self._idle.remove(group)
                self._waiting.remove(order)
                group.order = order
                group.assigned.set()
        starting = Counter(group.size for group in self._groups.values() if group.placement is None)
        for size in (Counter(order.size for order in self._waiting) - starting).elements():
            self._groups[number := next(self._numbers)] = _Group(size)
            self._tasks.add(task := asyncio.create_task(self._watch(number)))
            task.add_done_callback(self._tasks.discard)

    async def _watch(self, number: int) -> None:
        group = self._groups[number]
        outcome: tuple[WorkerReport, bool] | WorkersLost = WorkersLost("its workers ended")
        try:
            await self._run_group(number, group.size)
        except JobFailed as failure:
            outcome = failure.args[0], True
        except Exception as error:
            outcome = WorkersLost(str(error))
        del self._groups[number]
        self._leave_idle(group)
        if group.placement:
            self._release(group.placement)  # it would outlive a killed controller
        elif order := next((one for one in self._waiting if one.size == group.size), None):
            # A group that cannot start costs a job an attempt, so that this cannot go on for ever.
            self._waiting.remove(order)
            group.order = order
        if group.order:
            self._deliver(group.order, outcome)
        self._assign()

    def _leave_idle(self, group: _Group) -> None:
        self._idle = [one for one in self._idle if one is not group]

    def _deliver(self, order: Order, item: tuple[WorkerReport, bool] | WorkersLost) -> None:
        if order.number in self._reports:
            self._reports[order.number].put_nowait(item)
