"""Estimates without training how well a model would classify each image if it had never seen it.

A network that fits its training images has to memorise those that the others do not predict. The estimate is the
leave-one-out margin of a ridge classifier, which has a closed form. Its inputs are a pretrained backbone's features, or
else random features of the pixels.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from lethe_ray.data.arrays import Images, Integers
from lethe_ray.data.images import ImageSet, to_input
from lethe_ray.models.classifier import ModelFactory
from lethe_ray.training.recipe import INFERENCE_BATCH

_WIDTH = 1024
_SIDE = 16
_RIDGE = 0.1
"""The penalty, as a share of the features' summed variance."""


def held_out_margins(images: Images, rows: Integers, factory: ModelFactory) -> NDArray[np.float64]:
    """Return a score for each image, which is low for a hard one. Those outside `rows` score 0."""
    chosen, encode = ImageSet.on(torch.device("cpu"), images)[rows], _encoder(factory)
    with torch.no_grad():
        features = torch.cat([encode(part.pixels) for part in chosen.batches(INFERENCE_BATCH)])
    scores = np.zeros(len(images.labels))
    scores[rows] = leave_one_out_margins(features, chosen.labels).numpy()
    return scores


def leave_one_out_margins(features: Tensor, labels: Tensor) -> Tensor:
    """Return each row's true output less its highest other one, under a ridge classifier fitted to the other rows."""
    mean, classes = features.mean(dim=0).double(), int(labels.max()) + 1
    parts = list(zip(features.split(4096), labels.split(4096), strict=True))
    gram, sums = torch.zeros(len(mean), len(mean)).double(), torch.zeros(classes, len(mean)).double()
    for part, own in parts:
        gram += (part - mean).T @ (part - mean)
        sums.index_add_(0, own, part - mean)
    penalty = max(_RIDGE * float(gram.trace()) / len(features), 1e-9)
    inverse = torch.linalg.inv(gram + penalty * torch.eye(len(mean)))
    margins = []
    for part, own in parts:
        solved = (part - mean) @ inverse
        leverage = (solved * (part - mean)).sum(dim=1, keepdim=True)
        outputs = (solved @ sums.T - leverage * F.one_hot(own, classes)) / (1 - leverage)
        margins.append(outputs.gather(1, own[:, None])[:, 0] - outputs.scatter(1, own[:, None], -torch.inf).amax(dim=1))
    return torch.cat(margins)


def _encoder(factory: ModelFactory) -> Callable[[Tensor], Tensor]:
    if factory.pretrained:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = factory.build().eval()
        return lambda pixels: model.features(to_input(pixels, model.input_shape))
    weights = torch.from_numpy(np.random.RandomState(0).randn(3 * _SIDE**2, _WIDTH))

    def encode(pixels: Tensor) -> Tensor:
        small = F.adaptive_avg_pool2d(pixels.double(), _SIDE).expand(-1, 3, -1, -1).flatten(1)
        return (F.normalize(small - small.mean(dim=1, keepdim=True)) @ weights).relu().float()

    return encode
