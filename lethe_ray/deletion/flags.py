"""Turns the flags of `lethe-ray unlearn` into the sections of a sweep, and a problem in those back into its flag."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lethe_ray.config.raw import RawConfig
from lethe_ray.deletion.search import Search
from lethe_ray.deletion.signing import private_key
from lethe_ray.deletion.terms import Terms
from lethe_ray.errors import BadValue, InputError, Key
from lethe_ray.storage import local_path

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
_TABLES = ".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl"


@dataclass(frozen=True)
class Flags:
    values: Mapping[str, Any]
    """The parsed command line."""

    def search(self) -> Search:
        given = self.values
        for name in ("model", "data", "out"):
            if not given[name] or ("://" in given[name] and not (name == "data" and given[name].startswith("s3://"))):
                raise InputError(f"--{name} {given[name]!a}: give a path on this machine.")
        scenario = {"model": self._model(), "data": self.data(), "forget": self._forget(), "labels": self._classes()}
        scenario |= {name: given[name] or None for name in ("subject_column", "retained_sample", "keep_classes")}
        return Search(
            _path(given["out"]), _filled(scenario), given["trials"], given["max_accuracy_drop"], given["set"], {}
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
        model = {name: given[name] for name in _MODEL_FLAGS} | {name: _items(given[name]) for name in ("mean", "std")}
        return _filled(
            self.model_name() | {"checkpoint": given["checkpoint"] and str(_path(given["checkpoint"]))} | model
        )

    def model_name(self) -> dict[str, str]:
        name = self.values["model"]
        path = _path(name.removeprefix("local-dir:"))
        if name.startswith("hf-hub:"):
            return {"name": name}
        if os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
            fix = f"Name the function that builds the network, as in {name}:build" if name.endswith(".py") else ""
            raise InputError(
                f"--model {name}: is a file. {fix or f'Give its folder, or an architecture and --checkpoint {name}'}."
            )
        folder, function = os.path.split(name)
        if ":" in function and not name.startswith(("local-dir:", "torchvision")) and not os.path.isdir(path):  # noqa: PTH112
            return {"name": function.replace(".py:", ":"), "code": str(_path(folder or "."))}
        if self.values["checkpoint"] and "/" not in name:
            return {"name": name}
        if os.path.isdir(path):  # noqa: PTH112
            return {"name": f"local-dir:{path}"}
        if name.count("/") == 1 and not name.startswith((".", "/", "~", "local-dir:")) and not path.parent.is_dir():
            return {"name": f"hf-hub:{name}"}
        if "/" in name:
            advice = "For a model on the hub, write hf-hub:OWNER/NAME."
            raise InputError(f"--model {name}: there is no such folder. {advice}")
        return {"name": name}

    def data(self) -> dict[str, Any]:
        text = self.values["data"]
        address = text if text.startswith("s3://") else str(_path(text))
        is_table = os.path.isfile(address) or (text.lower().endswith(_TABLES) and not os.path.isdir(address))  # noqa: PTH112, PTH113
        return _filled({"manifest" if is_table else "folder": address, "white": self.values["white"]})

    def _forget(self) -> dict[str, Any]:
        files, where = self.values["forget"], dict[str, list[str]]()
        for condition in self.values["forget_where"]:
            column, equals, value = condition.partition("=")
            if not (column.strip() and equals and value.strip()):
                raise InputError(f"--forget-where {condition!a}: write it as COLUMN=VALUE, such as customer_id=17.")
            where.setdefault(column.strip(), []).append(value)
        if len(files) > 1 or not (files or where):
            raise InputError("give one list with --forget, or select a manifest's rows with --forget-where.")
        if files and (not files[0] or "://" in files[0]):
            raise InputError(f"--forget {files[0]!a}: give a path on this machine.")
        if not files and "manifest" not in self.data():
            raise InputError(
                "--forget-where selects rows of a table. Give a manifest as --data, or a list as --forget."
            )
        return _filled(
            {"file": str(_path(files[0])) if files else None, "column": self.values["column"], "where": where or None}
        )

    def _classes(self) -> list[str] | None:
        """Return the classes from the command line, or from the lines of the one file that it names."""
        given = self.values["classes"]
        if len(given) != 1 or not os.path.isfile(path := _path(given[0])):  # noqa: PTH113
            return _items(given)
        try:
            return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
        except (OSError, ValueError) as error:
            raise InputError(f"--classes {given[0]}: cannot be read ({error}). Save it as UTF-8.") from error


def _items(words: list[str]) -> list[str] | None:
    """Return several words as they are, and a single one split at its commas."""
    return [part.strip() for part in words[0].split(",")] if len(words) == 1 else words or None


def _filled(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value is not None}


def _path(text: str) -> Path:
    return local_path(text, Path.cwd())
