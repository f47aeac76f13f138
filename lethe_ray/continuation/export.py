"""An export of a continual sweep, opened to go on from."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from lethe_ray.data.arrays import Pixels
from lethe_ray.data.images import to_input
from lethe_ray.errors import BadValue, CorruptFileError, InputError, SweepError, one_line
from lethe_ray.methods.continual.base import ContinualMethod, Learner
from lethe_ray.methods.method_type import MethodType
from lethe_ray.models import networks
from lethe_ray.models.classifier import Classifier
from lethe_ray.models.spec import LOCAL, ModelSpec
from lethe_ray.scenarios.continual.saved import SavedLearner
from lethe_ray.storage import Folder
from lethe_ray.storage.records import LEARNER, METHOD, PRIVATE, ExportedMethod
from lethe_ray.training.recipe import INFERENCE_BATCH

_CONFIG, _ENCODER = "config.json", "encoder"


@dataclass(frozen=True)
class Export:
    path: Path
    config: dict[str, Any]
    type: MethodType
    method: ContinualMethod
    saved: SavedLearner
    device: torch.device

    @classmethod
    def open(cls, path: Path, device: torch.device) -> Self:
        folder = Folder(str(path))
        try:
            if not (folder.exists(_CONFIG) and "layers" in (config := json.loads(folder.read(_CONFIG)))):
                raise InputError(f"{path} is no export of a continual sweep. Give a folder such as runs/NAME/best/er.")
            if not folder.exists(LEARNER):
                raise InputError(
                    f"{path} has no {LEARNER}. Put it back, or remove the sweep's weights/ and run the sweep again."
                )
            named = ExportedMethod.load(folder, METHOD)
            kind = MethodType.named(named.type, ContinualMethod, [path])
            method = kind.load().parse(named.params)
            assert isinstance(method, ContinualMethod)
            return cls(path, config, kind, method, SavedLearner.load(folder, device), device)
        except (BadValue, CorruptFileError, json.JSONDecodeError, OSError) as error:
            raise InputError(f"{path} cannot be used: {one_line(error)}.") from error

    @property
    def image_shape(self) -> tuple[int, int, int]:
        channels, height, width = self._encoder.input_shape if self._encoder else self.saved.setting.shape
        return channels, height, width

    def inputs(self, pixels: Pixels) -> Tensor:
        """Return the images as the sweep gave them to the learner."""
        parts = (to_input(one.to(self.device), self.image_shape) for one in torch.tensor(pixels).split(INFERENCE_BATCH))
        if self._encoder is None:
            return torch.cat(list(parts))
        with torch.no_grad():
            features = torch.cat(list(map(self._encoder, parts)))
        low, high = features.new_tensor(self.config["input_range"])
        return torch.clamp((features - low) / (high - low), 0, 1).half().float()

    def write_next(self, out: Path, learner: Learner, saved: SavedLearner, names: list[str]) -> None:
        """Write the export that follows this one, whole or not at all."""
        weights, old = networks.serialise(learner.network()), Folder(str(self.path))
        changes = {"layers": networks.layers_of(weights), "label_names": names}
        config = self.config | changes | {"retained_classes": saved.tasks.retained}
        kept = [METHOD, *(f"{_ENCODER}/{name}" for name in (old / _ENCODER).files())]
        files = self.type.files | {name: old.read(name) for name in kept} | {LEARNER: saved.serialise()}
        with _staged(out) as folder:
            folder.make_private(PRIVATE)
            for name, content in (files | {"model.safetensors": weights}).items():
                folder.write(name, content)
            folder.write(_CONFIG, json.dumps(config, indent=1).encode())

    @cached_property
    def _encoder(self) -> Classifier | None:
        if self.config["input"] == "pixels":
            return None
        factory = ModelSpec(name=f"{LOCAL}{self.path / _ENCODER}").factory(classes=0, download=False)
        return factory.build().to(self.device).eval()


@contextmanager
def _staged(out: Path) -> Iterator[Folder]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".lethe_ray_", dir=out.parent) as staging:
            yield Folder(f"{staging}/new")
            Path(staging, "new").rename(out)
    except OSError as error:
        raise SweepError(f"cannot write to {out} ({one_line(error)}).") from error
