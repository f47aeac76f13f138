import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lethe_ray.data.images import Batch
from lethe_ray.methods.continual.ewc import empirical_fisher
from lethe_ray.models.cvae import ConditionalVAE
from lethe_ray.models.networks import build_network
from lethe_ray.training.fisher import Penalty, fisher_diagonal


def one_by_one(model, losses):
    gradients = [torch.autograd.grad(loss, list(model.parameters()), retain_graph=True) for loss in losses]
    return torch.stack([torch.cat([part.flatten() for part in parts]).square() for parts in gradients]).mean(0)


@pytest.mark.parametrize("name", ["dnn1", "cnn1"])
def test_a_classifiers_fisher_is_that_of_autograd_on_each_sample(name):
    torch.manual_seed(0)
    model = build_network(name, (3, 13, 18), 4, dropout=0.5).double()
    samples = Batch(torch.rand(7, 3, 13, 18).double(), torch.arange(7) % 4)
    found = empirical_fisher(model, samples)
    losses = [F.cross_entropy(model.eval()(one.images), one.labels) for one in samples.split(1)]
    torch.testing.assert_close(found, one_by_one(model, losses), rtol=1e-9, atol=1e-18)


def test_so_is_a_vaes_over_uneven_batches():
    torch.manual_seed(0)
    vae, parts = ConditionalVAE((5,), 3, (8, 6), 2), Batch(torch.rand(7, 5), torch.arange(7) % 3).split(3)
    torch.manual_seed(1)
    found = fisher_diagonal(vae, parts, lambda batch: vae.losses(batch.images, batch.labels))
    torch.manual_seed(1)
    losses = torch.cat([vae.losses(part.images, part.labels) for part in parts])
    torch.testing.assert_close(found, one_by_one(vae, losses))


def test_penalties_by_hand_and_merged():
    model = nn.Linear(2, 1)
    model.load_state_dict({"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([3.0])})
    first = Penalty(torch.tensor([1.0, 2.0, 0.0]), torch.tensor([0.0, 0.0, 9.0]))
    second = Penalty(torch.tensor([3.0, 0.0, 0.0]), torch.tensor([4.0, 5.0, 9.0]))
    assert (first(model).item(), second(model).item()) == (9, 27)
    Penalty.sum_of([first, second])(model).backward()
    assert (model.weight.grad.tolist(), model.bias.grad.tolist()) == ([[2 - 18, 8]], [0])
