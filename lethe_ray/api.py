"""`run_sweep` and `load_results`. Heavy libraries are imported late, so that a bad sweep file is refused early."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lethe_ray.errors import BadValue, InputError, StorageError, SweepError, one_line
from lethe_ray.records import Damaged, SweepFolder
from lethe_ray.search.document import Document, SweepSource
from lethe_ray.search.settings import Settings
from lethe_ray.search.spelling import check_spelling
from lethe_ray.storage import Folder

if TYPE_CHECKING:
    import pandas as pd

    from lethe_ray.report.standings import Standings
    from lethe_ray.scenario import Inputs
    from lethe_ray.search.lease import Lease
    from lethe_ray.search.session import Session


@dataclass(frozen=True)
class Results:
    trials: pd.DataFrame
    """A row for each run, as in `trials.csv`."""
    summary: pd.DataFrame
    """A row for each scenario and method, as in `summary.csv`."""
    location: str
    """The sweep's folder, which `load_results` accepts."""
    problems: list[str]
    """Why a method has no usable result. Empty if all have one."""


def run_sweep(
    sweep: SweepSource,
    *,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    storage: str | os.PathLike[str] | None = None,
    address: str | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> Results:
    """Runs what is not yet done of a sweep, given as a file's path or as a mapping with the same keys.

    `overrides` is `--set`: either `{"search.trials": 50}` or `["search.trials=50"]`. A dry run returns the results so
    far. Raises `InputError` for bad input, before anything is trained, and `SweepError` if the run cannot go on.
    """
    return run_document(_read(sweep, overrides, storage), address=address, dry_run=dry_run, quiet=quiet)


def run_document(
    document: Document,
    *,
    address: str | None = None,
    dry_run: bool = False,
    quiet: bool = False,
    inputs: Inputs | None = None,
) -> Results:
    """`inputs` may hold data and models that the caller has opened already."""
    with document.explaining():
        settings = Settings.parse(document.values)
        check_spelling(settings)

    from lethe_ray.distributed.address import check_address, chosen_address
    from lethe_ray.distributed.layout import Layout, Node
    from lethe_ray.search.plan import Plan

    plan = Plan.of(document, settings)
    address = chosen_address(address)
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    local = Layout.of(settings.resources, [Node.here()]) if address is None and not connected else None
    with document.explaining():
        if local is not None:
            local.check_fits(Node.here())
        try:
            plan.folder.root.check_usable(write=not dry_run)
        except InputError as error:
            raise BadValue(("storage",), str(error)) from error
    if address is not None and not connected and not dry_run:
        check_address(address)
    prepared = plan.prepare(dry_run=dry_run, inputs=inputs)

    from lethe_ray.report.terminal import make_console, print_summary
    from lethe_ray.search.lease import Lease
    from lethe_ray.search.session import Session

    console, lease = make_console(quiet=quiet), Lease(plan.folder.root)
    try:
        with nullcontext() if dry_run else lease.held(console.print):
            session = Session(plan, prepared, console.print, on_this_cpu=local is not None and not local.gpus)
            session.preview()
            if dry_run:
                problems = [f"the inputs of the scenario {label} are not there yet." for label in session.absent]
                return _results(session.standings, plan.folder, problems + _troubles(session.standings))
            session.begin()
            with document.explaining(), _publishing(session, lease):
                if not session.schedule.done:
                    _run_on_ray(session, lease, address, quiet)
            session.export()
            print_summary(console, session.standings, plan.folder)
    except (OSError, Damaged) as error:
        raise SweepError(f"the sweep stopped ({one_line(error)}). Run it again to go on from here.") from error
    return _results(session.standings, plan.folder, session.broken_scenarios() + _troubles(session.standings))


def load_results(location: str | os.PathLike[str]) -> Results:
    """The tables of the sweep in a folder or at an s3:// address, made from its records. It may still be running."""
    folder, standings = open_sweep(location, lambda text: warnings.warn(text, stacklevel=4))
    return _results(standings, folder, _troubles(standings))


def rebuild_report(location: str) -> None:
    """Writes the tables, the page and TensorBoard's files again from the records, and prints the summary."""
    from lethe_ray.report.publish import publish
    from lethe_ray.report.tensorboard import Board
    from lethe_ray.report.terminal import make_console, print_summary

    console = make_console()
    folder, standings = open_sweep(location, console.print)
    try:
        publish(standings, folder, Board(folder.tensorboard))
    except OSError as error:
        raise SweepError(f"cannot write the report ({one_line(error)}).") from error
    print_summary(console, standings, folder)


def explain_sweep(location: str, scenarios: list[str], methods: list[str], ratios: list[float], images: int) -> None:
    """Runs in this process, without Ray."""
    from lethe_ray.report.terminal import make_console

    console = make_console()
    folder, standings = open_sweep(location, console.print)

    from lethe_ray.explain.page import Request, explain

    try:
        explain(folder, standings, Request(scenarios, methods, ratios, images), console.print)
    except OSError as error:
        raise SweepError(f"cannot write the explanation ({one_line(error)}).") from error


def audit_sweep(location: str, **asked: Any) -> None:
    from lethe_ray.audit.command import Request, audit
    from lethe_ray.report.terminal import make_console

    console = make_console()
    folder, standings = open_sweep(location, console.print)
    try:
        audit(folder, standings, Request(**asked), console)
    except OSError as error:
        raise SweepError(f"the audit stopped ({one_line(error)}). Run it again to go on from here.") from error


def _read(
    sweep: SweepSource, overrides: Mapping[str, Any] | Iterable[str], storage: str | os.PathLike[str] | None
) -> Document:
    document = Document.read(sweep)
    if isinstance(overrides, Mapping):
        for name, value in Document.read(overrides).values.items():
            document.set(name, value)
    else:
        for assignment in [overrides] if isinstance(overrides, str) else overrides:
            document.override(assignment)
    if storage is not None:
        document.set("storage", os.fspath(storage))
    return document


@contextmanager
def _publishing(session: Session, lease: Lease) -> Iterator[None]:
    """Publishes what is finished also when the sweep is stopped, without hiding what stopped it."""
    say = session.say
    try:
        yield
    except BaseException:
        with suppress(OSError):
            if not lease.lost:
                session.publish()
        raise
    finally:
        session.say = say
    lease.check()
    session.publish()


def _run_on_ray(session: Session, lease: Lease, address: str | None, quiet: bool) -> None:
    from lethe_ray.distributed.capacity import Capacity
    from lethe_ray.distributed.noise import LOG, diverted
    from lethe_ray.report.terminal import make_console, shortest, tensorboard_command
    from lethe_ray.search.progress import Progress

    folder = session.plan.folder
    with diverted(folder.root) as user:
        console = make_console(user, quiet=quiet)
        session.say = console.print
        console.print(f"Watch it with: {tensorboard_command(folder)}")
        with Progress(session.schedule, session.board, console) as progress:
            from lethe_ray.distributed.cluster import connected
            from lethe_ray.distributed.driver import drive
            from lethe_ray.distributed.reach import Reach

            with connected(address) as cluster:
                layout = cluster.layout(session.plan.settings.resources, progress.say)
                if not cluster.private:
                    Reach.of(lease.claim).check_nodes()
                capacity = Capacity(layout, cluster.nodes, progress.say, elastic=not cluster.private)
                log = shortest(folder.root.path(LOG))
                console.print(f"Jobs run {layout.describe(capacity.places)}. Ray's log: {log}")
                drive(session.schedule, progress, layout, capacity, lease)


def open_sweep(location: str | os.PathLike[str], note: Callable[[str], None]) -> tuple[SweepFolder, Standings]:
    from lethe_ray.report.standings import Standings

    folder = SweepFolder(Folder.at(location))
    if not folder.root.is_local:
        folder.root.check_usable()
    try:
        if folder.root.exists(f"{SweepFolder.IN_REQUEST}/{SweepFolder.MANIFEST}") and not folder.load_manifest():
            folder = SweepFolder(folder.root / SweepFolder.IN_REQUEST)
        manifest = folder.load_manifest()
        if manifest is None:
            raise InputError(
                f"{os.fspath(location)} holds no sweep. Give a sweep's own folder, which is <storage>/<name>."
            )
        return folder, Standings(manifest, folder.load_all(lambda error: note(f"{error}. It is left out.")))
    except Damaged as error:
        raise InputError(f"{error}. Run the sweep again to restore it; finished runs are kept.") from error
    except StorageError as error:
        raise SweepError(f"{error}.") from error


def _troubles(standings: Standings) -> list[str]:
    from lethe_ray.report.tables import summary_lines
    from lethe_ray.report.verdict import trouble

    manifest = standings.manifest
    return [
        f"{entry.label}: {text}" if len(manifest.scenarios) > 1 else text
        for entry in manifest.scenarios
        for line in summary_lines(standings, entry.key)
        if (text := trouble(line, manifest))
    ]


def _results(standings: Standings, folder: SweepFolder, problems: list[str]) -> Results:
    from lethe_ray.report.tables import summary_table, trials_table

    return Results(trials_table(standings), summary_table(standings), folder.root.location, problems)
