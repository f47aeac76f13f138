"""The files of `model/`. A new head is written into them without torch, so a request starts at once."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from lethe_ray.storage import Folder
from lethe_ray.storage.records import VersionedModel
from lethe_ray.training.ridge import Floats, Head

MARKER, WEIGHTS, CONFIG = "lethe_ray_exact.json", "model.safetensors", "config.json"


class Design(VersionedModel):
    """What is fixed before any image is seen. It is stored beside the weights, and marks the model as exact."""

    backbone: str
    checkpoint: str | None
    function: str | None
    """What builds the network, where neither timm nor transformers does."""
    input_shape: tuple[int, int, int]
    mean: list[float]
    std: list[float]
    heads: list[str]
    """The output layers. The network averages them, so the features are all their inputs side by side."""
    unused_heads: list[str] = []
    """Output layers that serve only in training."""
    width: int
    unit: float
    """Features are rounded to multiples of this."""


@dataclass(frozen=True)
class ModelFiles:
    files: dict[str, bytes]

    @classmethod
    def read(cls, folder: Path, names: list[str]) -> Self:
        return cls({name: Folder(str(folder)).read(name) for name in names})

    @property
    def design(self) -> Design:
        return Design.model_validate_json(self.files[MARKER])

    @property
    def classes(self) -> list[str]:
        config = json.loads(self.files[CONFIG])
        return list(config["id2label"].values() if "id2label" in config else config["label_names"])

    def backbone_sha256(self) -> str:
        design, checksum = self.design, hashlib.sha256()
        for name, array in sorted(self._tensors().items()):
            if name.rpartition(".")[0] not in design.heads + design.unused_heads:
                checksum.update(name.encode() + array.tobytes())
        return checksum.hexdigest()

    def head(self) -> tuple[Floats, Floats]:
        """Return the weight and the bias that act on the features."""
        tensors, heads = self._tensors(), self.design.heads
        weights, biases = (
            [tensors[f"{name}.{part}"].astype(np.float64) for name in heads] for part in ("weight", "bias")
        )
        return np.hstack([one.reshape(len(one), -1) for one in weights]) / len(heads), np.mean(biases, axis=0)

    def with_head(self, head: Head, classes: list[str]) -> Self:
        tensors, design, start = self._tensors(), self.design, 0
        for name in design.heads + design.unused_heads:
            shape = len(classes), *tensors[f"{name}.weight"].shape[1:]
            weight, bias = np.zeros(shape), np.zeros(len(classes))
            if name in design.heads:
                weight, bias = len(design.heads) * head.weight[:, start : (start := start + shape[1])], head.bias
            tensors[f"{name}.weight"] = np.ascontiguousarray(weight.reshape(shape), np.float32)
            tensors[f"{name}.bias"] = bias.astype(np.float32)
        config = _with_classes(json.loads(self.files[CONFIG]), classes)
        new = {
            WEIGHTS: safetensors.numpy.save(tensors, {"format": "pt"}),
            CONFIG: json.dumps(config, indent=1).encode(),
        }
        return replace(self, files=self.files | new)

    def _tensors(self) -> dict[str, NDArray[Any]]:
        return safetensors.numpy.load(self.files[WEIGHTS])


def _with_classes(config: dict[str, Any], classes: list[str]) -> dict[str, Any]:
    if "id2label" in config:
        return config | {"id2label": dict(enumerate(classes)), "label2id": {one: at for at, one in enumerate(classes)}}
    if "pretrained_cfg" in config:
        config["pretrained_cfg"]["num_classes"] = len(classes)
    return config | {"num_classes": len(classes), "label_names": classes}
