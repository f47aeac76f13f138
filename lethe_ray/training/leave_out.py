"""Estimates how hard each forget image would be for a model that had never seen it, without training one.

A network's last layer has memorised its training images, but its middle layers say more about what an image shows. So a
kernel ridge classifier is fitted to the middle layer's outputs on retain, and asked about forget. The retained images
give the scale, through their leave-one-out predictions, which have a closed form.
"""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from lethe_ray.data.images import ImageSet
from lethe_ray.models.classifier import Classifier
from lethe_ray.models.layers import blocks
from lethe_ray.training.loop import predict
from lethe_ray.training.losses import margins
from lethe_ray.training.recipe import INFERENCE_BATCH

_SAMPLE = 2048
"""The most training images that set the scale. The fit is cubic in their number."""
_WIDTH = 8192
_SMALL_SIDE = 16
_DEPTH = 0.66
_OWN_WEIGHT = 0.5
_RIDGE = 0.1
_SHARPNESS = 2.0
_LOGIT_SCALE = 10.0


class KernelRidge:
    """A ridge classifier whose kernel is exp(2 (cosine - 1)) of the centred features, plus a constant.

    Attributes:
        left_out: The logits of each training row under the classifier that is fitted to the other rows.
    """

    def __init__(self, features: Tensor, labels: Tensor, classes: int) -> None:
        self._mean = features.mean(dim=0)
        self._rows = F.normalize(features - self._mean)
        wanted = _LOGIT_SCALE * F.one_hot(labels, classes).float()
        inverse = torch.linalg.inv(self._kernel(self._rows) + _RIDGE * torch.eye(len(labels)))
        self._weights = inverse @ wanted
        self.left_out: Tensor = wanted - self._weights / inverse.diag()[:, None]

    def logits(self, features: Tensor) -> Tensor:
        return self._kernel(F.normalize(features - self._mean)).mm(self._weights)

    def _kernel(self, rows: Tensor) -> Tensor:
        return (_SHARPNESS * (rows @ self._rows.T - 1)).exp() + 1


def ease_levels(model: Classifier, forget: ImageSet, retain: ImageSet) -> Tensor:
    """Return for each forget image the share of training images that are harder, from 0 to 1, on the CPU.

    The ridge's margin and the model's own each become a normal score by their rank. The latter counts half as
    much. The sample of the two sets is drawn from torch's global random state.
    """
    share = min(1.0, _SAMPLE / (len(forget) + len(retain)))
    retain = retain.sample(math.ceil(share * len(retain)))
    logits, features = (torch.cat(parts) for parts in zip(*_logits_and_features(model, retain), strict=True))
    ridge = KernelRidge(features, retain.labels.cpu(), model.classes)
    parts = [(margins(logits, retain.labels), margins(ridge.left_out, retain.labels))]
    for (logits, features), own in zip(
        _logits_and_features(model, forget), forget.labels.split(INFERENCE_BATCH), strict=True
    ):
        parts.append((margins(logits, own), margins(ridge.logits(features), own)))
    sampled = len(retain) + torch.randperm(len(forget))[: round(share * len(forget))]
    scale = torch.cat([torch.arange(len(retain)), sampled])
    by_model, by_ridge = (torch.special.ndtri(levels(torch.cat(one), scale)) for one in zip(*parts, strict=True))
    return levels(by_ridge + _OWN_WEIGHT * by_model, scale)[len(retain) :]


def levels(values: Tensor, among: Tensor) -> Tensor:
    """Return the rank of each value among `values[among]`, as a share strictly between 0 and 1. Ties count half."""
    ordered = values[among].sort().values
    below, up_to = torch.searchsorted(ordered, values), torch.searchsorted(ordered, values, right=True)
    return (below + up_to + 1) / (2 * len(ordered) + 2)


def _logits_and_features(model: Classifier, images: ImageSet) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each batch's logits, and the output of the block at two thirds of the depth or else the pixels."""
    names, seen = blocks(model), list[object]()
    layer = model.get_submodule(names[int(_DEPTH * len(names))] if names else "")
    for part in images.batches(INFERENCE_BATCH):
        seen.clear()
        with layer.register_forward_hook(lambda _, inputs, output: seen.append(output if names else None)):
            logits = predict(model, part)
        found = seen[-1] if seen else None
        found = found[0] if isinstance(found, tuple) else found
        by_image = found if isinstance(found, Tensor) and len(found) == len(part) else part.pixels
        yield logits, _narrowed(by_image.reshape(len(part), -1).float()).cpu()


def _narrowed(features: Tensor) -> Tensor:
    """Fold wide rows with random signs, which keeps their inner products on average (a count sketch)."""
    count, width = features.shape
    if width <= _WIDTH:
        return features
    signs = 2 * torch.randint(2, (width,), generator=torch.Generator().manual_seed(0)) - 1
    return F.pad(features * signs.to(features.device), (0, -width % _WIDTH)).view(count, -1, _WIDTH).sum(dim=1)


class PixelRidge:
    """Estimates how easy images are from their pixels alone, which cannot show whether a model has seen them."""

    def __init__(self, retain: ImageSet, classes: int) -> None:
        sample = retain.sample(_SAMPLE)
        self._ridge = KernelRidge(_small_pixels(sample), sample.labels.cpu(), classes)

    def margins(self, images: ImageSet) -> Tensor:
        parts = images.batches(_SAMPLE)
        return torch.cat([margins(self._ridge.logits(_small_pixels(part)), part.labels) for part in parts])


def _small_pixels(images: ImageSet) -> Tensor:
    def shrunk(pixels: Tensor) -> Tensor:
        large = pixels.ndim == 4 and min(pixels.shape[2:]) > _SMALL_SIDE
        return F.adaptive_avg_pool2d(pixels, _SMALL_SIDE) if large else pixels

    parts = (shrunk(part.pixels.float()).reshape(len(part), -1) for part in images.batches(INFERENCE_BATCH))
    return torch.cat([_narrowed(part).cpu() for part in parts])
