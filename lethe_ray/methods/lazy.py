"""The names of `toolkit`, imported on first use, so that a method's options can be checked without torch."""

from typing import TYPE_CHECKING

from lethe_ray.lazy import Deferred

if TYPE_CHECKING:
    from lethe_ray.methods.toolkit import *  # noqa: F403
else:

    def __getattr__(name: str) -> Deferred:
        if name.startswith("_"):
            raise AttributeError(name)
        return Deferred(f"lethe_ray.methods.toolkit:{name}")
