"""The Python API. It imports heavy libraries late, so that a bad sweep file is refused early."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

from lethe_ray.config.plan import Plan
from lethe_ray.config.raw import RawConfig, SweepSource
from lethe_ray.errors import BadValue, InputError
from lethe_ray.executors import executor_for
from lethe_ray.report.console import logging_to, make_console
from lethe_ray.report.notebook import one_output
from lethe_ray.results import Results
from lethe_ray.storage.records import SweepFolder
from lethe_ray.tuning.results import SweepResults, open_sweep

__all__ = ["Results", "load_results", "run_sweep"]


def run_sweep(
    sweep: SweepSource,
    *,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    storage: str | os.PathLike[str] | None = None,
    address: str | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> Results:
    """Run the unfinished part of a sweep. The same call therefore starts, resumes or extends it.

    Args:
        sweep: The path of a sweep file, or a mapping with the same keys.
        overrides: Values to replace, as with `--set`: either `{"search.trials": 50}` or `["search.trials=50"]`.
        storage: A folder or an s3:// address, in place of the sweep's `storage`.
        address: A Ray cluster to join. By default Ray is started on this machine.
        dry_run: Check and describe the sweep, and download and train nothing.
        quiet: Print nothing. Messages still go to the `lethe_ray` logger.

    Returns:
        The sweep's tables. In a dry run, they hold only the runs that had already finished.

    Raises:
        InputError: The input is wrong. Nothing has been trained.
        SweepError: The run cannot go on. Finished runs are kept.
    """
    raw = RawConfig.read(sweep).apply(overrides)
    if storage is not None:
        raw.set("storage", os.fspath(storage))
    plan = Plan.of(raw, need_paths=not dry_run)
    with raw.with_source_location():
        try:
            plan.folder.root.check_usable(write=not dry_run)
        except InputError as error:
            raise BadValue(("storage",), str(error)) from error
        executor = executor_for(plan.settings.resources, address, dry_run=dry_run)
    plan = plan.with_stored_labels()
    with nullcontext() if quiet else one_output(), nullcontext() if quiet else logging_to(make_console()):
        prepared = plan.prepare(dry_run=dry_run)
        from lethe_ray.run import run_plan

        session, _ = run_plan(plan, prepared, executor, dry_run=dry_run, quiet=quiet)
    return _tables(session.scheduler.results, plan.folder, session.problems())


def load_results(location: str | os.PathLike[str]) -> Results:
    """Make a sweep's tables from its records. It may still be running. A damaged record is left out with a warning.

    Args:
        location: The sweep's folder or s3:// address, or the output folder of `lethe-ray unlearn`.

    Returns:
        The tables of the runs that have finished.

    Raises:
        InputError: There is no sweep, its manifest is damaged, or a later release wrote it.
        SweepError: The storage cannot be read.
    """
    folder, results = open_sweep(location)
    for warning in results.warnings:
        warnings.warn(warning, stacklevel=2)
    return _tables(results, folder, [])


def _tables(results: SweepResults, folder: SweepFolder, problems: list[str]) -> Results:
    from lethe_ray.report.html import notebook_table
    from lethe_ray.report.tables import summary_table, trials_table
    from lethe_ray.report.verdict import missing_results

    problems = problems + missing_results(results)
    tables = trials_table(results), summary_table(results)
    return Results(*tables, folder.root.location, problems, notebook_table(results))
