import copy

import pytest
import torch
import torch.nn.functional as F
from support import build_model, random_images, weights_of

from lethe_ray.errors import Diverged
from lethe_ray.methods.one_shot.lethevit import LetheViT
from lethe_ray.training.context import Context
from lethe_ray.training.loop import cross_entropy, fit_images, predict
from lethe_ray.training.optimizers import clip_each_step, fused_optimizer
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime


def test_two_steps_of_sgd_match_the_update_written_out():
    model, images = build_model(), random_images(6)
    expected = copy.deepcopy(model)
    velocities = [torch.zeros_like(parameter) for parameter in expected.parameters()]
    for rate in (0.5, 0.25):  # a cosine over two steps
        loss = F.cross_entropy(expected(images.pixels / 255), images.labels)
        gradients = torch.autograd.grad(loss, list(expected.parameters()))
        with torch.no_grad():
            for parameter, gradient, velocity in zip(expected.parameters(), gradients, velocities, strict=True):
                velocity.copy_(0.8 * velocity + gradient + 0.1 * parameter)
                parameter -= rate * velocity
    fit_images(model, images, Recipe(lr=0.5, momentum=0.8, weight_decay=0.1, schedule="cosine", epochs=2), Context(0))
    torch.testing.assert_close(weights_of(model), weights_of(expected))


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [1, 1, 1, 1]),
        ("cosine", [1, 0.853553, 0.5, 0.146447]),
        ("one_cycle", [0.5, 1, 0.75, 0.25]),
        ("linear", [1 / 1.4, 0.75 / 0.9, 0.5 / 0.9, 0.25 / 0.9]),
    ],
)
def test_schedules(schedule, rates):
    assert [Recipe(lr=1, schedule=schedule).rate(step, 4) for step in range(4)] == pytest.approx(rates, abs=1e-6)


@pytest.mark.parametrize(("name", "kind"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_momentum_is_adams_first_beta(name, kind):
    optimizer = Recipe(optimizer=name, momentum=0.5, weight_decay=0.2).make_optimizer(build_model().parameters())
    assert type(optimizer) is kind
    assert (optimizer.defaults["betas"], optimizer.defaults["weight_decay"]) == ((0.5, 0.999), 0.2)


def test_each_epoch_sees_each_image_once_in_a_new_order():
    seen = []

    def loss(model, batch):
        seen.append(batch.labels.tolist())
        return cross_entropy(model, batch)

    fit_images(build_model(classes=10), random_images(10, 10), Recipe(epochs=2, batch_size=4), Context(0), loss=loss)
    assert [len(labels) for labels in seen] == [4, 4, 2, 4, 4, 2]
    first, second = ([label for labels in epoch for label in labels] for epoch in (seen[:3], seen[3:]))
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_a_loss_that_is_not_finite_is_divergence():
    with pytest.raises(Diverged, match="cross_entropy loss became nan"):
        fit_images(build_model(), random_images(8), Recipe(lr=1e30, batch_size=2), Context(0))


def test_logits_that_are_not_finite_are_divergence():
    model = build_model()
    torch.nn.init.constant_(model.network.head.bias, float("inf"))
    with pytest.raises(Diverged, match="logits"):
        predict(model, random_images(2))


def test_going_on_from_any_checkpoint_gives_the_same_model_and_curves():
    method = LetheViT(epochs=4, cl_epochs=2, mask_ratio=0.25, optimizer="adamw", schedule="cosine", batch_size=4)

    def run(checkpoint):
        model, made = build_model(drop_rate=0.2), []
        runtime = WorkerRuntime(on_epoch=lambda epochs, curves, make: made.append(make()), checkpoint=checkpoint)
        context = Context(7, runtime, augment=True)
        method.unlearn(model, random_images(6), random_images(10, seed=1), context)
        return weights_of(model), context.curves, made

    weights, curves, checkpoints = run(None)
    assert len(checkpoints) == 4
    for done, checkpoint in enumerate(checkpoints, start=1):
        resumed, resumed_curves, later = run(checkpoint)
        assert torch.equal(resumed, weights)
        assert resumed_curves == curves
        assert len(later) == 4 - done


def test_seconds_leave_out_monitoring_and_reporting(monkeypatch):
    now = [0.0]

    def spend(seconds):
        now[0] += seconds
        return {}

    def loss(model, batch):
        spend(1)
        return cross_entropy(model, batch)

    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    context = Context(0, WorkerRuntime(on_epoch=lambda *_: spend(100)), monitor=lambda: spend(10))
    fit_images(build_model(), random_images(4), Recipe(epochs=3), context, loss=loss)
    assert (now[0], context.seconds) == (333, 3)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((0.1, 0.001), [0.1, 0.001, 0.05, 0.0005]),
        ((0.1, 0.1), [0.1, 0.1, 0.05, 0.05]),
        ((0.001, 0.001), [0.02, 0.02, 0.01, 0.01]),
    ],
)
def test_parameter_groups_keep_learning_rates_of_their_own_under_the_schedule_in_every_fit(given, expected):
    model, used = build_model(), []
    groups = zip((model.network.head, model.network.blocks), given, strict=True)
    optimizer = torch.optim.SGD([{"params": part.parameters(), "lr": lr} for part, lr in groups])
    optimizer.register_step_pre_hook(lambda *_: used.extend(group["lr"] for group in optimizer.param_groups))
    recipe, context = Recipe(lr=0.02, schedule="cosine", epochs=2), Context(0)
    for _ in range(2):
        fit_images(model, random_images(4), recipe, context, optimizer=optimizer)
    assert used == pytest.approx(expected * 2)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(("norm", "expected"), [(1, [-0.6, -0.8]), (10, [-3, -4])])
def test_clipping_does_not_depend_on_the_loss_scale(scaled, norm, expected):
    weight, scaler = torch.nn.Parameter(torch.zeros(2)), torch.GradScaler("cpu", 1024.0, enabled=scaled)
    clip_each_step(optimizer := fused_optimizer(Recipe(lr=1, momentum=0, weight_decay=0), [weight]), norm)
    scaler.scale(weight @ torch.tensor([3.0, 4.0])).backward()
    scaler.step(optimizer)
    assert weight.tolist() == pytest.approx(expected, abs=1e-5)
