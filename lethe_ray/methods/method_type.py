"""Resolves a method's `type` to an entry of the registry, or to a user's class written as `my_module:MyMethod`."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from lethe_ray.errors import BadValue, suggest
from lethe_ray.methods.continual.base import ContinualMethod
from lethe_ray.methods.one_shot.base import OneShotMethod, later_options_of
from lethe_ray.methods.registry import BUILT_IN, built_in_methods, installed_methods, is_built_in
from lethe_ray.options import MethodOptions
from lethe_ray.user_code.target import Target

_BASES: Mapping[type[MethodOptions], str] = {OneShotMethod: "one_shot", ContinualMethod: "continual"}
_VALUES = (bool, int, float, str, NoneType)


@dataclass(frozen=True)
class MethodType:
    """A method's class, in a form that can be sent to a worker on which a user's code is not installed."""

    name: str
    source: type[MethodOptions] | Target
    version: int = 1

    @classmethod
    def named(cls, name: object, base: type[MethodOptions], folders: Sequence[Path]) -> "MethodType":
        """Look up a method for a scenario whose methods derive from `base`. `folders` may hold a user's module."""
        if isinstance(name, type):
            method = cls.own(name, folders)
        elif not isinstance(name, str):
            raise UnknownMethod((), f"unknown method. {suggest(name, built_in_methods(base))}")
        elif is_built_in(name):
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
            raise BadValue((), f"{method.name} needs a scenario of type {_BASES[found]}. This one takes: {known}.")
        return method

    @classmethod
    def own(cls, given: str | type, folders: Sequence[Path]) -> "MethodType":
        """Import a user's class from these folders, or from wherever Python finds it."""
        target = Target.find(given, folders, "method")
        return cls(target.name, target)

    @property
    def code(self) -> str | None:
        """The hash of a user's code, or a built-in method's version. Version 1 gives `None`, as old records do."""
        if isinstance(self.source, Target):
            return self.source.code.key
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
        return self.source.code.files if isinstance(self.source, Target) else {}

    def load(self) -> type[MethodOptions]:
        found: type[MethodOptions] = self.source.load() if isinstance(self.source, Target) else self.source
        return found

    def wrap_user_errors(self, problem: str) -> AbstractContextManager[None]:
        """Re-raise an exception from a user's code as `BadValue`, with the line that raised it."""
        return (
            self.source.code.wrap_errors(f"{self.name} {problem}") if isinstance(self.source, Target) else nullcontext()
        )


class UnknownMethod(BadValue):
    """No method has this name, which may have been meant as a label."""


def method_base_of(method: Any) -> type[MethodOptions]:
    """Return a method's base class, after checking that it is complete and that a record can hold its options."""
    kinds = [base for base in _BASES if base in getattr(method, "__mro__", ())]
    if not kinds:
        raise BadValue((), "is no method. Subclass OneShotMethod or ContinualMethod from lethe_ray.methods.")
    if missing := sorted(method.__abstractmethods__):
        raise BadValue((), f"{method.__name__} does not define {' or '.join(missing)}. Add it.")
    if unknown := [name for name in later_options_of(method) if name not in method.model_fields]:
        raise BadValue(
            (), f"later_options lists {unknown[0]!r}, which is no option of it. Give a tuple of their names."
        )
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
