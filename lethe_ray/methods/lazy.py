"""The names of `toolkit`, each imported when it is first called or asked for an attribute.

A built-in method imports them from here, so its options sit beside its code and are still checked without torch. They
cannot serve as base classes, in `isinstance` or at the top level of a module.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any


class _Deferred:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(load(object.__getattribute__(self, "_name")), attribute)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return load(self._name)(*args, **kwargs)


def load(name: str) -> Any:
    """Return the real object of this name."""
    return getattr(import_module("lethe_ray.methods.toolkit"), name)


if TYPE_CHECKING:
    from lethe_ray.methods.toolkit import *  # noqa: F403
else:

    def __getattr__(name: str) -> _Deferred:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Deferred(name)
