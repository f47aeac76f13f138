"""Reads a safetensors file or one that torch saved, and writes other weights in its layout. Reading never runs code."""

import argparse
import io
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lethe_ray.errors import BadValue, one_line

FOLDER_FILES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")
"""These are in the order in which timm looks for them."""
Tensors = dict[str, Tensor]
Keys = tuple[str, ...]
"""The keys that lead to a state dict inside a training checkpoint."""
_DEEPEST = 3
_TRAINING_STATE = re.compile(r"optim|^opt$|sched|scaler|callback|loops|rng", re.IGNORECASE)


@dataclass(frozen=True)
class Slot:
    """The place in a file of one of the network's tensors."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class Layout:
    """A file's content with a `Slot` for each weight. It lacks the optimizer, which has learned from the data too."""

    name: str
    safetensors: bool
    skeleton: dict[str, Any]

    def write(self, tensors: Mapping[str, Tensor]) -> bytes:
        def filled(value: Any) -> Any:
            if isinstance(value, Slot):
                return tensors[value.name].to(value.dtype).reshape(value.shape).contiguous().clone()
            return {key: filled(part) for key, part in value.items()} if isinstance(value, dict) else value

        if self.safetensors:
            return safetensors.torch.save(filled(self.skeleton), {"format": "pt"})
        torch.save(filled(self.skeleton), content := io.BytesIO())
        return content.getvalue()


@dataclass(frozen=True)
class WeightFile:
    name: str
    safetensors: bool
    content: dict[Any, Any]

    @classmethod
    def read(cls, path: Path, key: str) -> "WeightFile":
        """Open a file that holds at least one state dict, or raise `BadValue` for `key`."""
        runs_code = f"{path} holds more than tensors, and opening it could run code"
        runs_code += ". Save model.state_dict() alone, or use safetensors."
        try:
            with path.open("rb") as file:
                safe = file.read(9)[8:] == b"{"  # in safetensors, a JSON header follows its 8-byte length
            with (
                torch.serialization.safe_globals(stand_ins := [] if safe else _stand_ins(path)),
                path.open("rb") as file,
            ):
                content = safetensors.torch.load(file.read()) if safe else torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise BadValue((key,), runs_code) from error
        except Exception as error:  # a damaged file fails in many ways
            raise BadValue((key,), f"{path} cannot be read as weights ({one_line(error)}).") from error
        found = cls(path.name, safe, content if isinstance(content, dict) else {})
        if not found.state_dicts():
            raise BadValue(
                (key,), runs_code if stand_ins[1:] else f"{path} holds no state dict. Save model.state_dict()."
            )
        return found

    def state_dicts(self) -> dict[Keys, Tensors]:
        return dict(_state_dicts(self.content, ()))

    def class_names(self) -> list[str] | None:
        """Return the classes that a training script saved beside the weights, in the order of the outputs."""
        for key in ("class_to_idx", "classes", "class_names"):
            names = self.content.get(key)
            if isinstance(names, dict) and {*map(type, names.values())} == {int}:
                names = sorted(names, key=names.__getitem__)
            if isinstance(names, list | tuple) and {*map(type, names)} == {str}:
                return list(names)
        return None

    def layout(self, slots: Mapping[Keys, Mapping[str, Slot | Tensor]]) -> Layout:
        """Return the layout in which these entries of its state dicts stay, with small ones such as the epoch."""

        def kept(content: dict[Any, Any], keys: Keys) -> Iterator[tuple[str, Any]]:
            for key, value in content.items():
                if key in slots.get(keys, {}):
                    yield key, slots[keys][key]
                elif any(one[: len(keys) + 1] == (*keys, key) for one in slots):
                    yield key, dict(kept(value, (*keys, key)))
                elif _is_plain(value) and not _TRAINING_STATE.search(str(key)):
                    yield key, value

        return Layout(self.name, self.safetensors, dict(kept(self.content, ())))


def find_weights(folder: Path) -> Path:
    suffixes = ("safetensors", "pth", "pth.tar", "bin")
    others = [path for suffix in suffixes for path in sorted(folder.glob(f"*.{suffix}"))]
    for path in (*(folder / name for name in FOLDER_FILES), *others):
        if path.is_file():
            return path
    raise BadValue(("name",), f"{folder} has no {FOLDER_FILES[0]} and no other file of weights.")


class _Unread:
    """Takes the place of an object whose class is never imported, such as a configuration or a NumPy number."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _UnreadMapping:
    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()  # torch fills no other kind


def _stand_ins(path: Path) -> list[Any]:
    """Return what torch may call in place of each class or function that the file names."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    others = (name for name in names if name != "argparse.Namespace")
    return [
        argparse.Namespace,
        *((_UnreadMapping if re.search("(?i)dict$|cfgnode", one) else _Unread, one) for one in others),
    ]


def _state_dicts(content: dict[Any, Any], keys: Keys) -> Iterator[tuple[Keys, Tensors]]:
    named = {key: value for key, value in content.items() if isinstance(key, str)}
    if tensors := {name: value.detach() for name, value in named.items() if isinstance(value, Tensor)}:
        yield keys, tensors
    for key, value in named.items():
        if isinstance(value, dict) and len(keys) < _DEEPEST:
            yield from _state_dicts(value, (*keys, key))


def _is_plain(value: Any, depth: int = 0) -> bool:
    if isinstance(value, dict | list | tuple):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return depth <= _DEEPEST and all(_is_plain(part, depth + 1) for part in parts)
    return value is None or isinstance(value, str | int | float)
