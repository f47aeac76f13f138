"""One file of weights: safetensors, or a state dict that torch saved. Reading one never runs code."""

import argparse
import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lethe_ray.errors import one_line

FOLDER_FILES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")
"""In the order in which timm looks for them, as are the keys below."""
_WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict")
_PREFIXES = ("module.", "_orig_mod.")


class BadWeights(ValueError):
    """The file holds no weights that can be read safely."""


@dataclass(frozen=True)
class WeightFormat:
    name: str
    safetensors: bool
    wrapper: str | None
    """The key under which a training checkpoint keeps the weights."""
    prefix: str
    """What `DataParallel` or `torch.compile` put before every name."""

    def write(self, tensors: Mapping[str, Tensor]) -> bytes:
        """The rest of a training checkpoint is left out, since an optimizer's state has learned from the data too."""
        named = {self.prefix + name: value for name, value in tensors.items()}
        if self.safetensors:
            return safetensors.torch.save(named, {"format": "pt"})
        content = io.BytesIO()
        torch.save({self.wrapper: named} if self.wrapper else named, content)
        return content.getvalue()


def in_folder(folder: Path) -> Path:
    others = [
        path for ending in ("safetensors", "pth", "pth.tar", "bin") for path in sorted(folder.glob(f"*.{ending}"))
    ]
    for path in (*(folder / name for name in FOLDER_FILES), *others):
        if path.is_file():
            return path
    raise BadWeights(f"{folder} has no {FOLDER_FILES[0]} and no other file of weights")


def read_weights(path: Path) -> tuple[dict[str, Tensor], WeightFormat]:
    try:
        with path.open("rb") as file:
            safe = file.read(9)[8:] == b"{"  # a JSON header follows its length
        stored = safetensors.torch.load(path.read_bytes()) if safe else _unpickle_tensors(path)
    except pickle.UnpicklingError as error:
        raise BadWeights(
            f"{path} holds more than tensors, and opening it could run code. "
            "Save model.state_dict() alone, or use safetensors"
        ) from error
    except Exception as error:  # a damaged file fails in many ways
        raise BadWeights(f"{path} cannot be read as weights ({one_line(error)})") from error
    wrapper = next((key for key in _WRAPPERS if isinstance(stored, dict) and isinstance(stored.get(key), dict)), None)
    tensors = stored[wrapper] if wrapper else stored
    named = tensors.items() if isinstance(tensors, dict) else ()
    if not named or not all(isinstance(name, str) and isinstance(value, Tensor) for name, value in named):
        raise BadWeights(f"{path} holds no state dict. Save model.state_dict()")
    prefix = ""
    while more := next((one for one in _PREFIXES if all(name.startswith(prefix + one) for name in tensors)), None):
        prefix += more
    plain = {name.removeprefix(prefix): value.detach() for name, value in named}
    return plain, WeightFormat(path.name, safe, wrapper, prefix)


def _unpickle_tensors(path: Path) -> Any:
    with torch.serialization.safe_globals([argparse.Namespace]), path.open("rb") as file:  # timm's trainer saves one
        return torch.load(file, map_location="cpu", weights_only=True)
