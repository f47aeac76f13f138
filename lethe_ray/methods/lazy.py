"""The names of `toolkit`, deferred. So a method's options sit beside its code, and are still checked without torch."""

from typing import TYPE_CHECKING

from lethe_ray.lazy import Deferred

if TYPE_CHECKING:
    from lethe_ray.methods.toolkit import *  # noqa: F403
else:

    def __getattr__(name: str) -> Deferred:
        if name.startswith("_"):
            raise AttributeError(name)
        return Deferred(f"lethe_ray.methods.toolkit:{name}")
