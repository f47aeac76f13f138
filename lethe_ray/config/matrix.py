"""The scenarios of a sweep file: its `scenario` section, once for each cell of its matrix."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from lethe_ray.config.raw import RawConfig
from lethe_ray.errors import BadValue, InputError, show, suggest, under
from lethe_ray.options import map_paths
from lethe_ray.scenarios.base import ScenarioSpec
from lethe_ray.scenarios.continual.spec import ContinualSpec
from lethe_ray.scenarios.deletion.spec import DeletionSpec
from lethe_ray.scenarios.one_shot.spec import OneShotSpec

SCENARIO_TYPES: dict[str, type[ScenarioSpec]] = {
    "one_shot": OneShotSpec,
    "continual": ContinualSpec,
    "deletion": DeletionSpec,
}
MAX_SCENARIOS = 100
ONLY_SCENARIO = "default"


@dataclass(frozen=True)
class MatrixCell:
    """One combination of the matrix's values, and the scenario that it gives."""

    label: str
    spec: ScenarioSpec
    raw: RawConfig
    literal_label: str = ""
    """The label with its values as JSON. A sweep that began with such labels keeps them."""

    @contextmanager
    def with_source_location(self, *prefix: str) -> Iterator[None]:
        try:
            with self.raw.with_source_location(), under(*prefix):
                yield
        except InputError as error:
            if self.label == ONLY_SCENARIO:
                raise
            raise InputError(f"{error} (Scenario {self.label}.)") from error.__cause__


def matrix_cells(raw: RawConfig, matrix: Mapping[str, list[Any]]) -> list[MatrixCell]:
    """Parse the `scenario` section once for each combination of the matrix's values."""
    for axis in matrix:
        if not axis.startswith("scenario.") or not all(axis.split(".")) or axis == "scenario.type":
            raise BadValue(
                ("matrix", axis),
                "a matrix varies the scenario's settings, as in scenario.forget.fraction. "
                "For variants of a method, give it several labels with the same `type`.",
            )
    if (count := math.prod(map(len, matrix.values()))) > MAX_SCENARIOS:
        raise BadValue(("matrix",), f"makes {count:,} scenarios; the limit is {MAX_SCENARIOS}. Split the sweep.")
    endings = [axis.rpartition(".")[2] for axis in matrix]
    names = [
        ending if endings.count(ending) == 1 else axis.removeprefix("scenario.")
        for axis, ending in zip(matrix, endings, strict=True)
    ]
    cells: dict[str, MatrixCell] = {}
    for indices in itertools.product(*(range(len(values)) for values in matrix.values())):
        chosen = dict(zip(matrix, indices, strict=True))
        own = raw.with_cell(chosen)
        with own.with_source_location(), under("scenario"):
            spec = _scenario_spec(own)
        texts = [spec.label_of(axis.removeprefix("scenario."), matrix[axis][index]) for axis, index in chosen.items()]
        label = ",".join(f"{name}={text}" for name, text in zip(names, texts, strict=True)) or ONLY_SCENARIO
        if label.casefold() in cells:
            raise BadValue(("matrix",), f"makes the scenario {label} twice. List each value once.")
        values = [matrix[axis][index] for axis, index in chosen.items()]
        plain = [
            _readable(value) if text.startswith(("{", "[")) else text for value, text in zip(values, texts, strict=True)
        ]
        readable = ",".join(f"{name}={text}" for name, text in zip(names, plain, strict=True)) or ONLY_SCENARIO
        cells[label.casefold()] = MatrixCell(readable, spec, own, label)
    distinct = len({cell.label.casefold() for cell in cells.values()}) == len(cells)
    return _sharing_originals(
        [cell if distinct else replace(cell, label=cell.literal_label) for cell in cells.values()]
    )


def _readable(value: Any) -> str:
    """Format a value in words that also suit a folder's name, as in `classes 3+5 fraction 0.1`."""
    if isinstance(value, dict):
        return " ".join(f"{key} {_readable(part)}" for key, part in value.items()) or "default"
    if isinstance(value, list):
        return "+".join(map(_readable, value)) or "none"
    return (PurePath(value).name or value) if isinstance(value, str) else show(value)


def _sharing_originals(cells: list[MatrixCell]) -> list[MatrixCell]:
    """Tell each one-shot scenario the others' lists. Listed images cannot be for validation, in any of them."""
    specs = [cell.spec for cell in cells if isinstance(cell.spec, OneShotSpec)]
    shared = []
    for cell in cells:
        if isinstance(spec := cell.spec, OneShotSpec):
            lists = [other.forget.as_list for other in specs if other.forget.file and other.data == spec.data]
            distinct = {repr(one): one for one in (*lists, *(spec.other_lists or ())) if one != spec.forget.as_list}
            if others := [distinct[text] for text in sorted(distinct)]:
                spec = spec.model_copy(update={"other_lists": others})
        shared.append(replace(cell, spec=spec))
    return shared


def _scenario_spec(raw: RawConfig) -> ScenarioSpec:
    section = raw.values["scenario"]
    kind = section.get("type", "one_shot")
    if not isinstance(kind, str) or kind not in SCENARIO_TYPES:
        raise BadValue(("type",), f"unknown scenario type. {suggest(kind, SCENARIO_TYPES)}")
    for key in (key for key in section if key not in SCENARIO_TYPES[kind].model_fields):
        for title, other in SCENARIO_TYPES.items():
            if key in other.model_fields:
                raise BadValue((key,), f"belongs to a scenario of type {title}. Remove it, or set scenario.type.")
    return map_paths(SCENARIO_TYPES[kind].parse(section), lambda key, _, path: raw.locate(("scenario", *key), path))
