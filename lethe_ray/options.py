"""The base of every class whose fields are sweep-file keys, and the wording of its errors."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, cast, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from lethe_ray.errors import BadValue, Key, require_path, suggest


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false.")
    return value


Integer = Annotated[int, BeforeValidator(_refuse_bool)]
Number = Annotated[float, BeforeValidator(_refuse_bool)]
Count = Annotated[Integer, Field(ge=1, le=10**9)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, lt=1)]
Portion = Annotated[Number, Field(gt=0, le=1)]
Whole = Annotated[Integer, Field(ge=0)]
BatchSize = Annotated[Integer, Field(ge=2, le=10**6)]
"""The size of a batch that mixes or compares samples, and so needs at least two."""
Seed = Annotated[Integer, Field(ge=0, lt=2**31)]

Section = TypeVar("Section", bound="Options")
_STRICTNESS = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Options(BaseModel):
    """A frozen, typed section of a sweep file. Unknown keys are refused, and an empty section takes its defaults."""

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
        """Validate `given`, and raise its first problem as a `BadValue`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise _reword(error) from None

    @classmethod
    def parse_field(cls, name: str, given: Any) -> Any:
        """Validate one field's value, without the rules that involve several fields."""
        adapter: TypeAdapter[Any] = TypeAdapter(cls.model_fields[name].rebuild_annotation(), config=_STRICTNESS)
        try:
            return adapter.validate_python(given)
        except ValidationError as error:
            raise _reword(error) from None

    def declared_epochs(self) -> int:
        """Return the option `epochs`, or 1 if there is none, as an estimate of a run's length."""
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
    """An annotation that marks a field's value as an input path, if the value starts with `prefix`."""

    kind: Literal["file", "folder"] | None
    prefix: str = ""
    s3: bool = False
    """Whether an s3:// address is allowed too. It is left as it is."""


def map_paths(options: Section, change: Callable[[Key, InputPath, str], str], key: Key = ()) -> Section:
    """Return a copy in which `change` has replaced every input path, in nested sections too."""
    update: dict[str, Any] = {}
    for name, field in type(options).model_fields.items():
        if isinstance(value := getattr(options, name), Options):
            update[name] = map_paths(value, change, (*key, name))
        elif isinstance(value, list) and value and all(isinstance(one, Options) for one in value):
            update[name] = [map_paths(one, change, (*key, name, index)) for index, one in enumerate(value)]
        for mark in (mark for mark in field.metadata if isinstance(mark, InputPath)):
            if value and value.startswith(mark.prefix) and not (mark.s3 and value.startswith("s3://")):
                update[name] = mark.prefix + change((*key, name), mark, value.removeprefix(mark.prefix))
    return options.model_copy(update=update)


def check_paths(options: Options) -> None:
    """Raise `NotThereYet` if an input path does not exist."""
    map_paths(options, lambda key, mark, path: str(require_path(mark.kind, path, *key) if mark.kind else path))


_WORDING = {
    "missing": "is missing. Add it.",
    "too_short": "is empty. Give it at least one entry.",
    "string_too_short": "is empty. Give it a value.",
    "string_type": "must be text.",
    **dict.fromkeys(["model_type", "dict_type"], "must be a mapping. Write it as {key: value, ...}."),
    **dict.fromkeys(["list_type", "tuple_type"], "must be a list. Write it in [square brackets]."),
    **dict.fromkeys(["float_parsing", "float_type"], "must be a number. Write it like 0.001 or 1e-3."),
    **dict.fromkeys(["int_parsing", "int_type", "int_from_float"], "must be a whole number."),
    **dict.fromkeys(["bool_parsing", "bool_type"], "must be true or false."),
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
    """Return floor(share * count) in exact arithmetic. As floats, 0.29 * 100 falls short of 29."""
    return math.floor(Fraction(str(share)) * count)


class MethodOptions(Options):
    """The base class of every method."""

    data_parallel: ClassVar[bool] = False
    """Whether workers can split its batches. It must train only through `fit`, on losses that average over samples."""
    default_search: ClassVar[Mapping[str, Any]] = {}
    """What `search: default` stands for, written as in a sweep file. Its rates are for a model trained from scratch."""
