import math

import pytest
import torch
import torch.nn.functional as F

from lethe_ray.models.gmm import GridMixture, grid_of


def scattered_mixture():
    torch.manual_seed(0)
    mixture = GridMixture(size=5, components=12, classes=3, precision=20)
    mixture.means.uniform_()
    return mixture


@pytest.mark.parametrize("sigma", [1.5, 0.4, 0.01])
def test_a_step_is_sgd_on_the_two_losses(sigma):
    mixture = scattered_mixture()
    mixture.smooth(sigma)
    inputs, labels = torch.rand(9, 5), torch.arange(9) % 3
    means, readout = (tensor.clone().requires_grad_() for tensor in (mixture.means, mixture.readout))
    normal = torch.distributions.Normal(means, 20**-0.5)
    scores = normal.log_prob(inputs[:, None]).sum(2) - math.log(12)
    loss = -(scores @ mixture.smoothing.T).amax(1).mean()
    (loss + F.mse_loss(scores.detach().softmax(1) @ readout, F.one_hot(labels).float())).backward()
    found = mixture.step(inputs, labels, lr=0.011, readout_lr=0.5)
    torch.testing.assert_close((means - mixture.means) / 0.011, means.grad, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close((readout - mixture.readout) / 0.5, readout.grad)
    assert found.item() == pytest.approx(loss.item() + 2.5 * math.log(20 / (2 * math.pi)) - math.log(12), abs=1e-4)


def test_smoothing_wraps_around_the_grid():
    mixture = scattered_mixture()
    mixture.smooth(2.0)
    squared = torch.tensor([[0, 1, 4, 1], [1, 2, 5, 2], [1, 2, 5, 2]]).flatten()
    torch.testing.assert_close(mixture.smoothing[0], (-squared / 8).exp() / (-squared / 8).exp().sum())


def test_moves_on_the_grid_wrap_and_are_rounded_gaussians():
    mixture = scattered_mixture()
    shares = mixture.near(torch.full((40_000,), 3), sigma=0.5).bincount(minlength=12).view(3, 4) / 40_000
    stay, move = 0.6827, 0.1573
    expected = torch.tensor([stay, move, move])[:, None] * torch.tensor([move, 0.0027, move, stay])
    torch.testing.assert_close(shares, expected, atol=0.01, rtol=0)


def test_the_standard_layers_compute_the_same():
    mixture, inputs = scattered_mixture(), torch.rand(9, 5)
    torch.testing.assert_close(mixture.as_network()(inputs), mixture(inputs))


def test_grids_are_as_square_as_they_can_be():
    assert [grid_of(count) for count in (256, 50, 7)] == [(16, 16), (5, 10), (1, 7)]
