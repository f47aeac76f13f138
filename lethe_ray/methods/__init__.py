"""The public names for writing a method of your own. docs/own-methods.md explains them."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lethe_ray.methods.continual.base import ContinualMethod, Learner, ReplayMethod, Setting
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.options import Count, NonNegative, Positive, Share
from lethe_ray.training.recipe import Recipe

if TYPE_CHECKING:
    from lethe_ray.methods.toolkit import *  # noqa: F403

__all__ = [
    "Batch",
    "ByEpoch",
    "Classifier",
    "Context",
    "ContinualMethod",
    "Count",
    "ImageBatch",
    "ImageSet",
    "Learner",
    "Mixture",
    "NonNegative",
    "OneShotContext",
    "OneShotMethod",
    "Positive",
    "Recipe",
    "ReplayMethod",
    "Setting",
    "Share",
    "check_method",
    "fit",
    "fit_images",
    "predict",
]


def check_method(method: type[OneShotMethod | ContinualMethod], options: Mapping[str, Any] | None = None) -> list[str]:
    """Run a method on a very small problem, and check that it keeps the rules on which a sweep relies.

    Args:
        method: The method's class.
        options: The options to try it with, as in a sweep file.

    Returns:
        A sentence for each rule that it breaks, so a test is `assert check_method(MyMethod) == []`.

    Raises:
        InputError: The class is not a complete method, or it refuses the options.
    """
    # The checks need a scenario, so they live in a layer above this one and cannot be imported at the top.
    findings = import_module("lethe_ray.scenarios.method_checks").findings(method, options or {})
    return [f"{rule}: {problem}" for rule, problem in findings if problem]


def __getattr__(name: str) -> Any:
    """Import the names that need torch on first use."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module("lethe_ray.methods.toolkit"), name)
