"""The commands. Each returns its exit status, and imports heavy modules late so that `--help` stays quick."""

import os
import shlex
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lethe_ray.errors import BadValue, InputError, SweepError, one_line
from lethe_ray.report.console import make_console
from lethe_ray.storage import local_path
from lethe_ray.storage.records import SweepFolder
from lethe_ray.tuning.results import SweepResults, open_sweep

_EXAMPLE_PATTERNS = "*.yaml", "paper/*.yaml", "own/*.yaml", "own/*.py"


def sweep(options: Namespace) -> int:
    from lethe_ray.api import run_sweep

    results = run_sweep(
        options.file, overrides=options.set, storage=options.storage, address=options.address, dry_run=options.dry_run
    )
    problems = [] if options.dry_run else results.problems
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if problems else 0


def report(options: Namespace) -> int:
    with _opened(options.folder, "cannot write the report ({}).") as (folder, results):
        from lethe_ray.report.figures import write_figures
        from lethe_ray.report.publish import publish
        from lethe_ray.report.tensorboard import EventWriter
        from lethe_ray.report.terminal import print_summary

        publish(results, folder, EventWriter(folder.tensorboard))
        write_figures(results, folder)
    print_summary(make_console(), results, folder)
    return 0


def explain(options: Namespace) -> int:
    with _opened(options.folder, "cannot write the explanation ({}).") as opened:
        from lethe_ray.explain.page import explain

        explain(*opened, options.scenario, options.method, options.ratios, options.images)
    return 0


def audit(options: Namespace) -> int:
    with _opened(options.folder, "the audit stopped ({}). Run it again to go on from here.") as opened:
        from lethe_ray.audit.command import AuditRequest, audit
        from lethe_ray.deletion.audited import add_audit
        from lethe_ray.deletion.signing import private_key

        sizes, key = (options.shadows, options.relearn_epochs), private_key(options.sign) if options.sign else None
        rows = audit(*opened, AuditRequest(options.scenario, options.method, *sizes, options.address, options.set))
        add_audit(*opened, rows, key)
    return 0


def unlearn(options: Namespace) -> int:
    from lethe_ray.exact import command

    if command.is_exact(options.model):
        command.unlearn(vars(options))
        return 0
    from lethe_ray.deletion.command import unlearn

    return unlearn(vars(options))


def fit(options: Namespace) -> int:
    from lethe_ray.exact.command import fit

    fit(vars(options))
    return 0


def add(options: Namespace) -> int:
    from lethe_ray.exact.command import add

    add(vars(options))
    return 0


def verify(options: Namespace) -> int:
    from lethe_ray.deletion import verify as approximate
    from lethe_ray.exact import verify as exact
    from lethe_ray.exact.folder import home_of

    if home := home_of(local_path(options.folder, Path.cwd())):
        return exact.verify(home, options.data, options.model, options.key)
    if len(options.data) > 1:
        raise InputError("--data: give it once. Only an exact model can have several.")
    return approximate.verify(options.folder, next(iter(options.data), None), options.model, options.key)


def go_on(options: Namespace) -> int:
    from lethe_ray.continuation.command import go_on

    return go_on(options.folder, options.tasks, options.data, options.out)


def check(options: Namespace) -> int:
    from lethe_ray.config.raw import RawConfig
    from lethe_ray.methods.method_type import MethodType
    from lethe_ray.methods.registry import installed_methods
    from lethe_ray.scenarios.method_checks import findings

    overrides, (folder, name), failed = RawConfig({}).apply(options.set), os.path.split(options.method), False
    try:
        name = installed_methods().get(name, [name])[0]
        method = MethodType.own(name.replace(".py:", ":"), [local_path(folder, Path.cwd())])
        with method.wrap_user_errors("failed on its options"):
            for rule, problem in findings(method.load(), overrides.values):
                print(f"FAILED  {rule}\n{textwrap.indent(problem, ' ' * 8)}" if problem else f"ok      {rule}")
                failed |= bool(problem)
    except BadValue as error:
        raise InputError(f"{options.method}: {error}") from error
    return int(failed)


def examples(options: Namespace) -> int:
    """Copy the example sweeps to a folder, without overwriting any file."""
    packaged = Path(__file__).parents[1] / "example_sweeps"
    root = packaged if packaged.is_dir() else Path(__file__).parents[2] / "sweeps"
    folder, lines = Path(options.folder).expanduser(), []
    try:
        for example in (file for pattern in _EXAMPLE_PATTERNS for file in sorted(root.glob(pattern))):
            target = folder / example.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                same = target.read_bytes() == example.read_bytes()
                lines.append(f"Kept {target}, which {'is already there' if same else 'differs from the example'}")
            else:
                target.write_bytes(example.read_bytes())
                lines.append(f"Wrote {target}")
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}). Name another folder.") from error
    print(*lines, sep="\n")
    print(f"Start with: lethe-ray sweep {shlex.quote(str(folder / 'quickstart.yaml'))}")
    return 0


@contextmanager
def _opened(location: str, on_storage_error: str) -> Iterator[tuple[SweepFolder, SweepResults]]:
    opened = open_sweep(location)
    try:
        yield opened
    except OSError as error:
        raise SweepError(on_storage_error.format(one_line(error))) from error
