"""Finds the best way to make an image classifier forget data. These names and `methods` are the public interface."""

import logging
from typing import TYPE_CHECKING, Any

from lethe_ray.errors import InputError, SweepError

if TYPE_CHECKING:
    from lethe_ray.api import Results, load_results, run_sweep
    from lethe_ray.deletion.call import unlearn

__all__ = ["InputError", "Results", "SweepError", "load_results", "run_sweep", "unlearn"]
logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    """Import the API on first use, which keeps `--help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'lethe_ray' has no attribute '{name}'")
    if name == "unlearn":
        from lethe_ray.deletion.call import unlearn

        return unlearn
    from lethe_ray import api

    return getattr(api, name)
