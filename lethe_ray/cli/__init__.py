"""The `lethe-ray` command."""

import io
import sys
from collections.abc import Sequence

from lethe_ray.cli.parser import build_parser
from lethe_ray.errors import InputError, SweepError
from lethe_ray.report.console import logging_to, make_console


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        with logging_to(make_console()):
            return int(options.run(options))
    except (InputError, SweepError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted. Finished runs are kept; the same command goes on from here.", file=sys.stderr)
        return 130
