"""A sweep file's values with `--set` applied, and where each of them came from."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from lethe_ray.config import yaml_text
from lethe_ray.config.yaml_text import BadYaml
from lethe_ray.errors import BadValue, InputError, Key, dotted, show, suggest
from lethe_ray.storage import local_path

SweepSource = str | os.PathLike[str] | Mapping[str, Any]
_ABSENT = object()


@dataclass
class RawConfig:
    """Unvalidated values with their sources, so that an error can name its line, override or matrix entry."""

    values: dict[str, Any]
    title: str = "the sweep"
    path: Path | None = None
    lines: dict[Key, int] = field(default_factory=dict)
    from_command_line: list[Key] = field(default_factory=list)
    from_matrix: dict[Key, Key] = field(default_factory=dict)

    @classmethod
    def read(cls, source: SweepSource) -> "RawConfig":
        title = "the sweep" if isinstance(source, Mapping) else os.fspath(source)
        try:
            if isinstance(source, Mapping):
                return cls(yaml_text.plain(source))
            path = Path(os.path.expanduser(title)).absolute()  # noqa: PTH111 (pathlib raises on an unknown ~user)
            with path.open("rb") as file:
                parsed = yaml_text.parse(yaml_text.decode(file.read(yaml_text.MAX_BYTES + 1)))
        except OSError as error:
            fix = "Give the path of a sweep file; `lethe-ray examples` writes some to start from."
            raise InputError(f"{title}: cannot be read ({error.strerror}). {fix}") from None
        except BadYaml as error:
            raise InputError(f"{title}{f':{error.line}' if error.line else ''}: {error}") from None
        if not isinstance(parsed.value, dict):
            found = "nothing" if parsed.value is None else show(parsed.value, 60)
            raise InputError(f"{title}: holds {found}. A sweep file is a mapping with `scenario` and `methods`.")
        return cls(parsed.value, title, path, parsed.lines)

    def apply(self, overrides: Mapping[str, Any] | Iterable[str]) -> Self:
        """Apply `{"dotted.key": value}` or `["dotted.key=value"]`, and return this config."""
        if isinstance(overrides, Mapping):
            for name, value in RawConfig.read(overrides).values.items():
                self.set(name, value)
        else:
            for assignment in [overrides] if isinstance(overrides, str) else overrides:
                self.override(assignment)
        return self

    def override(self, assignment: str) -> None:
        """Apply `dotted.key=value`, where the value is YAML."""
        name, equals, text = assignment.partition("=")
        if not equals or not text.strip() or not all(name.strip().split(".")):
            raise InputError(f"--set {show(assignment)}: write it as dotted.key=value, such as search.trials=50.")
        try:
            self.set(name.strip(), yaml_text.parse(text).value)
        except BadYaml as error:
            raise InputError(f"--set {show(assignment)}: {error}") from None

    def set(self, name: str, value: Any) -> None:
        """Replace the value of a dotted key. `None` removes the key."""
        key = self.key_of(name)
        matrix = given if isinstance(given := self.values.get("matrix"), dict) else {}
        axes = [axis for axis in matrix if f"{axis}.".startswith(f"{name}.")]
        self.from_command_line.append(key)
        with self.with_source_location():
            if value is None and not axes and self._get(key) is _ABSENT:
                section = self._get(key[:-1])
                hint = suggest(key[-1], section) if isinstance(section, dict) and section else "Leave this out."
                raise BadValue(key, f"there is no such key to remove. {hint}")
            self._put(key, value)
        for axis in axes:  # Otherwise the matrix would put its own values back, and the override would do nothing.
            del matrix[axis]

    def with_cell(self, cell: Mapping[str, int]) -> "RawConfig":
        """Return a copy in which each axis of the matrix takes the value at the given index."""
        copy = replace(self, values=yaml_text.plain(self.values), from_matrix={})
        for axis, index in cell.items():
            key = copy.key_of(axis)
            copy._put(key, yaml_text.plain(self.values["matrix"][axis][index]))
            copy.from_matrix[key] = ("matrix", axis, index)
        return copy

    def key_of(self, name: str) -> tuple[str, ...]:
        """Split a dotted key, except inside a matrix axis or a label that has dots of its own."""
        section, _, rest = name.partition(".")
        if section == "matrix" and rest:
            return section, rest
        labels = self.values.get("methods") if section == "methods" else None
        for label in sorted(labels, key=len, reverse=True) if isinstance(labels, dict) else ():
            if f"{rest}.".startswith(f"{label}."):
                return section, label, *rest[len(label) :].split(".")[1:]
        return tuple(name.split("."))

    def locate(self, key: Key, text: str) -> str:
        """Resolve an input path against the sweep file's folder, or the working directory if it came from `--set`."""
        in_file = self.path is not None and not self._overridden(self._origin(key))
        return str(local_path(text, self.path.parent if self.path and in_file else Path.cwd()))

    def folders(self, key: Key) -> list[Path]:
        """Return where to look for a module: where `locate` resolves this key, and then beside the sweep file."""
        return [Path(self.locate(key, ".")), *([self.path.parent] if self.path else [])]

    @contextmanager
    def with_source_location(self) -> Iterator[None]:
        try:
            yield
        except BadValue as error:
            raise InputError(self.explain(error)) from error

    def explain(self, error: BadValue) -> str:
        """Return one message with the file, the line, the key, the value and the fix."""
        origin = self._origin(error.key)
        line = next((self.lines[origin[:end]] for end in range(len(origin), 0, -1) if origin[:end] in self.lines), None)
        source = f"{self.title}:{line}" if line else self.title
        if self._overridden(origin):
            source = f"{self.title} (set on the command line)"
        elif origin and self._holds_override(origin):
            source += " (changed on the command line)"
        value = self._get(error.key)
        subject = dotted(error.key) + ("" if value is _ABSENT else f" = {show(value)}")
        return f"{source}: {subject}: {error.problem}" if error.key else f"{source}: {error.problem}"

    def _origin(self, key: Key) -> Key:
        for target, source in self.from_matrix.items():
            if key[: len(target)] == target:
                return source + key[len(target) :]
        return key

    def _overridden(self, key: Key) -> bool:
        if any(key[: len(given)] == given for given in self.from_command_line):
            return True
        return key not in self.lines and self._holds_override(key)

    def _holds_override(self, key: Key) -> bool:
        return any(given[: len(key)] == key for given in self.from_command_line)

    def _get(self, key: Key) -> Any:
        value: Any = self.values
        for part in key:
            parts = dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else {}
            value = parts.get(part, _ABSENT)
        return value

    def _put(self, key: tuple[str, ...], value: Any) -> None:
        section = self.values
        for depth, part in enumerate(key[:-1], start=1):
            if section.get(part) is None:
                section[part] = {}
            section = section[part]
            if not isinstance(section, dict):
                raise BadValue(key[:depth], f"has no keys, so {dotted(key)} cannot be set. Set it as a whole.")
        if value is None:
            section.pop(key[-1], None)
        else:
            section[key[-1]] = value
