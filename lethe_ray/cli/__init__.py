"""The `lethe-ray` command: its flags, its help and its exit statuses."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Callable, Sequence
from typing import Any

from lethe_ray.cli import commands
from lethe_ray.cli.exact_flags import add_add_flags, add_fit_flags
from lethe_ray.cli.unlearn_flags import add_unlearn_flags
from lethe_ray.errors import InputError, SweepError
from lethe_ray.lazy import collect_garbage_rarely
from lethe_ray.report.console import logging_to, make_console


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    collect_garbage_rarely()
    atexit.register(gc.freeze)  # or Python would spend a second at the end on collecting torch's objects
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        with logging_to(make_console()):
            return int(options.run(options))
    except (InputError, SweepError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        advice = "Finished runs are kept; the same command goes on from here."
        print(
            f"Interrupted. {advice if options.run in (commands.sweep, commands.audit) else 'Run it again to finish.'}",
            file=sys.stderr,
        )
        return 130


class _AddTask(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        namespace.tasks = [*namespace.tasks, (option_string.removeprefix("--"), values)]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lethe-ray", description="Finds the best way to make an image classifier forget data.", allow_abbrev=False
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    many: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}

    def add(name: str, run: Callable[[argparse.Namespace], int], summary: str, epilog: str | None = None) -> Any:
        command = subparsers.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        command.set_defaults(run=run)
        return command

    status = "exit status: 0 done, 1 a method has no usable trial or the run failed, 2 bad input, 130 interrupted"
    sweep = add("sweep", commands.sweep, "run a sweep file, or resume or extend it", status)
    sweep.add_argument("file", metavar="FILE", help="the sweep, in YAML")
    replaces = "replace values, as in search.trials=50; the value is YAML, and null removes the key"
    sweep.add_argument("--set", metavar="KEY=VALUE", help=replaces, **many)
    sweep.add_argument("--storage", metavar="DIR_OR_URI", help="where results go, in place of the file's `storage`")
    sweep.add_argument("--address", metavar="RAY_ADDRESS", help="join this Ray cluster instead of starting one here")
    sweep.add_argument("--dry-run", action="store_true", help="check and print the plan; download and train nothing")

    report = add("report", commands.report, "write a sweep's tables, page and TensorBoard files again from its records")
    report.add_argument("folder", metavar="DIR_OR_URI", help="the sweep's folder, such as runs/quickstart")

    summary = "show what masking does to a one-shot sweep's models, and their attention and features before and after"
    explain = add("explain", commands.explain, summary)
    explain.add_argument("folder", metavar="DIR_OR_URI", help="the sweep's folder, such as runs/quickstart")
    explain.add_argument("--scenario", metavar="LABEL", help="only these scenarios of a matrix", **many)
    explain.add_argument("--method", metavar="LABEL", help="only these methods' winners", **many)
    explain.add_argument("--ratios", type=float, metavar="R", help="mask ratios (default: 0.05 0.1 0.2 0.3)", **many)
    explain.add_argument("--images", type=int, default=6, metavar="N", help="forget images to show (default: 6)")

    summary = "make your own trained model forget a list of its training images"
    status = (
        "exit status: 0 a model is exported, 1 none is good enough or the run failed, 2 bad input, 3 with --strict the "
        "verdict is not forgotten, 130 interrupted"
    )
    add_unlearn_flags(add("unlearn", commands.unlearn, summary, status))

    status = "exit status: 0 done, 1 the run failed, 2 bad input, 130 interrupted"
    add_fit_flags(add("fit", commands.fit, "fit a model from which unlearn can delete any image exactly", status))
    add_add_flags(add("add", commands.add, "add images to a model that fit made", status))

    status = "exit status: 0 intact and forgotten, 1 not intact, 2 bad input, 3 intact with another verdict"
    verify = add("verify", commands.verify, "check the result of unlearn against its receipt", status)
    verify.add_argument("folder", metavar="OUT", help="the --out of unlearn")
    again = "also run the tests or the fit again on these images; repeat it for each batch of an exact model"
    verify.add_argument("--data", action="append", default=[], metavar="DIR_OR_MANIFEST", help=again)
    verify.add_argument("--model", metavar="[DIR/]MODULE:FUNCTION", help="with --data, builds a network of your own")
    verify.add_argument("--key", metavar="PUBLIC.pem", help="require a signature by this Ed25519 key")

    summary = "attack a sweep's winners with U-LiRA, relearning and a linear probe, and give each a verdict"
    audit = add("audit", commands.audit, summary)
    audit.add_argument("folder", metavar="DIR_OR_URI", help="a sweep's folder, or the --out of unlearn")
    audit.add_argument("--shadows", type=int, default=16, metavar="N", help="even; 0 skips U-LiRA (default: 16)")
    audit.add_argument("--relearn-epochs", type=int, default=2, metavar="N", help="0 skips relearning (default: 2)")
    audit.add_argument("--scenario", metavar="LABEL", help="only these scenarios of a matrix", **many)
    audit.add_argument("--method", metavar="LABEL", help="only these methods' winners", **many)
    audit.add_argument("--set", metavar="KEY=VALUE", help="change resources, as in resources.runner=local", **many)
    audit.add_argument("--address", metavar="RAY_ADDRESS", help="join this Ray cluster instead of starting one here")
    audit.add_argument("--sign", metavar="KEY.pem", help="sign a request's receipt again, once it has the results")

    status = "exit status: 0 done, 1 the run failed, 2 bad input, 3 the method warns of a request, 130 interrupted"
    go_on = add("continue", commands.go_on, "take a continual sweep's exported winner through new tasks", status)
    go_on.add_argument("folder", metavar="EXPORT", help="such as runs/NAME/best/exact, or the --out of this command")
    for kind in ("learn", "suppress"):
        task = f"a task: {kind} these classes. Tasks run in the order given"
        go_on.add_argument(
            f"--{kind}", action=_AddTask, dest="tasks", nargs="+", default=[], metavar="CLASS", help=task
        )
    go_on.add_argument("--data", help="the classes to learn: a folder, a manifest, an .npz file or a data set's name")
    go_on.add_argument("--out", required=True, metavar="DIR", help="a new folder for the model")

    check = add("check", commands.check, "check that a method of your own keeps the rules on which a sweep relies")
    check.add_argument("method", metavar="[DIR/]MODULE:CLASS", help="such as sweeps/own/neggrad:NegGradPlus")
    check.add_argument("--set", metavar="OPTION=VALUE", help="options to try it with, as in epochs=2", **many)

    examples = add("examples", commands.examples, "write the example sweep files")
    examples.add_argument("folder", nargs="?", default="sweeps", metavar="DIR", help="where to (default: sweeps)")
    return parser
