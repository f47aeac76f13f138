"""Finds the best way to make an image classifier forget data. These names and `methods` are the public interface."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lethe_ray.errors import InputError, SweepError

if TYPE_CHECKING:
    from lethe_ray.api import Results, load_results, run_sweep
    from lethe_ray.deletion.call import unlearn
    from lethe_ray.exact.api import ExactModel, fit

__all__ = ["ExactModel", "InputError", "Results", "SweepError", "fit", "load_results", "run_sweep", "unlearn"]
_HOMES = {"unlearn": "lethe_ray.deletion.call", "fit": "lethe_ray.exact.api", "ExactModel": "lethe_ray.exact.api"}
logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    """Import the API on first use, which keeps `--help` quick."""
    if name not in __all__:
        raise AttributeError(f"module 'lethe_ray' has no attribute '{name}'")
    return getattr(import_module(_HOMES.get(name, "lethe_ray.api")), name)
