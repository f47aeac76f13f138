"""Reads and writes a safetensors file or a state dict that torch saved. Reading never runs code."""

import argparse
import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from lethe_ray.errors import BadValue, one_line

FOLDER_FILES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")
"""These files, and the keys below, are in the order in which timm looks for them."""
_WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict")
_PREFIXES = ("module.", "_orig_mod.")


@dataclass(frozen=True)
class WeightFormat:
    """How a file stored its weights, so that new ones can be written in the same format."""

    name: str
    safetensors: bool
    wrapper: str | None
    """The key under which a training checkpoint keeps the weights."""
    prefix: str
    """What `DataParallel` or `torch.compile` put before every name."""

    def write(self, tensors: Mapping[str, Tensor]) -> bytes:
        """Return a file with only these weights, since an optimizer's state has learned from the data too."""
        named = {self.prefix + name: value for name, value in tensors.items()}
        if self.safetensors:
            return safetensors.torch.save(named, {"format": "pt"})
        content = io.BytesIO()
        torch.save({self.wrapper: named} if self.wrapper else named, content)
        return content.getvalue()


def find_weights(folder: Path) -> Path:
    suffixes = ("safetensors", "pth", "pth.tar", "bin")
    others = [path for suffix in suffixes for path in sorted(folder.glob(f"*.{suffix}"))]
    for path in (*(folder / name for name in FOLDER_FILES), *others):
        if path.is_file():
            return path
    raise BadValue(("name",), f"{folder} has no {FOLDER_FILES[0]} and no other file of weights.")


def read_weights(path: Path, key: str) -> tuple[dict[str, Tensor], WeightFormat]:
    """Return a file's tensors and their format, or raise `BadValue` for `key`."""
    try:
        with path.open("rb") as file, torch.serialization.safe_globals([argparse.Namespace]):  # timm saves one
            safe = file.read(9)[8:] == b"{"  # in safetensors, a JSON header follows its 8-byte length
            file.seek(0)
            stored = safetensors.torch.load(file.read()) if safe else torch.load(file, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        problem = f"{path} holds more than tensors, and opening it could run code"
        raise BadValue((key,), f"{problem}. Save model.state_dict() alone, or use safetensors.") from error
    except Exception as error:  # a damaged file fails in many ways
        raise BadValue((key,), f"{path} cannot be read as weights ({one_line(error)}).") from error
    wrapper = next((one for one in _WRAPPERS if isinstance(stored, dict) and isinstance(stored.get(one), dict)), None)
    tensors = stored[wrapper] if wrapper else stored
    named = tensors.items() if isinstance(tensors, dict) else ()
    if not named or not all(isinstance(name, str) and isinstance(value, Tensor) for name, value in named):
        raise BadValue((key,), f"{path} holds no state dict. Save model.state_dict().")
    prefix = ""
    while more := next((one for one in _PREFIXES if all(name.startswith(prefix + one) for name in tensors)), None):
        prefix += more
    plain = {name.removeprefix(prefix): value.detach() for name, value in named}
    return plain, WeightFormat(path.name, safe, wrapper, prefix)
