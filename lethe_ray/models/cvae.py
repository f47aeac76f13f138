"""The class-conditional VAE of DGR and Selective Amnesia (Replay-To-Suppress, section 5.1 and Table 1)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lethe_ray.models.networks import dense


class ConditionalVAE(nn.Module):
    """A dense VAE whose decoder mirrors its encoder. Both get the one-hot label with their input."""

    def __init__(self, shape: Sequence[int], classes: int, widths: Sequence[int], latent: int) -> None:
        super().__init__()
        self.shape, self.classes, self.latent = tuple(shape), classes, latent
        self.encoder = dense([math.prod(shape) + classes, *widths, 2 * latent])
        self.decoder = dense([latent + classes, *reversed(widths), math.prod(shape)])

    def losses(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return each sample's negative ELBO: sigmoid cross-entropy summed over the dimensions, plus KL (beta = 1)."""
        flat = images.flatten(1)
        mean, log_variance = self.encoder(self._labelled(flat, labels)).chunk(2, dim=1)
        code = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        logits = self.decoder(self._labelled(code, labels))
        error = F.binary_cross_entropy_with_logits(logits, flat, reduction="none").sum(1)
        divergence: Tensor = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return error + divergence

    @torch.no_grad()
    def generate(self, labels: Tensor) -> Tensor:
        """Return the decoder's mean for each label, with a code drawn from the unit Gaussian prior."""
        codes = self._labelled(torch.randn(len(labels), self.latent, device=labels.device), labels)
        return torch.cat([self.decoder(part).sigmoid() for part in codes.split(4096)]).view(-1, *self.shape)

    def _labelled(self, values: Tensor, labels: Tensor) -> Tensor:
        return torch.cat([values, F.one_hot(labels, self.classes).float()], dim=1)
