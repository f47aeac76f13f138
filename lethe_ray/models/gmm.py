"""Adiabatic Replay's model: a Gaussian mixture on a grid that wraps around, with a linear read-out.

As in the authors' runs, every component has the same weight and one fixed precision, so only the means learn.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def grid_of(components: int) -> tuple[int, int]:
    """Return the rows and columns of the grid with this many cells that is nearest to a square."""
    rows = max(side for side in range(1, math.isqrt(components) + 1) if components % side == 0)
    return rows, components // rows


class GridMixture(nn.Module):
    means: Tensor
    readout: Tensor
    smoothing: Tensor
    """Row k spreads component k over its neighbours on the grid, and sums to 1."""

    def __init__(self, size: int, components: int, classes: int, precision: float) -> None:
        super().__init__()
        self.grid = grid_of(components)
        self.precision = precision
        self.register_buffer("means", torch.empty(components, size))
        self.register_buffer("readout", torch.empty(components, classes))
        self.register_buffer("smoothing", torch.eye(components), persistent=False)
        self.redraw(torch.ones(components, dtype=torch.bool))

    def redraw(self, chosen: Tensor) -> None:
        """Reinitialise the components in the mask `chosen`."""
        spread = len(self.means) ** -0.5
        self.means[chosen] = torch.empty_like(self.means[chosen]).uniform_(-0.01, 0.01)
        self.readout[chosen] = spread * nn.init.trunc_normal_(torch.empty_like(self.readout[chosen]))

    def smooth(self, sigma: float) -> None:
        positions = torch.cartesian_prod(*(torch.arange(side, device=self.means.device) for side in self.grid))
        apart = (positions[:, None] - positions).abs()
        squared = torch.minimum(apart, positions.new_tensor(self.grid) - apart).square().sum(2)
        self.smoothing.copy_((-squared / (2 * sigma**2)).softmax(1))

    def scores(self, inputs: Tensor) -> Tensor:
        """Return each component's log density without the shared constant: -precision / 2 * |x - mean|²."""
        flat = inputs.flatten(1)
        lengths = flat.square().sum(1, keepdim=True) + self.means.square().sum(1)
        return torch.addmm(lengths, flat, self.means.T, beta=-self.precision / 2, alpha=self.precision)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.scores(inputs).softmax(1) @ self.readout

    def step(self, inputs: Tensor, labels: Tensor, lr: float, readout_lr: float) -> Tensor:
        """Take an SGD step on each of two losses, with the gradients written out, and return the first loss.

        The means minimise -mean over x of max_k Σ_j smoothing_kj score_j(x). The read-out minimises the mean squared
        error of its outputs to the one-hot label, and sends no gradient to the means.
        """
        scores = self.scores(inputs)
        best, winners = (scores @ self.smoothing.T).max(1)
        shares = self.smoothing[winners]
        step_size = lr * self.precision / len(inputs)
        self.means.mul_(1 - step_size * shares.sum(0)[:, None]).addmm_(shares.T, inputs.flatten(1), alpha=step_size)
        responsibilities = scores.softmax(1)
        error = responsibilities @ self.readout - F.one_hot(labels, self.readout.shape[1])
        self.readout.addmm_(responsibilities.T, error, alpha=-2 * readout_lr / error.numel())
        return -best.mean()

    def near(self, components: Tensor, sigma: float) -> Tensor:
        """Return a neighbour of each component, drawn with Gaussian noise on the grid."""
        rows, columns = self.grid
        down, across = (sigma * torch.randn(2, len(components), device=components.device)).round().long().unbind()
        return (components // columns + down) % rows * columns + (components + across) % columns

    def as_network(self) -> nn.Sequential:
        """Return the same function in standard layers. The softmax cancels the |x|² in every score."""
        components, size = self.means.shape
        first, last = nn.Linear(size, components), nn.Linear(components, self.readout.shape[1])
        bias = -self.precision / 2 * self.means.square().sum(1)
        first.load_state_dict({"weight": self.precision * self.means, "bias": bias})
        last.load_state_dict({"weight": self.readout.T, "bias": torch.zeros(last.out_features)})
        return nn.Sequential(nn.Flatten(), first, nn.Softmax(1), last).to(self.means.device)
