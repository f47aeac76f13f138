"""The `lethe-ray` command."""

import argparse
import io
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from lethe_ray.errors import InputError, SweepError
from lethe_ray.examples import write_examples

_EXIT_STATUS = "exit status: 0 done, 1 a method has no usable trial or the run failed, 2 bad input, 130 interrupted"


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        return int(options.run(options))
    except (InputError, SweepError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted. Finished runs are kept; the same command goes on from here.", file=sys.stderr)
        return 130


def _sweep(options: argparse.Namespace) -> int:
    from lethe_ray.api import run_sweep

    results = run_sweep(
        options.file, overrides=options.set, storage=options.storage, address=options.address, dry_run=options.dry_run
    )
    problems = [] if options.dry_run else results.problems
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if problems else 0


def _report(options: argparse.Namespace) -> int:
    from lethe_ray.api import rebuild_report

    rebuild_report(options.folder)
    return 0


def _examples(options: argparse.Namespace) -> int:
    folder = Path(options.folder).expanduser()
    print(*write_examples(folder), sep="\n")
    print(f"Start with: lethe-ray sweep {shlex.quote(str(folder / 'quickstart.yaml'))}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lethe-ray", description="Finds the best way to make an image classifier forget data.", allow_abbrev=False
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "run a sweep file, or resume or extend it"
    sweep = commands.add_parser("sweep", help=summary, description=summary, epilog=_EXIT_STATUS, allow_abbrev=False)
    sweep.add_argument("file", metavar="FILE", help="the sweep, in YAML")
    sweep.add_argument(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="replace values, as in search.trials=50; the value is YAML, and null removes the key",
    )
    sweep.add_argument("--storage", metavar="DIR_OR_URI", help="where results go, in place of the file's `storage`")
    sweep.add_argument("--address", metavar="RAY_ADDRESS", help="join this Ray cluster instead of starting one here")
    sweep.add_argument("--dry-run", action="store_true", help="check and print the plan; download and train nothing")
    sweep.set_defaults(run=_sweep)

    summary = "write a sweep's tables, page and TensorBoard files again from its records"
    report = commands.add_parser("report", help=summary, description=summary, allow_abbrev=False)
    report.add_argument("folder", metavar="DIR_OR_URI", help="the sweep's folder, such as runs/quickstart")
    report.set_defaults(run=_report)

    summary = "write the example sweep files"
    examples = commands.add_parser("examples", help=summary, description=summary, allow_abbrev=False)
    examples.add_argument("folder", nargs="?", default="sweeps", metavar="DIR", help="where to (default: sweeps)")
    examples.set_defaults(run=_examples)
    return parser
