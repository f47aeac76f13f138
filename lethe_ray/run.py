"""Runs a checked plan on its executor, and writes its tables and exports. Sweeps and deletions both use it."""

import logging
from contextlib import nullcontext, suppress

from lethe_ray.config.plan import Plan, Prepared
from lethe_ray.errors import CorruptFileError, SweepError, one_line
from lethe_ray.executors import Executor
from lethe_ray.report.console import make_console
from lethe_ray.report.preview import preview, tensorboard_command
from lethe_ray.report.progress import Progress
from lethe_ray.report.publish import Publisher
from lethe_ray.storage.lease import Lease
from lethe_ray.tuning.export import Exports
from lethe_ray.tuning.scheduler import JobScheduler
from lethe_ray.tuning.session import Session

logger = logging.getLogger(__name__)


def run_plan(
    plan: Plan, prepared: Prepared, executor: Executor, *, dry_run: bool, quiet: bool = False
) -> tuple[Session, Exports]:
    """Run the unfinished jobs of a sweep. With `quiet`, log messages but draw no progress display or summary."""
    lease = Lease(plan.folder.root)
    try:
        with nullcontext() if dry_run else lease.held():
            for name in () if dry_run else plan.folder.remove_damaged_weights():
                logger.warning("%s is damaged. Its run is done again if the weights are needed.", name)
            session = Session(plan, prepared, on_this_cpu=executor.on_this_cpu)
            for line in preview(session):
                logger.info(line)
            if dry_run:
                return session, {}
            session.begin()
            with plan.cells[0].raw.with_source_location():
                _run_jobs(session.scheduler, executor, lease, quiet=quiet)
            exports = session.export()
            if not quiet:
                from lethe_ray.report.terminal import print_summary  # imports pandas, which no job should wait for

                print_summary(make_console(), session.scheduler.results, plan.folder)
            return session, exports
    except (OSError, CorruptFileError) as error:
        raise SweepError(f"the sweep stopped ({one_line(error)}). Run it again to go on from here.") from error


def _run_jobs(scheduler: JobScheduler, executor: Executor, lease: Lease, *, quiet: bool) -> None:
    """Run the jobs and publish the results, even after an error. A failed write then does not hide that error."""
    progress, publisher = Progress(scheduler), Publisher(scheduler)
    scheduler.listeners += [progress.on_event, publisher.on_event]
    try:
        if not scheduler.done:
            with nullcontext() if quiet else progress.shown():
                logger.info("Watch it with: %s", tensorboard_command(scheduler.context.folder))
                executor.run(scheduler, lease)
    except BaseException:
        with suppress(OSError):
            if not lease.lost:
                publisher.close()
        raise
    lease.check()
    publisher.close()
