"""Turns the flags of `lethe-ray unlearn` into the sections of a sweep, and a problem in those back into its flag."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lethe_ray.config.raw import RawConfig
from lethe_ray.deletion.search import Search
from lethe_ray.deletion.signing import private_key
from lethe_ray.deletion.sources import data_section, forget_section, model_section, path_of, require_local
from lethe_ray.deletion.terms import Terms
from lethe_ray.errors import BadValue, InputError, Key

_MODEL_FLAGS = "weights", "input_size", "resize", "crop", "interpolation", "mean", "std", "exif", "bgr"
_KEYS: dict[Key, str] = {
    **{("model", name): name for name in (*_MODEL_FLAGS, "checkpoint")},
    ("model", "name"): "model",
    ("model", "code"): "model",
    ("data", "folder"): "data",
    ("data", "manifest"): "data",
    ("data", "white"): "white",
    ("forget", "file"): "forget",
    ("forget", "column"): "column",
    ("forget", "where"): "forget_where",
    ("labels",): "classes",
    ("subject_column",): "subject_column",
}
"""The flag behind each key of the `scenario` section."""


@dataclass(frozen=True)
class Flags:
    values: Mapping[str, Any]
    """The parsed command line."""

    def search(self) -> Search:
        given = self.values
        if given["data"] is None:
            raise InputError("--data: is needed, unless `lethe-ray fit` made the model. Give its training images.")
        for name in ("model", "data", "out"):
            require_local(name, given[name])
        model = self._model()
        forget = forget_section(given["forget"], given["forget_where"], given["column"], given["data"])
        scenario = {"model": model, "data": self.data(), "forget": forget, "labels": self._classes()}
        scenario |= {name: given[name] or None for name in ("subject_column", "retained_sample", "keep_classes")}
        return Search(
            path_of(given["out"]), _filled(scenario), given["trials"], given["max_accuracy_drop"], given["set"], {}
        )

    def terms(self) -> Terms:
        given, key = self.values, self.values["sign"]
        options = (given["budget"], given["strict"], given["subject"], None if key is None else private_key(key))
        return Terms(*options, given["keep_weights"], given["address"])

    @contextmanager
    def with_source_location(self, raw: RawConfig) -> Iterator[None]:
        """Re-raise a `BadValue` as an `InputError` that names the flag that the value came from."""
        try:
            yield
        except BadValue as error:
            raise self.explain(error, raw) from error
        except InputError as error:
            if isinstance(cause := error.__cause__, BadValue) and str(error) == raw.explain(cause):
                raise self.explain(cause, raw) from cause
            raise

    def explain(self, error: BadValue, raw: RawConfig) -> InputError:
        name = _KEYS.get(error.key[1:3]) or _KEYS.get(error.key[1:2])
        if name is None or (value := self.values[name]) in (None, []):
            return InputError(raw.explain(error))
        text = " ".join(value) if isinstance(value, list) else value
        return InputError(f"--{name.replace('_', '-')} {text}: {error.problem}")

    def _model(self) -> dict[str, Any]:
        given = self.values
        model = {name: given[name] for name in _MODEL_FLAGS} | {name: items_of(given[name]) for name in ("mean", "std")}
        return _filled(
            model_section(given["model"], given["checkpoint"])
            | {"checkpoint": given["checkpoint"] and str(path_of(given["checkpoint"]))}
            | model
        )

    def data(self) -> dict[str, Any]:
        return _filled(data_section(self.values["data"]) | {"white": self.values["white"]})

    def _classes(self) -> list[str] | None:
        """Return the classes from the command line, or from the lines of the one file that it names."""
        given = self.values["classes"]
        if len(given) != 1 or not os.path.isfile(path := path_of(given[0])):  # noqa: PTH113
            return items_of(given)
        try:
            return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
        except (OSError, ValueError) as error:
            raise InputError(f"--classes {given[0]}: cannot be read ({error}). Save it as UTF-8.") from error


def items_of(words: list[str]) -> list[str] | None:
    """Return several words as they are, and a single one split at its commas."""
    return [part.strip() for part in words[0].split(",")] if len(words) == 1 else words or None


def _filled(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value is not None}
