"""The package's exception types, and helpers that word their messages."""

import difflib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

Key = tuple[str | int, ...]
"""The path to a value in a sweep file, such as `("methods", "ft", "lr")`."""


class InputError(ValueError):
    """An invalid sweep file, argument or input. The command line exits with 2."""


class SweepError(RuntimeError):
    """A failure that stops a sweep. The command line exits with 1."""


class Unreachable(InputError, SweepError):
    """The cluster cannot be reached. This is bad input, which programs may also catch as a `SweepError`."""


class SelfTestError(SweepError):
    """A worker failed its self-test. Its jobs would fail too, so the sweep stops."""


class StorageError(OSError):
    """The storage is full, denies access or is unreachable. It does not count as a failure of the method."""


class CorruptFileError(Exception):
    """A stored file exists, but cannot be read."""


class Diverged(ArithmeticError):
    """The loss or the logits are no longer finite. This is a result, not a fault."""


class DeviceLost(Exception):
    """The GPU is no longer usable in this process. The job is retried, like one whose worker died."""


class PeerLost(Exception):
    """Another worker of a data-parallel job is gone. This is no fault of the method."""


class NoPatchAttention(ValueError):
    """The model is not a transformer whose last block attends over one grid of patches."""


class BadValue(InputError):
    """A problem with one key. `RawConfig.explain` adds the file, the line and the value."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{dotted(self.key)}: {self.problem}" if self.key else self.problem


class NotThereYet(BadValue):
    """Data or weights are missing. This stops a sweep, while a dry run only reports it."""


class NotDownloadedYet(NotThereYet):
    """Data or weights are missing only because downloading is not allowed at this point."""


class NotReadYet(NotThereYet):
    """A dry run has left a large data set unread."""


def require_path(kind: Literal["file", "folder"], path: str | Path, *key: str | int) -> Path:
    """Return the path, or raise `NotThereYet` for this key if there is no such file or folder."""
    if not (os.path.isfile if kind == "file" else os.path.isdir)(path):
        raise NotThereYet(key, f"there is no {kind} {path}. Correct the path.")
    return Path(path)


@contextmanager
def under(*prefix: str | int) -> Iterator[None]:
    """Prepend `prefix` to the key of any `BadValue` raised inside the block."""
    try:
        yield
    except BadValue as error:
        raise type(error)((*prefix, *error.key), error.problem) from error


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")


def show(value: Any, limit: int = 160) -> str:
    """Format a value as it would be written in a sweep file, on one short line."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(problems: Sequence[str]) -> str:
    """Join problems into one message, a line for each. Control characters, as in file names, are escaped."""
    lines = ["".join(one if one.isprintable() else ascii(one)[1:-1] for one in text[:400]) for text in problems[:200]]
    if len(problems) == 1:
        return lines[0]
    more = [f"and {len(problems) - len(lines):,} more"] if len(problems) > len(lines) else []
    return "\n  ".join([f"{counted(len(problems), 'problem')}:", *lines, *more])


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Join the first few names for a message, and count the others. One with control characters is escaped."""
    first = ", ".join(name if name.isprintable() else ascii(name) for name in names[:most])
    return first + (f" and {counted(len(names) - most, 'other')}" if len(names) > most else "")


def suggest(word: object, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known word, or else lists the known words."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(word).strip().lower(), choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Use one of: {', '.join(choices[:20])}{', ...' if len(choices) > 20 else '.'}"


def last_line(traceback: str) -> str:
    return traceback.strip().rpartition("\n")[2]


def one_line(error: BaseException) -> str:
    """Return the first line of another library's error, for quoting in ours."""
    lines = str(error).strip().splitlines()
    return (lines[0] if lines else type(error).__name__)[:300].rstrip(".")
