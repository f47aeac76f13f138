"""Writes every file that is derived from the records, and keeps them current while a sweep runs."""

import time

from lethe_ray.report import html, paper
from lethe_ray.report.figures import write_figures
from lethe_ray.report.latex import latex
from lethe_ray.report.tables import summary_table, to_csv, trials_table
from lethe_ray.report.tensorboard import EventWriter
from lethe_ray.storage.records import LATEX, MARKDOWN, PAGE, SUMMARY, TRIALS, SweepFolder
from lethe_ray.tuning.queue import JobEvent
from lethe_ray.tuning.results import SweepResults
from lethe_ray.tuning.scheduler import JobScheduler

_EVERY_SECONDS = 15
_SHARE_OF_TIME = 0.05


def publish(results: SweepResults, folder: SweepFolder, events: EventWriter) -> None:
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
        self._events = EventWriter(self._folder.tensorboard)
        self._due, self._stale = 0.0, False

    def on_event(self, event: JobEvent) -> None:
        if event.kind == "finished":
            self._events.end_live(event.job.id)
            self._stale = True
        self._events.show_live(event.job.id, event.job.title, event.epochs, event.curves)
        if self._stale and (began := time.monotonic()) >= self._due:
            publish(self._scheduler.results, self._folder, self._events)
            self._due, self._stale = began + max(_EVERY_SECONDS, (time.monotonic() - began) / _SHARE_OF_TIME), False

    def close(self) -> None:
        """Publish all that has finished, and remove the curves of the jobs that have not."""
        self._events.end_live()
        publish(self._scheduler.results, self._folder, self._events)
        write_figures(self._scheduler.results, self._folder)
