"""Shows the progress of a running sweep, and estimates the time left."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from lethe_ray.errors import last_line
from lethe_ray.report.console import logging_to_stderr
from lethe_ray.report.notebook import CellOutput
from lethe_ray.storage.records import Record
from lethe_ray.tuning.jobs import Job, RunAhead
from lethe_ray.tuning.queue import JobEvent
from lethe_ray.tuning.scheduler import JobScheduler

logger = logging.getLogger(__name__)
_JOBS_SHOWN = 8


class Progress:
    """A listener of the scheduler that draws a live display, or else logs a line for each finished job."""

    def __init__(self, scheduler: JobScheduler) -> None:
        self._scheduler = scheduler
        self._running: dict[str, tuple[Job, int]] = {}
        self._epochs_done = 0
        self._backlog = scheduler.backlog()
        self._began = self._last_report = time.monotonic()
        self._first_report: tuple[float, int] | None = None
        self._is_live = False

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Show the sweep on standard error, with a live display if that is a terminal."""
        with logging_to_stderr() as console:
            self._is_live = console.is_terminal or CellOutput.current is not None
            options: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False, "refresh_per_second": 2}
            live = Live(console=console, get_renderable=self._display, transient=True, **options)
            with live if console.is_terminal else nullcontext():
                yield
            if CellOutput.current:
                CellOutput.current.show_status("")

    def on_event(self, event: JobEvent) -> None:
        job, record = event.job, event.record
        if event.kind == "running":
            self._running[job.id] = job, event.epochs
        else:
            self._running.pop(job.id, None)
        if event.epochs:
            self._mark_report()
        if event.kind == "finished":
            self._epochs_done += 0 if isinstance(job, RunAhead) else job.epochs  # they count with the trial's own job
            self._backlog = self._scheduler.backlog()
            self._mark_report()
            line = f"{self._scheduler.title(job)}: {self._result(record, event.error)}"
            if not self._is_live:
                logger.info("%s  [%s]", line, self._clock())
            elif record is not None and record.status != "ok":
                logger.warning(line)
        if CellOutput.current:
            CellOutput.current.show_status("\n".join([self._clock(), *self._lines()]))

    def seconds_left(self) -> float | None:
        """Estimate the time left from the pace since the first reported epoch, which leaves out the start-up."""
        done, left = self._epochs()
        if self._first_report is None or done <= self._first_report[1] or self._last_report - self._first_report[0] < 3:
            return None
        pace = (self._last_report - self._first_report[0]) / (done - self._first_report[1])
        return max(0.0, left * pace - (time.monotonic() - self._last_report))

    def _epochs(self) -> tuple[int, float]:
        """Return the number of epochs that are done, and the number that are left."""
        under_way = sum(epochs for _, epochs in list(self._running.values()))
        return self._epochs_done + under_way, max(0.0, self._backlog.epochs - under_way)

    def _mark_report(self) -> None:
        self._last_report = time.monotonic()
        self._first_report = self._first_report or (self._last_report, self._epochs()[0])

    def _result(self, record: Record | None, error: str | None) -> str:
        if record is None:
            return "failed" if error else "done"
        if record.error:
            return f"{record.status} ({last_line(record.error)})"
        return self._scheduler.manifest.format_metrics(record.metrics, self._scheduler.manifest.objectives)

    def _clock(self) -> str:
        left = self.seconds_left()
        estimate = "estimating the time left" if left is None else f"about {_duration(left)} left"
        return f"{_duration(time.monotonic() - self._began)} elapsed, {estimate}"

    def _display(self) -> RenderableType:
        done, left = self._epochs()
        top = Table.grid(padding=(0, 2))
        top.add_row(ProgressBar(total=max(1, done + left), completed=done, width=30), Text(self._clock()))
        return Group(top, *(Text(line, no_wrap=True, overflow="ellipsis") for line in self._lines()))

    def _lines(self) -> list[str]:
        lines, running = [f"{self._backlog} to go"], list(self._running.values())
        for job, epochs in running[:_JOBS_SHOWN]:
            lines.append(f"  {self._scheduler.title(job)}: epoch {epochs}/{job.epochs}")
        if len(running) > _JOBS_SHOWN:
            lines.append(f"  and {len(running) - _JOBS_SHOWN} more")
        return lines


def _duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
