"""Writes every file that is derived from the records, and keeps them current while a sweep runs.

The writers are imported on first use, because their libraries would hold up a sweep's first job for a second.
"""

from __future__ import annotations

import time
from functools import cached_property
from typing import TYPE_CHECKING

from lethe_ray.storage.records import LATEX, MARKDOWN, PAGE, SUMMARY, TRIALS, SweepFolder
from lethe_ray.tuning.queue import JobEvent
from lethe_ray.tuning.results import SweepResults
from lethe_ray.tuning.scheduler import JobScheduler

if TYPE_CHECKING:
    from lethe_ray.report.tensorboard import EventWriter

_EVERY_SECONDS = 15
_SHARE_OF_TIME = 0.05


def publish(results: SweepResults, folder: SweepFolder, events: EventWriter) -> None:
    from lethe_ray.report import html, paper
    from lethe_ray.report.latex import latex
    from lethe_ray.report.tables import summary_table, to_csv, trials_table

    folder.root.write(TRIALS, to_csv(trials_table(results)))
    folder.root.write(SUMMARY, to_csv(summary_table(results)))
    folder.root.write(PAGE, html.render(results, folder))
    folder.root.write(MARKDOWN, paper.markdown(results))
    folder.root.write(LATEX, latex(results))
    events.update(results)


class Publisher:
    """A listener of the scheduler that rewrites the reports. Workers wait meanwhile, so it limits how often."""

    def __init__(self, scheduler: JobScheduler) -> None:
        self._scheduler, self._folder = scheduler, scheduler.context.folder
        self._due, self._stale = 0.0, False

    @cached_property
    def _events(self) -> EventWriter:
        from lethe_ray.report.tensorboard import EventWriter

        return EventWriter(self._folder.tensorboard)

    def on_event(self, event: JobEvent) -> None:
        if event.kind == "finished":
            self._events.end_live(event.job.id)
            self._stale = True
        if event.epochs:
            self._events.show_live(event.job.id, event.job.title, event.epochs, event.curves)
        if self._stale and (began := time.monotonic()) >= self._due:
            publish(self._scheduler.results, self._folder, self._events)
            self._due, self._stale = began + max(_EVERY_SECONDS, (time.monotonic() - began) / _SHARE_OF_TIME), False

    def close(self) -> None:
        """Publish all that has finished, and remove the curves of the jobs that have not."""
        from lethe_ray.report.figures import write_figures

        self._events.end_live()
        publish(self._scheduler.results, self._folder, self._events)
        write_figures(self._scheduler.results, self._folder)
