"""A frozen network that turns image files into codes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lethe_ray.data.decoding import Decoding, Squash
from lethe_ray.data.files import BadFiles, FileReader
from lethe_ray.data.location import Location
from lethe_ray.deletion.paths import without_folders
from lethe_ray.errors import BadValue, InputError, SweepError, some_of
from lethe_ray.exact.model_files import MARKER, WEIGHTS, Design, ModelFiles
from lethe_ray.exact.private import Learned
from lethe_ray.exact.sums import BLOCK, LARGEST_CODE, Codes
from lethe_ray.models.classifier import Classifier, ModelFactory
from lethe_ray.models.from_function import FunctionFactory
from lethe_ray.models.layers import weight_layers
from lethe_ray.models.spec import LOCAL, ModelSpec
from lethe_ray.training.precision import tf32
from lethe_ray.training.runtime import WorkerRuntime

_UNIT_BITS = 14
"""The unit is this many halvings below a typical feature, which leaves room for one that is 128 times as large."""
_DINOV2_SIDE, _USUAL_SIDE = 518, 224
_PIXELS_AT_ONCE = {"cpu": 2**19, "cuda": 2**23}
_MOST_FEATURES = 8192


@dataclass(frozen=True)
class Backbone:
    model: Classifier
    design: Design

    @classmethod
    def new(cls, spec: ModelSpec, classes: int) -> tuple[Self, ModelFiles]:
        """Return the backbone, and the files of its model with a placeholder for a head. No image has a part in it."""
        with _seeded():
            if (
                not spec.size
                and "dinov2" in spec.name
                and spec.meta_model(download=True).input_shape[1] == _DINOV2_SIDE
            ):
                spec = spec.model_copy(update={"input_size": [_USUAL_SIDE]})  # five times as quick
            factory = spec.factory(classes, download=True)
            design = _design(spec, factory, model := factory.build().eval().requires_grad_(requires_grad=False))
            files = factory.export(model.serialise(), list(map(str, range(classes)))) | {MARKER: design.serialise()}
        return cls(model.to(WorkerRuntime.on_best_device().device), design), ModelFiles(files)

    @classmethod
    def stored(cls, folder: Path, files: ModelFiles, code: Path | None = None) -> Self:
        """Load the network in `folder`, with its head. A user's own function is imported from `code`, or from there."""
        design = files.design
        source = {"name": f"{LOCAL}{folder}"}
        if design.function:
            source = {"name": design.function, "checkpoint": str(folder / WEIGHTS), "code": str(code or folder)}
        inputs = {"input_size": list(design.input_shape[1:]), "mean": design.mean, "std": design.std}
        try:
            with _seeded():
                model = ModelSpec.parse(source | inputs).factory(len(files.classes), download=False).build()
        except BadValue as error:
            raise InputError(f"{folder} cannot be loaded: {error.problem}") from error
        return cls(model.eval().to(WorkerRuntime.on_best_device().device), design)

    def codes(self, location: Location, images: Sequence[Learned], notes: list[str]) -> Iterator[Codes]:
        """Yield the images' codes, a block at a time."""
        shape, device, truncated = self.design.input_shape, self.model.mean.device, list[int]()
        paths, hashes = [one.path for one in images], [one.sha256 for one in images]
        pixels = FileReader(location, paths, Decoding(shape, Squash(shape[1:])), hashes).each(truncated)
        size = min(256, 2 ** max(3, round(math.log2(_PIXELS_AT_ONCE[device.type] / math.prod(shape[1:])))))
        found: list[Codes] = []
        try:
            while batch := list(itertools.islice(pixels, size)):
                # A kernel rounds by the size of its batch, so an image gets the same codes only if all are of one size.
                padded = torch.from_numpy(np.stack(batch + batch[:1] * (size - len(batch)))).to(device)
                found.append(self._rounded(_pass(self.model, self.design.heads, padded / 255)[0][: len(batch)]))
                if len(found) * size == BLOCK:
                    yield np.concatenate(found)
                    found = []
        except BadFiles as error:
            raise InputError(f"--data {location.address}: {error}.") from error
        if found:
            yield np.concatenate(found)
        if truncated:
            names = some_of([paths[row] for row in truncated])
            notes.append(f"these files are truncated, and are used as far as they can be read: {names}.")

    def _rounded(self, features: Tensor) -> Codes:
        if not features.isfinite().all():
            raise SweepError("the backbone gives features that are not finite. Choose another.")
        return (features / self.design.unit).round().clamp(-LARGEST_CODE, LARGEST_CODE).int().cpu().numpy()


def _design(spec: ModelSpec, factory: ModelFactory, model: Classifier) -> Design:
    """Find the output layers, and prove on made-up images that the logits are linear in their inputs."""
    layers = weight_layers(model.network)
    wider = weight_layers(replace(factory, classes=factory.classes + 1).build_on_meta().network)
    outputs = [name for name, layer in layers.items() if layer.weight.shape != wider[name].weight.shape]
    if not outputs and isinstance(factory, FunctionFactory):
        raise BadValue(("name",), "has a fixed number of outputs. Give the function a parameter num_classes.")
    unfit = BadValue(("name",), "does not end in a linear layer with a bias, so no ridge head fits it.")
    for name in outputs:
        if (bias := layers[name].bias) is None or layers[name].weight.shape[2:].numel() > 1:
            raise unfit
        layers[name].weight.normal_(), bias.normal_()
    noise = (torch.rand(2, factory.input_shape[0], side, side) for side in (2, 5, 12, 32))
    probes = torch.cat([F.interpolate(one, factory.input_shape[1:], mode="bilinear") for one in noise])
    features, logits, heads = _pass(model, outputs, probes)
    if not heads:
        raise unfit
    weight = torch.cat([layers[name].weight.flatten(1) for name in heads], dim=1)
    expected = (features @ weight.T + sum(model.network.get_parameter(f"{name}.bias") for name in heads)) / len(heads)
    if not (size := features.square().mean().sqrt().item()) or not math.isfinite(size):
        raise BadValue(("name",), "gives no usable features: all are zero, or some are not finite.")
    if (expected - logits).norm() > 1e-3 * logits.norm():
        raise unfit
    if features.shape[1] > _MOST_FEATURES:
        raise BadValue(("name",), f"has {features.shape[1]:,} features, and the limit is {_MOST_FEATURES:,}.")
    return Design(
        backbone=without_folders(spec.name),
        checkpoint=without_folders(spec.checkpoint),
        function=factory.architecture if isinstance(factory, FunctionFactory) else None,
        input_shape=factory.input_shape,
        mean=list(factory.mean),
        std=list(factory.std),
        heads=heads,
        unused_heads=[name for name in outputs if name not in heads],
        width=features.shape[1],
        unit=2.0 ** (round(math.log2(size)) - _UNIT_BITS),
    )


@torch.no_grad()
def _pass(model: Classifier, heads: list[str], images: Tensor) -> tuple[Tensor, Tensor, list[str]]:
    """Return the inputs of those heads that are called, side by side, the logits, and those heads' names."""
    inputs: dict[str, Tensor] = {}
    with ExitStack() as stack, tf32(allowed=False):
        for name in heads:

            def keep(_: object, given: tuple[Tensor, ...], name: str = name) -> None:
                inputs[name] = given[0].mean((2, 3)) if given[0].ndim == 4 else given[0].flatten(1)

            stack.enter_context(model.network.get_submodule(name).register_forward_pre_hook(keep))
        logits = model(images)
    called = [name for name in heads if name in inputs]
    return torch.cat([inputs[name] for name in called] or [logits[:, :0]], dim=1), logits, called


@contextmanager
def _seeded() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
