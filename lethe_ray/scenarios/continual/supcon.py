"""Trains the paper's encoder with the supervised contrastive loss, as its reference [16] does."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lethe_ray.data.images import Batch, ImageSet, to_input
from lethe_ray.data.mixture import Mixture
from lethe_ray.models.classifier import Classifier
from lethe_ray.scenarios.continual.encoder import Contrastive
from lethe_ray.training.context import Context
from lethe_ray.training.loop import fit

_PROJECTION = 128
_MAX_ANGLE = math.radians(7.2)


def train_encoder(encoder: Classifier, width: int, images: ImageSet, recipe: Contrastive, context: Context) -> None:
    """Train `encoder` in place through a projection head, which is then discarded."""
    head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _PROJECTION), nn.ReLU())

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        projections = model(flip_and_turn(to_input(batch.images, encoder.input_shape)))
        return contrastive_loss(projections, batch.labels, recipe.temperature)

    stream = Mixture(Batch(images.pixels, images.labels), recipe.batch_size)
    fit(nn.Sequential(encoder, head).to(context.device), stream, recipe, context, loss=loss, curve="contrastive")


def contrastive_loss(projections: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Return the cross-entropy of each row of cosine similarities against a uniform target over its whole class."""
    unit = F.normalize(projections, dim=1)
    alike = (labels[:, None] == labels).float()
    return F.cross_entropy(unit @ unit.T / temperature, alike / alike.sum(1, keepdim=True))


def flip_and_turn(images: Tensor) -> Tensor:
    """Flip each image with probability 0.5, and rotate it by up to 7.2 degrees."""
    draws = torch.rand(2, len(images), device=images.device)
    angle, mirror = (2 * draws[0] - 1) * _MAX_ANGLE, 1 - 2 * (draws[1] < 0.5).float()
    height, width = images.shape[2:]
    across = torch.linspace(-1 + 1 / width, 1 - 1 / width, width, device=images.device)
    down = torch.linspace(-1 + 1 / height, 1 - 1 / height, height, device=images.device)[:, None]
    cos, sin, mirror = angle.cos()[:, None, None], angle.sin()[:, None, None], mirror[:, None, None]
    source = [mirror * (cos * across - sin * down * height / width), sin * across * width / height + cos * down]
    return F.grid_sample(images, torch.stack(source, dim=3), padding_mode="reflection", align_corners=False)
