"""The inputs of continual methods, scaled from 0 to 1: pixels, or features that are encoded once and cached."""

from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from lethe_ray.data.arrays import Integers
from lethe_ray.data.images import Batch, ImageSet, to_input
from lethe_ray.data.spec import Dataset
from lethe_ray.errors import Diverged
from lethe_ray.scenarios.base import Reference
from lethe_ray.scenarios.continual.encoder import Encoder
from lethe_ray.scenarios.continual.supcon import train_encoder
from lethe_ray.storage import digest, hash_array
from lethe_ray.storage.references import ReferenceCache, ReferenceEntry
from lethe_ray.training.context import Context
from lethe_ray.training.loop import predict
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed

FEATURES = "features"
_ENCODER = "encoder."


class Pixels:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.key = dataset.train_key
        self.shape: tuple[int, ...] = tuple(dataset.train.pixels.shape[1:])

    def references(self) -> list[Reference]:
        return []

    def take(self, part: str, rows: Integers, cache: ReferenceCache, runtime: WorkerRuntime) -> Batch:
        """Return these rows of `part`, which is `train` or `test`, on the device."""
        images, device = getattr(self.dataset, part), runtime.device
        channels, height, width = self.shape
        pixels = to_input(torch.from_numpy(images.pixels[rows]).to(device), (channels, height, width))
        return Batch(pixels, torch.from_numpy(images.labels[rows]).to(device))

    def describe(self, cache: ReferenceCache) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the entries on the inputs for an export's `config.json`, and any files that they need."""
        return {"input": "pixels", "input_size": self.shape, "input_range": [0, 255]}, {}


class Features:
    def __init__(self, dataset: Dataset, encoder: Encoder, encoder_rows: Integers, task_rows: Integers) -> None:
        self.dataset = dataset
        self.encoder = encoder
        self.encoder_rows = encoder_rows
        self.task_rows = task_rows
        self.shape: tuple[int, ...] = (encoder.width,)
        self._inputs = {
            "features": [dataset.train_key, dataset.test_key],
            "encoder": encoder.key(),
            "rows": [hash_array(encoder_rows), hash_array(task_rows)],
        }
        self.key = digest(self._inputs)

    def references(self) -> list[Reference]:
        epochs = self.encoder.training.epochs if self.encoder.training else 1
        return [Reference(FEATURES, self.key, epochs, shared=True, data_parallel=False)]  # its loss compares samples

    def encode(self, cache: ReferenceCache, runtime: WorkerRuntime) -> None:
        """Store the encoder and every image's features, scaled by the range of the tasks' training features."""
        training = self.encoder.training
        context = Context(derive_seed(training.seed if training else 0, "encoder"), runtime)
        model = self.encoder.factory.build().to(runtime.device)
        sets = {part: ImageSet.on(runtime.device, getattr(self.dataset, part)) for part in ("train", "test")}
        content = diverged = None
        try:
            if training:
                train_encoder(model, self.encoder.width, sets["train"][self.encoder_rows], training, context)
            features = {part: predict(model, images) for part, images in sets.items()}
            low, high = features["train"][self.task_rows].aminmax()
            if low == high:
                raise Diverged("every feature has the same value")
            tensors = {part: ((values - low) / (high - low)).clamp(0, 1).half() for part, values in features.items()}
            tensors |= {_ENCODER + name: value for name, value in safetensors.torch.load(model.serialise()).items()}
            content = safetensors.torch.save(tensors | {"range": torch.stack([low, high])})
        except Diverged as error:
            diverged = f"{error}. {'Lower scenario.encoder.training.lr' if training else 'Choose another encoder'}"
        entry = ReferenceEntry(inputs=self._inputs, seconds=context.seconds, curves=context.curves, diverged=diverged)
        cache.save(self.key, entry, content)

    def take(self, part: str, rows: Integers, cache: ReferenceCache, runtime: WorkerRuntime) -> Batch:
        def on_device() -> dict[str, Tensor]:
            stored = self._load(cache)
            return {name: stored[name].to(runtime.device) for name in ("train", "test")}

        features = runtime.cache.get("features", (self.key, runtime.device), on_device)[part]
        labels = torch.from_numpy(getattr(self.dataset, part).labels[rows]).to(runtime.device)
        return Batch(features[torch.from_numpy(np.array(rows))].float(), labels)

    def describe(self, cache: ReferenceCache) -> tuple[dict[str, Any], dict[str, bytes]]:
        stored = self._load(cache)
        weights = {name.removeprefix(_ENCODER): value for name, value in stored.items() if name.startswith(_ENCODER)}
        files = {
            "encoder/model.safetensors": safetensors.torch.save(weights),
            "encoder/config.json": self.encoder.factory.config([]),
        }
        return {"input": "features", "input_size": self.shape, "input_range": stored["range"].tolist()}, files

    def _load(self, cache: ReferenceCache) -> dict[str, Tensor]:
        return safetensors.torch.load(cache.load(self.key)[1])
