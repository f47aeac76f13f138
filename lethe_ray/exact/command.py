"""The command lines of an exact model."""

import logging
from collections.abc import Mapping
from typing import Any

from lethe_ray.data.matching import ListSpec
from lethe_ray.deletion.flags import items_of
from lethe_ray.deletion.signing import private_key
from lethe_ray.deletion.sources import forget_section, path_of
from lethe_ray.deletion.terms import Terms
from lethe_ray.errors import BadValue, InputError
from lethe_ray.exact import forgetting
from lethe_ray.exact.folder import home_of
from lethe_ray.models.spec import LOCAL

logger = logging.getLogger(__name__)
_OF_TRAINING = (
    *("checkpoint", "budget", "subject_column", "retained_sample", "keep_classes", "trials", "set", "address"),
    *("keep_weights", "weights", "input_size", "resize", "crop", "interpolation", "mean", "std", "exif", "bgr"),
    *("white", "classes"),
)


def is_exact(model: str) -> bool:
    return bool(model) and home_of(path_of(model.removeprefix(LOCAL))) is not None


def fit(given: Mapping[str, Any]) -> None:
    from lethe_ray.exact.learning import fit  # imports torch

    options = {name: given[name] for name in ("checkpoint", "input_size")}
    options |= {name: items_of(given[name]) for name in ("mean", "std")}
    fit(given["backbone"], options, given["data"], given["out"], _terms(given), keep_features=not given["no_features"])


def add(given: Mapping[str, Any]) -> None:
    from lethe_ray.exact.learning import add  # imports torch

    add(given["model"], given["data"], given["out"], _terms(given), readmit=given["readmit"])


def unlearn(given: Mapping[str, Any]) -> None:
    try:
        forget = ListSpec.parse(forget_section(given["forget"], given["forget_where"], given["column"], given["data"]))
    except BadValue as error:
        raise InputError(f"--column: {error.problem}") from error
    if idle := [f"--{name.replace('_', '-')}" for name in _OF_TRAINING if given[name] not in (None, False, [])]:
        logger.warning(f"Note: the model is exact, so these have no effect: {', '.join(idle)}.")
    forgetting.unlearn(given["model"], forget, given["data"], given["out"], _terms(given), dry_run=given["dry_run"])


def _terms(given: Mapping[str, Any]) -> Terms:
    return Terms(subject=given["subject"], key=None if given["sign"] is None else private_key(given["sign"]))
