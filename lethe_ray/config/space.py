"""A method's entry in a sweep file: what is fixed, and the choices and ranges to search."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from pydantic import Field

from lethe_ray.errors import BadValue, show, under
from lethe_ray.options import MethodOptions, Options, Positive
from lethe_ray.storage import digest
from lethe_ray.storage.records import Limit, Value

MAX_GRID = 10_000
PRETRAINED_FACTOR = 0.05
"""What the learning rates of a default search space are multiplied by for a pretrained model."""
_EDGE = 0.05
Point = dict[str, Value]
"""A value for each searched option."""


class Choice(tuple[Value, ...]):
    """The listed values of a searched option."""

    @property
    def size(self) -> float:
        return len(self)

    @property
    def extremes(self) -> list[Value]:
        numbers = [value for value in self if isinstance(value, int | float)]
        return [min(numbers), max(numbers)] if numbers else list(self)

    def __str__(self) -> str:
        return "one of " + ", ".join(map(str, self))


@dataclass(frozen=True)
class Range:
    """A numeric range that includes both ends. A range of integers always has a step."""

    low: float
    high: float
    log: bool = False
    step: float | None = None

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)

    @property
    def size(self) -> float:
        return math.inf if self.step is None else int(self.steps_to(self.high)) + 1

    @property
    def extremes(self) -> list[Value]:
        return [self.low, self.high]

    @property
    def just_outside(self) -> tuple[float, float]:
        """The nearest numbers of the range's kind below and above it."""
        if self.whole:
            return self.low - 1, self.high + 1
        return math.nextafter(self.low, -math.inf), math.nextafter(self.high, math.inf)

    def steps_to(self, value: float) -> Fraction:
        return (Fraction(str(value)) - Fraction(str(self.low))) / Fraction(str(self.step))

    def at(self, steps: int) -> float:
        """Return the value `steps` steps above `low`, in decimal arithmetic so that three steps of 0.1 make 0.3."""
        value = Decimal(str(self.low)) + steps * Decimal(str(self.step))
        return int(value) if self.whole else float(value)

    def __contains__(self, value: Value) -> bool:
        if not isinstance(value, int | float) or not self.low <= value <= self.high:
            return False
        return self.step is None or self.at(round(self.steps_to(value))) == value

    def __iter__(self) -> Iterator[Value]:
        return map(self.at, range(int(self.size)))

    def __str__(self) -> str:
        stepped = f", step {self.step}" if self.step and not (self.whole and self.step == 1) else ""
        return f"{self.low} to {self.high}{', log' if self.log else stepped}"


class _DimensionSpec(Options):
    values: list[Any] | None = Field(None, min_length=1)
    min: Any = None
    max: Any = None
    log: bool = False
    step: Positive | None = None


@dataclass(frozen=True)
class Space:
    """A method's search space: its fixed options, and a choice or range for each searched one."""

    method: type[Options]
    fixed: dict[str, Value]
    searched: dict[str, Choice | Range]

    @classmethod
    def parse(cls, method: type[Options], entry: Mapping[str, Any]) -> "Space":
        method.check_keys(entry)
        fixed, searched = {}, {}
        for name, given in entry.items():
            with under(name):
                if isinstance(given, list) and (method.value_type(name) is not list or list in map(type, given)):
                    raise BadValue((), f"is a list. To search these values, write {{values: {show(given, 80)}}}.")
                if isinstance(given, dict):
                    searched[name] = _dimension(method, name, _DimensionSpec.parse(given))
                else:
                    fixed[name] = method.parse_field(name, given)
        space = cls(method, fixed, searched)
        space.samples()
        return space

    @property
    def size(self) -> float:
        sizes = [dimension.size for dimension in self.searched.values()]
        return math.inf if math.inf in sizes else math.prod(sizes)

    def build(self, point: Point) -> Options:
        options = self.method.parse(self.fixed | point)
        for name, value in (self.fixed | point).items():
            if getattr(options, name) != value:  # a record would show one value, and the search remember another
                raise BadValue((name,), f"the method's validator changes {value} to another value. Let it only check.")
        return options

    def default_point(self) -> Point | None:
        """Return the point of the method's defaults, if they lie in every range."""
        try:
            return self.locate(self.build({}).model_dump())
        except BadValue:
            return None

    def locate(self, params: Mapping[str, Value]) -> Point | None:
        """Return the point that gives exactly these options, if this space has one."""
        try:
            # Parsing supplies the defaults of options that were added after `params` was stored.
            complete = self.method.parse(params).model_dump()
            point = {name: complete[name] for name in self.searched}
            inside = all(point[name] in dimension for name, dimension in self.searched.items())
            return point if inside and self.build(point).model_dump() == complete else None
        except BadValue:
            return None

    def grid(self) -> list[Point]:
        """Return every point in a fixed, shuffled order, so that a truncated grid does not cover only one corner."""
        points = (dict(zip(self.searched, row, strict=True)) for row in itertools.product(*self.searched.values()))
        return sorted(points, key=digest)

    def check_grid(self) -> None:
        for name, dimension in self.searched.items():
            if dimension.size == math.inf:
                raise BadValue((name,), "a grid cannot cover a continuous range. Give it a `step`, or list `values`.")
        if self.size > MAX_GRID:
            raise BadValue((), f"the grid has {self.size:,} points; the limit is {MAX_GRID:,}. Thin it, or use tpe.")

    def samples(self) -> list[Options]:
        """Return the options that checks should try: every choice, and every pair of extremes.

        A rule that involves two options must hold wherever the search can go, or a trial would break it later.
        """
        base = {name: dimension.extremes[0] for name, dimension in self.searched.items()}
        changes: list[Point] = [
            {name: value}
            for name, dimension in self.searched.items()
            for value in (dimension if isinstance(dimension, Choice) else dimension.extremes)
        ]
        for (first, one), (second, other) in itertools.combinations(self.searched.items(), 2):
            changes += [{first: left, second: right} for left in one.extremes for right in other.extremes]
        return [self.build(base | change) for change in changes or [{}]]

    def inner_ranges(self) -> dict[str, Limit]:
        """Return each range less a twentieth at both ends, except at an end past which the option has no values."""
        limits = {}
        for name, one in self.searched.items():
            if isinstance(one, Range) and one.size > 3:
                low, high = (
                    one.low * (one.high / one.low) ** share if one.log else one.low + share * (one.high - one.low)
                    for share in (_EDGE, 1 - _EDGE)
                )
                lower, higher = (self._allows(name, value) for value in one.just_outside)
                limits[name] = Limit(min=low if lower else None, max=high if higher else None)
        return limits

    def _allows(self, name: str, value: float) -> bool:
        try:
            self.method.parse_field(name, value)
        except BadValue:
            return False
        return True

    def describe(self) -> dict[str, str]:
        return {name: str(dimension) for name, dimension in self.searched.items()}


def with_default_search(method: type[MethodOptions], entry: Mapping[str, Any], *, pretrained: bool) -> dict[str, Any]:
    """Replace `search: default` by the method's own space. The entry's other keys take precedence."""
    given = dict(entry)
    if "search" not in given or "search" in method.model_fields:
        return given
    if given.pop("search") != "default":
        raise BadValue(("search",), "can only be `default`. To search an option, write {min: ..., max: ...} for it.")
    if not method.default_search:
        raise BadValue(("search",), "this method has no default search space. Give ranges for its options.")
    space = dict(method.default_search)
    for name, one in space.items():
        if pretrained and name.rpartition("_")[2] == "lr" and isinstance(one, Mapping) and "min" in one:
            space[name] = {**one, **{end: float(f"{one[end] * PRETRAINED_FACTOR:.3g}") for end in ("min", "max")}}
    return space | given


def _dimension(method: type[Options], name: str, spec: _DimensionSpec) -> Choice | Range:
    if spec.values is not None:
        if spec.model_fields_set != {"values"}:
            raise BadValue((), "mixes `values` with the keys of a range. Keep one form.")
        values: list[Value] = []
        for index, given in enumerate(spec.values):
            with under("values", index):
                value = method.parse_field(name, given)
                if value in values:
                    raise BadValue((), "is listed twice. Keep one.")
            values.append(value)
        return Choice(values)
    if method.value_type(name) not in (int, float):
        raise BadValue((), "is not a number, so it has no range. Write {values: [...]}.")
    if spec.min is None or spec.max is None:
        raise BadValue((), "needs both `min` and `max`, or else `values`.")
    with under("min"):
        low = method.parse_field(name, spec.min)
    with under("max"):
        high = method.parse_field(name, spec.max)
    if low > high:
        raise BadValue((), f"the range is reversed. Write min: {high}, max: {low}.")
    if spec.log and low <= 0:
        raise BadValue(("min",), "a log range must start above 0. Raise min, or remove `log`.")
    if spec.log and spec.step is not None:
        raise BadValue((), "has both `log` and `step`. Keep one, or list `values`.")
    return Choice([low]) if low == high else _range(low, high, spec.log, spec.step)


def _range(low: float, high: float, log: bool, step: float | None) -> Range:
    if isinstance(low, int):
        if step is not None and not step.is_integer():
            raise BadValue(("step",), "must be a whole number, as this option is.")
        step = int(step or 1)
    found = Range(low, high, log, step)
    if step is not None and found.size > 10**9:
        raise BadValue(("step",), "is too fine to count. Remove it for a continuous range.")
    if high not in found:
        last = found.at(int(found.steps_to(high)))
        raise BadValue(("step",), f"steps from {low} end at {last}, not at {high}. Change step or max.")
    return found
