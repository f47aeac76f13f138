import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Bernoulli, Normal, kl_divergence

from lethe_ray.methods.continual.base import LATENT, MNIST
from lethe_ray.models.cvae import ConditionalVAE
from lethe_ray.models.networks import build_network, restore, serialise


def widths(network):
    dense = [layer for layer in network if isinstance(layer, nn.Linear)]
    return [dense[0].in_features, *(layer.out_features for layer in dense)]


@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("dnn1", (1, 28, 28), [784, 400, 400, 400, 10]),
        ("dnn2", (2048,), [2048, 800, 800, 800, 800, 10]),
        ("cnn1", (1, 28, 28), [256, 512, 256, 10]),
        ("cnn1", (3, 1, 33), [192, 512, 256, 10]),
    ],
)
def test_the_classifiers_are_table_1_and_survive_storage(name, shape, expected):
    network, inputs = build_network(name, shape, 10, dropout=0.3).eval(), torch.rand(2, *shape)
    assert widths(network) == expected
    assert torch.equal(restore(serialise(network)).eval()(inputs), network(inputs))


def test_layers_start_as_in_keras():
    first = build_network("dnn1", (200,), 10)[1]
    assert first.weight.abs().max().item() == pytest.approx(0.1, abs=1e-3)
    assert not first.bias.any()


@pytest.mark.parametrize(("paper", "hidden"), [(MNIST, [512, 256, 128]), (LATENT, [1024, 512, 256])])
def test_the_vaes_are_table_1(paper, hidden):
    vae = ConditionalVAE((30,), 10, paper.vae_widths, 25)
    assert (widths(vae.encoder), widths(vae.decoder)) == ([40, *hidden, 50], [35, *hidden[::-1], 30])


def test_the_vaes_loss_is_the_negative_elbo():
    vae, images, labels = ConditionalVAE((6,), 3, (8,), 2), torch.rand(4, 6), torch.tensor([0, 2, 1, 2])
    torch.manual_seed(0)
    found = vae.losses(images, labels)
    torch.manual_seed(0)
    mean, log_variance = vae.encoder(torch.cat([images, F.one_hot(labels)], 1)).chunk(2, 1)
    posterior = Normal(mean, log_variance.exp().sqrt())
    decoded = Bernoulli(logits=vae.decoder(torch.cat([posterior.rsample(), F.one_hot(labels)], 1)), validate_args=False)
    torch.testing.assert_close(found, kl_divergence(posterior, Normal(0, 1)).sum(1) - decoded.log_prob(images).sum(1))


def test_other_standard_layers_are_rebuilt_with_their_arguments():
    nn = torch.nn
    front = nn.Conv2d(2, 4, 3, dilation=2, groups=2, bias=False), nn.BatchNorm2d(4, eps=0.1), nn.LeakyReLU(0.3)
    back = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(4), nn.GELU("tanh"), nn.Linear(4, 2, bias=False)
    network, images = nn.Sequential(*front, *back).eval(), torch.rand(3, 2, 8, 8)
    assert torch.equal(restore(serialise(network)).eval()(images), network(images))
