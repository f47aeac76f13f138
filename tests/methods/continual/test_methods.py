"""Each method's update against its equation."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import weights_of
from torch import nn

from lethe_ray.data.images import Batch
from lethe_ray.data.mixture import Mixture
from lethe_ray.methods.continual.base import MNIST, ContinualMethod, Setting
from lethe_ray.methods.continual.ewc import authors_fisher, empirical_fisher
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.models.annealing import Annealing
from lethe_ray.training.context import Context
from lethe_ray.training.fisher import Penalty

METHODS = built_in_methods(ContinualMethod)
SETTING = Setting((1, 2, 2), 6, MNIST, "dnn1", "dnn1")
PLAIN_STEP = {"optimizer": "sgd", "lr": 0.1, "epochs": 1}


def learner_of(name, **options):
    return METHODS[name].parse(options).learner(SETTING, Context(0))


def samples(*labels):
    generator = torch.Generator().manual_seed(sum(labels))
    return Batch(torch.rand(len(labels), 1, 2, 2, generator=generator), torch.tensor(labels))


def after_a_step(model, loss, lr=0.1):
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    return weights_of(model) - lr * torch.cat([gradient.flatten() for gradient in gradients])


def test_er_weights_each_class_the_same():
    learner, old, new = learner_of("er", **PLAIN_STEP, batch_size=6), samples(0, 1, 2, 3), samples(4, 4, 4)
    learner.learn(old)
    learner.suppress([1])
    before, kept = copy.deepcopy(learner.model), old[old.labels != 1]
    learner.learn(new)
    of_new, of_kept = (F.cross_entropy(before(part.images), part.labels, reduction="sum") for part in (new, kept))
    torch.testing.assert_close(weights_of(learner.model), after_a_step(before, (of_new / 4 + of_kept * 3 / 4) / 6))


def test_sft_lowers_its_rate_once_after_the_first_task():
    learner, rates = learner_of("sft", epochs=1), []
    for label in range(3):
        learner.learn(samples(label))
        rates.append(learner.optimizer.param_groups[0]["lr"])
    assert rates == pytest.approx([1e-4, 1e-5, 1e-5])
    assert [layer.p for layer in learner.model if isinstance(layer, nn.Dropout)] == [0.3] * 3


def test_ewc_pulls_toward_each_retained_classs_own_anchor_and_no_other():
    learner, terms = learner_of("ewc", **PLAIN_STEP, batch_size=2, ewc_lambda=3), {}
    for task in (samples(0, 1), samples(2, 3), samples(4, 4)):
        learner.learn(task)
        for number in task.classes:
            terms[number] = empirical_fisher(learner.model, task[task.labels == number]), weights_of(learner.model)
    learner.suppress([1, 4])
    before, new = copy.deepcopy(learner.model), samples(5, 5)
    learner.learn(new)
    flat = torch.cat([parameter.flatten() for parameter in before.parameters()])
    penalty = sum((terms[number][0] * (flat - terms[number][1]) ** 2).sum() for number in (0, 2, 3))
    plain = after_a_step(before, F.cross_entropy(before(new.images), new.labels))
    pulled = after_a_step(before, F.cross_entropy(before(new.images), new.labels) + 3 * penalty)
    assert (weights_of(learner.model) - pulled).norm() < 1e-3 * (plain - pulled).norm()


def test_the_authors_estimate_squares_a_whole_batchs_gradient():
    model = nn.Linear(1, 2, bias=False)
    model.weight.data = torch.tensor([[3.0], [1.0]]).log()
    # At x = 1 the probabilities are 3/4 and 1/4, so each sample's gradient of Σ log p is 1 - 2p = ∓1/2.
    found = authors_fisher(model, Batch(torch.ones(4, 1), torch.zeros(4, dtype=torch.long)))
    assert found.tolist() == pytest.approx([2**2 / 4] * 2)


def test_dgr_generates_as_many_of_each_retained_class_as_the_task_has_samples(monkeypatch):
    streams, make = [], Mixture.__init__
    monkeypatch.setattr(Mixture, "__init__", lambda self, *given: (streams.append(given), make(self, *given))[1])
    learner = learner_of("dgr", epochs=1, generator_epochs=1, batch_size=10)
    learner.learn(samples(0, 1, 2, 3))
    learner.suppress([2])
    learner.learn(samples(4, 4, 5, 5, 5))
    _, _, replay, share = streams[-1]
    assert (replay.labels.bincount().tolist(), share, learner.replayed) == ([5, 5, 0, 5], 3 / 5, 15)


def test_selective_amnesias_loss_has_its_three_terms():
    method = METHODS["sa"](gamma=2, ewc_lambda=7)
    vae, kept = learner_of("sa").vae, samples(0, 2, 2)
    weights = weights_of(vae)
    penalty = Penalty(torch.full_like(weights, 1 / len(weights)), weights - 3)
    torch.manual_seed(1)
    found = method.loss(vae, kept, torch.tensor([4]), penalty)
    torch.manual_seed(1)
    torch.randint(1, (3,))
    corrupted = vae.losses(torch.rand(3, 1, 2, 2), torch.tensor([4, 4, 4])).mean()
    assert found.item() == pytest.approx(
        (corrupted + 2 * vae.losses(kept.images, kept.labels).mean()).item() + 63, 1e-4
    )


def test_selective_amnesia_turns_a_class_to_noise_and_keeps_the_other():
    learner = learner_of("sa", epochs=1, generator_epochs=60, generator_lr=2e-3, latent_size=2, forget_steps=80)
    learner.options = learner.options.model_copy(update={"forget_samples": 64, "batch_size": 32})
    patterns = torch.tensor([[1.0, 0, 0, 1], [0, 1, 1, 0]]).view(2, 1, 2, 2)
    learner.learn(Batch(patterns, torch.tensor([0, 1])))
    labels = torch.tensor([0, 1]).repeat(50)
    torch.testing.assert_close(
        learner.vae.generate(labels).view(50, 2, 4).mean(0), patterns.view(2, 4), atol=0.1, rtol=0
    )
    learner.suppress([1])
    learner.edit_generator()
    expected = torch.tensor([[1, 0, 0, 1], [0.5] * 4])
    torch.testing.assert_close(learner.vae.generate(labels).view(50, 2, 4).mean(0), expected, atol=0.15, rtol=0)


def hand_made_map(**options):
    """Sixteen components at the corners of a cube of side 0.5. The first 8 are class 0, and the rest class 1."""
    learner = learner_of("ar", components=16, sigma_reset=1e-6, window=2, epochs=1, batch_size=4, **options)
    corners = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 4)
    learner.mixture.means.copy_(0.5 * corners)
    learner.mixture.readout.copy_(F.one_hot(torch.arange(16) // 8, 6) * (1 + torch.arange(16.0) / 100)[:, None])
    learner.retained, learner.tasks_learned = {0, 1}, 1
    return learner, corners


@pytest.mark.parametrize(("stretch", "height"), [(True, 1), (False, 0.5)])
def test_variants_are_the_three_components_most_like_the_querys_class(stretch, height):
    learner, corners = hand_made_map(stretch=stretch)
    variants = learner.variants(0.5 * corners[[9] * 200].view(-1, 1, 2, 2))
    assert variants.images.flatten(1).unique(dim=0).tolist() == (height * corners[13:]).tolist()
    assert (variants.classes, len(variants), learner.replayed) == ([1], 200, 3)


def test_the_filter_drops_suppressed_variants_and_refills_from_the_rest():
    learner, corners = hand_made_map()
    learner.suppress([1])
    variants = learner.variants(0.5 * corners[[9] * 150 + [1] * 50].view(-1, 1, 2, 2))
    assert (variants.classes, len(variants)) == ([0], 200)


def test_with_no_surviving_variant_ar_learns_the_task_alone_and_says_so():
    learner, corners = hand_made_map()
    learner.suppress([1])
    learner.learn(Batch(0.5 * corners[[9] * 8].view(-1, 1, 2, 2), torch.full((8,), 2)))
    assert learner.replayed == 0
    assert learner.caveats == ["no variant survived the filter in one task, which therefore had no replay."]
    assert learner.mixture.readout[9, 2] > 0


@pytest.mark.parametrize(
    ("losses", "shrinks"),
    [
        ([10, 6, 5], [False, False, True]),
        ([10, 8, 7, 6, 5.9], [False] * 4 + [True]),
        ([10, 6, 5, 3, 2.5], [False, False, True, False, True]),
        ([4, 4, 4], [False, False, True]),
    ],
)
def test_sigma_shrinks_when_the_later_half_gains_less_than_half_of_the_earlier(losses, shrinks):
    annealing = Annealing(sigma=2.0, decay=0.9)
    assert [annealing.observe(loss) for loss in losses] == shrinks
    assert annealing.sigma == pytest.approx(2 * 0.9 ** sum(shrinks))


def test_annealing_ends_at_its_floor_or_when_sigma_stands_still():
    assert [Annealing(sigma, 0.9, [], idle).finished for sigma, idle in ((0.011, 0), (1, 127), (1, 128))] == [1, 0, 1]
