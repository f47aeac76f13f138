"""The base of every class whose fields are sweep-file keys, and the wording of its errors."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, cast, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from lethe_ray.errors import BadValue, Key, require_path, suggest


def _refuse_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false.")
    return value


Integer = Annotated[int, BeforeValidator(_refuse_truth_value)]
Number = Annotated[float, BeforeValidator(_refuse_truth_value)]
Count = Annotated[Integer, Field(ge=1, le=10**9)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, lt=1)]
Portion = Annotated[Number, Field(gt=0, le=1)]
Whole = Annotated[Integer, Field(ge=0)]
BatchSize = Annotated[Integer, Field(ge=2, le=10**6)]
"""For a batch that mixes or compares samples, and so needs two."""
Seed = Annotated[Integer, Field(ge=0, lt=2**31)]

Section = TypeVar("Section", bound="Options")
_STRICTNESS = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Options(BaseModel):
    """Frozen and typed. Unknown keys are refused, and a section left empty takes its defaults."""

    model_config = _STRICTNESS

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, given: Any) -> Any:
        if given is None:
            return {}
        if isinstance(given, Mapping):
            cls.check_keys(given)
        return given

    @classmethod
    def check_keys(cls, given: Mapping[str, Any]) -> None:
        for key in given:
            if key not in cls.model_fields:
                raise BadValue((key,), f"unknown key. {suggest(key, cls.model_fields)}")

    @classmethod
    def parse(cls, given: Any) -> Self:
        """Validates `given`, and raises its first problem as a `BadValue`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise _reword(error) from None

    @classmethod
    def parse_field(cls, name: str, given: Any) -> Any:
        """Validates one field's value, apart from the rules that join several fields."""
        adapter: TypeAdapter[Any] = TypeAdapter(cls.model_fields[name].rebuild_annotation(), config=_STRICTNESS)
        try:
            return adapter.validate_python(given)
        except ValidationError as error:
            raise _reword(error) from None

    def declared_epochs(self) -> int:
        """The option `epochs`, where there is one, as a guess at the length of a run."""
        epochs = getattr(self, "epochs", None)
        return max(1, epochs) if isinstance(epochs, int) else 1

    @classmethod
    def value_type(cls, name: str) -> type | None:
        """Return `int`, `float` or `list` if the field holds that, and otherwise `None`."""
        pending = [cls.model_fields[name].annotation]
        while pending:
            annotation = pending.pop()
            if (kind := get_origin(annotation) or annotation) in (int, float, list):
                return cast(type, kind)
            pending.extend(get_args(annotation))
        return None


@dataclass(frozen=True)
class InputPath:
    """In a field's `Annotated`, this says that its value is a path, if it starts with `prefix`."""

    kind: Literal["file", "folder"] | None
    prefix: str = ""


def map_paths(options: Section, change: Callable[[Key, InputPath, str], str], key: Key = ()) -> Section:
    """Return a copy in which `change` has replaced every input path, in nested sections too."""
    update: dict[str, Any] = {}
    for name, field in type(options).model_fields.items():
        if isinstance(value := getattr(options, name), Options):
            update[name] = map_paths(value, change, (*key, name))
        for mark in field.metadata:
            if isinstance(mark, InputPath) and value and value.startswith(mark.prefix):
                update[name] = mark.prefix + change((*key, name), mark, value.removeprefix(mark.prefix))
    return options.model_copy(update=update)


def check_paths(options: Options) -> None:
    """Raise `NotThereYet` if an input path leads nowhere."""
    map_paths(options, lambda key, mark, path: str(require_path(mark.kind, path, *key) if mark.kind else path))


_WORDING = {
    "missing": "is missing. Add it.",
    "model_type": "must be a mapping. Write it as {key: value, ...}.",
    "dict_type": "must be a mapping. Write it as {key: value, ...}.",
    "list_type": "must be a list. Write it in [square brackets].",
    "tuple_type": "must be a list. Write it in [square brackets].",
    "too_short": "is empty. Give it at least one entry.",
    "string_too_short": "is empty. Give it a value.",
    "float_parsing": "must be a number. Write it like 0.001 or 1e-3.",
    "float_type": "must be a number. Write it like 0.001 or 1e-3.",
    "int_parsing": "must be a whole number.",
    "int_type": "must be a whole number.",
    "int_from_float": "must be a whole number.",
    "bool_parsing": "must be true or false.",
    "bool_type": "must be true or false.",
    "string_type": "must be text.",
}


def _reword(error: ValidationError) -> BadValue:
    first = error.errors()[0]
    key = tuple(first["loc"])
    context = first.get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, BadValue):
        return BadValue(key + cause.key, cause.problem)
    if cause is not None:
        return BadValue(key, str(cause))
    if first["type"] == "literal_error":
        allowed = re.findall(r"'(\w+)'", context["expected"])
        return BadValue(key, f"unknown value. {suggest(first['input'], allowed)}")
    return BadValue(key, _WORDING.get(first["type"], first["msg"].replace("Input should be", "must be") + "."))


def share_of(share: float, count: int) -> int:
    """floor(share * count), in exact arithmetic: as floats, 0.29 * 100 falls short of 29."""
    return math.floor(Fraction(str(share)) * count)


class MethodOptions(Options):
    """The base of each scenario's methods."""

    data_parallel: ClassVar[bool] = False
    """Whether it trains only through `fit`, on losses that are means over samples, so that workers can split them."""
