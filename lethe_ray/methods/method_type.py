"""Resolves a method's `type` to an entry of the registry, or to a user's class written as `my_module:MyMethod`."""

import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from lethe_ray.errors import BadValue, InputError, suggest
from lethe_ray.methods.continual.base import ContinualMethod
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.registry import BUILT_IN, built_in_methods, installed_methods
from lethe_ray.methods.user_code import UserCode
from lethe_ray.options import MethodOptions

_USER_CLASS = re.compile(r"(?P<module>(?!\d)\w+(\.(?!\d)\w+)*):(?P<name>\w+)")
_BASES: Mapping[type[MethodOptions], str] = {OneShotMethod: "one_shot", ContinualMethod: "continual"}
_VALUES = (bool, int, float, str, NoneType)


@dataclass(frozen=True)
class MethodType:
    """A method's class, in a form that can be sent to a worker on which a user's code is not installed."""

    name: str
    source: type[MethodOptions] | UserCode
    target: str = ""
    """The class as `module:Class`, if it is a user's."""
    version: int = 1

    @classmethod
    def named(cls, name: object, base: type[MethodOptions], folders: Sequence[Path]) -> "MethodType":
        """Look up a method for a scenario whose methods derive from `base`. `folders` may hold a user's module."""
        if not isinstance(name, str):
            raise UnknownMethod((), f"unknown method. {suggest(name, built_in_methods(base))}")
        if name in BUILT_IN:
            method = cls(name, BUILT_IN[name][0], version=BUILT_IN[name][1])
        elif ":" in name:
            method = cls.own(name, folders)
        elif len(targets := (installed := installed_methods()).get(name, [])) == 1:
            method = replace(cls.own(targets[0], []), name=name)
        elif targets:
            raise BadValue((), f"several installed packages add this name. Write one of: {', '.join(targets)}.")
        else:
            raise UnknownMethod((), f"unknown method. {suggest(name, [*built_in_methods(base), *installed])}")
        if (found := method_base_of(method.load())) is not base:
            known = ", ".join(built_in_methods(base))
            raise BadValue((), f"{name} needs a scenario of type {_BASES[found]}. This one takes: {known}.")
        return method

    @classmethod
    def own(cls, target: str, folders: Sequence[Path]) -> "MethodType":
        """Import a user's `module:Class` from these folders, or from wherever Python finds it."""
        parts = _USER_CLASS.fullmatch(target)
        if parts is None or parts["module"].partition(".")[0] in ("__main__", "lethe_ray"):
            raise BadValue((), "write your own method as my_module:MyMethod, for a class in the file my_module.py.")
        code = UserCode.find(parts["module"], folders)
        method = cls(target, code, target)
        with method.wrap_user_errors("cannot be imported"):
            defined = vars(code.import_module(parts["module"]))
        if parts["name"] not in defined:
            classes = [key for key, value in defined.items() if getattr(value, "__module__", "") in code.sources]
            hint = suggest(parts["name"], classes) if classes else "Define it there."
            raise BadValue((), f"{parts['module']} has no {parts['name']}. {hint}")
        return method

    @property
    def code(self) -> str | None:
        """The hash of a user's code, or a built-in method's version. Version 1 gives `None`, as old records do."""
        if isinstance(self.source, UserCode):
            return self.source.key
        return None if self.version == 1 else f"v{self.version}"

    @property
    def key(self) -> str:
        """The name and code of the method. Together with its options, they determine its results."""
        return f"{self.name}@{self.code}" if self.code else self.name

    @property
    def data_parallel(self) -> bool:
        return self.load().data_parallel is True

    @property
    def files(self) -> dict[str, bytes]:
        sources = self.source.sources.values() if isinstance(self.source, UserCode) else ()
        return {source.file: source.text.encode() for source in sources}

    def load(self) -> type[MethodOptions]:
        if not isinstance(self.source, UserCode):
            return self.source
        module, _, name = self.target.partition(":")
        found: type[MethodOptions] = getattr(self.source.import_module(module), name)
        return found

    @contextmanager
    def wrap_user_errors(self, problem: str) -> Iterator[None]:
        """Re-raise an exception from a user's code as `BadValue`, with the line that raised it."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) or not isinstance(self.source, UserCode):
                raise
            files = {str(self.source.folder / source.file) for source in self.source.sources.values()}
            frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
            if isinstance(error, SyntaxError):
                frames.append((error.filename or "", error.lineno))
            location = next((f" at {file}:{line}" for file, line in reversed(frames) if file in files), "")
            cause = " ".join((error.msg if isinstance(error, SyntaxError) else str(error)).split())[:500].rstrip(".")
            raise BadValue((), f"{self.name} {problem}{location}: {type(error).__name__}: {cause}.") from error


class UnknownMethod(BadValue):
    """No method has this name, which may have been meant as a label."""


def method_base_of(method: Any) -> type[MethodOptions]:
    """Return a method's base class, after checking that it is complete and that a record can hold its options."""
    kinds = [base for base in _BASES if base in getattr(method, "__mro__", ())]
    if not kinds:
        raise BadValue((), "is no method. Subclass OneShotMethod or ContinualMethod from lethe_ray.methods.")
    if missing := sorted(method.__abstractmethods__):
        raise BadValue((), f"{method.__name__} does not define {' or '.join(missing)}. Add it.")
    for name, field in method.model_fields.items():
        if name == "type" or field.alias or field.exclude:
            raise BadValue((), f"the option {name} cannot be named `type`, have an alias or be excluded. Change it.")
        if not _can_be_stored(field.annotation):
            raise BadValue((), f"the option {name} must be a bool, int, float, str, Literal or a list of those.")
    return kinds[0]


def _can_be_stored(annotation: Any, *, in_list: bool = False) -> bool:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return all(type(part) in _VALUES for part in parts)
    if origin is list:
        return not in_list and len(parts) == 1 and _can_be_stored(parts[0], in_list=True)
    if origin in (Annotated, Union, UnionType):
        return all(_can_be_stored(part, in_list=in_list) for part in (parts[:1] if origin is Annotated else parts))
    return annotation in _VALUES
