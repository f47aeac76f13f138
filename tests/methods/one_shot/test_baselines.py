"""The LetheViT paper's baselines, each against steps that are worked without autograd."""

import math

import numpy as np
import pytest
import torch
from linear import METHODS, PLAIN, START, Linear, close
from support import build_model, random_images, weights_of

from lethe_ray.methods.one_shot.context import Extras, OneShotContext
from lethe_ray.methods.one_shot.iu import wood_fisher
from lethe_ray.methods.one_shot.lotus import targets
from lethe_ray.methods.one_shot.qmul import similar_labels
from lethe_ray.training.runtime import WorkerRuntime


def test_ga_climbs_on_the_forget_set_with_momentum_and_decay():
    case = Linear()
    first = -case.gradient(START, case.f) + 0.01 * START
    w = START - 0.1 * first
    w = w - 0.1 * (0.9 * first - case.gradient(w, case.f) + 0.01 * w)
    close(case.after("ga", epochs=2, lr=0.1, weight_decay=0.01), w)


def test_ga_ft_climbs_at_its_own_rate_and_then_fine_tunes():
    case = Linear()
    w = START + 0.3 * case.gradient(START, case.f)
    for _ in range(2):
        w = w - 0.1 * case.gradient(w, case.r)
    close(case.after("ga_ft", epochs=3, ga_epochs=1, ga_lr=0.3, lr=0.1, **PLAIN), w)


def test_ga_ft_climbs_with_its_own_optimizer():
    case = Linear()
    w = START + 0.3 * np.sign(case.gradient(START, case.f))  # Adam's first step
    w = w - 0.1 * case.gradient(w, case.r)
    close(case.after("ga_ft", epochs=2, ga_epochs=1, ga_lr=0.3, ga_optimizer="adam", lr=0.1, **PLAIN), w)


@pytest.mark.parametrize(("plain", "weights"), [(0, [0.2, 0.15, 0.1, 0.05]), (2, [0.2, 0.1, 0, 0])])
def test_l1_sparse_penalises_weights_and_biases_less_in_each_epoch(plain, weights):
    case, w = Linear(), START
    for weight in weights:
        w = w - 0.1 * (case.gradient(w, case.r) + weight * np.sign(w))
    close(case.after("l1_sparse", epochs=4, plain_epochs=plain, gamma=0.2, lr=0.1, **PLAIN), w)


def test_wood_fisher_by_hand():
    # With N = 2 and o = (1, 0): g = (2, 1) gives s = 2, k = (3, 4) - (1, 0) 10/4 = (0.5, 4) and o = (0.5, 0).
    # Then g = (4, -1) gives s = 2, and k = (0.5, 4) - (0.5, 0)(-2)/4 = (0.75, 4).
    gradients = iter(torch.tensor([[1.0, 0], [2, 1], [4, -1]]))
    assert wood_fisher(torch.tensor([3.0, 4]), gradients, 2).tolist() == [0.75, 4]


def test_iu_steps_along_the_corrected_difference_of_mean_gradients():
    case = Linear(forget=3, retain=2)
    v = 3 / 5 * (case.gradient(START, case.f) - case.gradient(START, case.r))
    singles = [case.gradient(START, slice(row, row + 1)) for row in (3, 4)]
    either_order = [START + 4 * (v - o * (v * g).sum() / (5 + (o * g).sum())) for o, g in (singles, singles[::-1])]
    found = case.after("iu", alpha=4, fisher_samples=5, batch_size=2)  # the last batch is smaller, and counts for less
    assert min(np.abs(found - (START + 4 * v)).max(), np.abs(np.subtract(*either_order)).max()) > 1e-3
    close(found, min(either_order, key=lambda expected: np.abs(found - expected).max()))


def test_iu_reads_two_more_images_than_n_and_draws_them_at_random():
    def read(seed):
        case, singles = Linear(forget=2, retain=20), []
        case.model.register_forward_pre_hook(lambda _, given: singles.append(given[0]) if len(given[0]) == 1 else None)
        case.after("iu", seed=seed, fisher_samples=3)
        return {tuple(image.flatten().tolist()) for image in singles}

    assert len(read(0)) == len(read(1)) == 5 < len(read(0) | read(1))


def label_drawn(found, step):
    """The one label of a lone forget image with which `step` gives the weights found."""
    (label,) = [label for label in range(3) if np.allclose(step(np.eye(3)[[label]]), found, atol=1e-5)]
    return label


@pytest.mark.parametrize("order", ["mixed", "forget_first"])
def test_rl_keeps_the_retained_labels_and_draws_the_others_from_all_classes(order):
    def step(y):
        if order == "mixed":
            return START - 0.5 * (case.gradient(START, case.f, y) + 5 * case.gradient(START, case.r)) / 6
        w = START - 0.5 * case.gradient(START, case.f, y)
        return w - 0.5 * case.gradient(w, case.r)

    drawn = set()
    for seed in range(12):
        case = Linear(forget=1)
        drawn.add(label_drawn(case.after("rl", seed=seed, epochs=1, lr=0.5, order=order, **PLAIN), step))
    assert drawn == {0, 1, 2}


@pytest.mark.parametrize("name", ["salun", "qmul"])
@pytest.mark.parametrize(("order", "sizes"), [("mixed", [8]), ("forget_first", [3, 5])])
def test_the_order_decides_which_images_share_a_batch(name, order, sizes):
    case, seen = Linear(), []
    case.model.register_forward_pre_hook(lambda model, given: seen.append(len(given[0])) if model.training else None)
    case.after(name, epochs=1, order=order)
    assert seen == sizes


def test_rl_draws_anew_in_each_epoch():
    case = Linear(forget=1, retain=1)
    found = case.after("rl", epochs=600, lr=2, schedule="cosine", **PLAIN)
    assert case.p(found, case.f)[0] == pytest.approx([1 / 3] * 3, abs=0.12)


def test_salun_is_rl_on_the_largest_gradients_across_all_tensors():
    case = Linear(forget=5)
    saliency = np.abs(case.gradient(START, case.f))
    trainable = saliency >= np.sort(saliency.ravel())[-6]  # floor(0.45 * 15)
    assert 0 < trainable[:, 4].sum() < 6
    free = Linear(forget=5).after("rl", epochs=1, lr=0.5, **PLAIN)
    close(case.after("salun", epochs=1, lr=0.5, trainable_ratio=0.45, **PLAIN), np.where(trainable, free, START))


def test_salun_sums_gradients_before_it_takes_their_size():
    def moved(batch_size):
        found = Linear(forget=5).after("salun", epochs=1, lr=0.5, trainable_ratio=0.45, batch_size=batch_size)
        return found != START.astype(np.float32)

    assert np.array_equal(moved(2), moved(100))


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_saluns_frozen_weights_stay_bit_identical_under_weight_decay_and_momentum(optimizer):
    model, images = build_model(), random_images(24)
    before = weights_of(model)
    loss = torch.nn.functional.cross_entropy(model(images[:8].pixels / 255), images[:8].labels)
    saliency = torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))]).abs()
    trainable = saliency >= saliency.sort().values[-int(0.3 * len(saliency))]
    options = {"optimizer": optimizer, "lr": 0.05, "momentum": 0.9, "weight_decay": 0.1, "epochs": 3, "batch_size": 8}
    METHODS["salun"].parse(options | {"trainable_ratio": 0.3}).unlearn(model, images[:8], images[8:], OneShotContext(0))
    assert torch.equal(weights_of(model).view(torch.int32) != before.view(torch.int32), trainable)


def test_lotus_targets_follow_the_gumbel_law():
    torch.manual_seed(0)
    logits, forgotten = torch.tensor([0.7, 0.2, 0.1]).log().expand(40_000, 3), torch.arange(40_000) < 20_000
    soft, hard = targets(logits, forgotten, 4.0).split(20_000)
    assert set(hard.unique().tolist()) == {0, 1}
    assert hard.mean(dim=0).tolist() == pytest.approx([0.7, 0.2, 0.1], abs=0.01)
    odds = (soft[:, 0] / soft[:, 1]).log()  # (log 3.5 + a logistic variable) / 4
    assert (odds.mean(), odds.std()) == pytest.approx((math.log(3.5) / 4, math.pi / 3**0.5 / 4), abs=0.01)


def test_lotus_steps_towards_the_teachers_blurred_and_drawn_targets(monkeypatch):
    """With each Gumbel draw at 0, the targets are softmax(logits / T) and the teacher's own choice."""
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda tensor: tensor.fill_(1))
    case = Linear(forget=6, retain=6)
    choice = np.eye(3)[case.p(START).argmax(axis=1)]
    assert (choice[case.r] != case.y[case.r]).any()
    case.forget = case.forget.relabelled(torch.tensor(choice[case.f].argmax(axis=1)))
    unseen = (choice[case.r] * case.y[case.r]).sum() / 6
    assert 0 < unseen < 1
    w = START
    for _ in range(2):
        lead = (case.p(w, case.f).argmax(axis=1) == choice[case.f].argmax(axis=1)).mean() - unseen
        blurred = case.p(START / math.exp(3 * lead), case.f)
        w = w - 0.5 * (case.gradient(w, case.f, blurred) + case.gradient(w, case.r, choice[case.r])) / 2
    close(case.after("lotus", case.retain, epochs=2, alpha=3, lr=0.5, retain_ratio=1, **PLAIN), w)


def test_lotus_stops_once_the_forget_set_is_worse_than_unseen_images():
    case = Linear()
    easy = case.retain.relabelled(torch.tensor(case.p(START, case.r).argmax(axis=1)))
    assert np.array_equal(case.after("lotus", easy, lr=0.1), START.astype(np.float32))
    case.after("lotus", None, lr=0.1)  # whole classes have to fall to 0
    assert len(case.context.curves["loss/distillation"]) == 3


@pytest.mark.parametrize(("unseen", "epochs"), [(0.505, 3), (0.515, 0)])
def test_lotus_goes_on_until_the_forget_set_is_a_whole_point_worse(monkeypatch, unseen, epochs):
    monkeypatch.setattr(OneShotContext, "unseen_accuracy", lambda context, model: unseen)
    case = Linear(forget=2)
    case.forget = case.forget.relabelled((torch.tensor(case.p(START, case.f).argmax(axis=1)) + torch.arange(2)) % 3)
    case.after("lotus")
    assert len(case.context.curves.get("loss/distillation", [])) == epochs


def test_lotus_trains_on_one_fixed_part_of_the_retain_set():
    case, seen = Linear(forget=2, retain=10), []
    case.model.register_forward_pre_hook(lambda model, given: seen.extend(given[0]) if model.training else None)
    case.after("lotus", epochs=4)
    assert (len(seen), len(torch.stack(seen).unique(dim=0))) == (4 * 5, 5)


def test_a_similar_label_is_the_other_class_with_the_nearest_probability():
    probabilities = torch.tensor([[0.5, 0.3, 0.15, 0.05]] * 4)
    assert similar_labels(probabilities.log(), torch.arange(4)).tolist() == [1, 2, 3, 2]
    assert similar_labels(torch.tensor([[-90.0, 50, -60, -70]]), torch.tensor([1])).tolist() == [2]


def test_qmul_relabels_and_reweights_before_each_epoch():
    case, w = Linear(), START
    for _ in range(2):
        p = case.p(w, case.f)
        distance = np.abs(p - (p * case.y[case.f]).sum(axis=1, keepdims=True)) + 9 * case.y[case.f]
        gradients = case.gradient(w, case.f, np.eye(3)[distance.argmin(axis=1)]), case.gradient(w, case.r)
        on_forget, on_retain = (np.linalg.norm(g[:, :4]) + np.linalg.norm(g[:, 4]) for g in gradients)
        w = w - 2 * (3 * on_retain * gradients[0] + 5 * on_forget * gradients[1]) / (on_forget + on_retain) / 8
    close(case.after("qmul", epochs=2, lr=2, **PLAIN), w)


def test_qmuls_pull_is_a_mean_over_batches_so_a_larger_set_pulls_no_harder():
    case = Linear()
    singles = [case.gradient(START, slice(row, row + 1)) for row in range(3, 8)]
    expected = np.mean([np.linalg.norm(g[:, :4]) + np.linalg.norm(g[:, 4]) for g in singles])
    assert METHODS["qmul"](batch_size=1)._gradient_norm(case.model, case.retain) == pytest.approx(expected, rel=1e-5)


def test_defaults_lie_in_the_middle_of_the_papers_ranges():
    expected = {
        "ga": {"lr": 1e-6, "epochs": 5, "optimizer": "sgd"},
        "ga_ft": {"lr": 1e-3, "ga_lr": 1e-3, "epochs": 10, "ga_epochs": 2},
        "iu": {"alpha": 10, "fisher_samples": 1000},
        "rl": {"lr": 1e-3, "epochs": 10},
        "l1_sparse": {"lr": 1e-4, "gamma": 1e-5, "epochs": 10},
        "salun": {"lr": 1e-3, "epochs": 10, "trainable_ratio": 0.5},
        "lotus": {"optimizer": "adamw", "lr": 1e-6, "batch_size": 32, "epochs": 3, "alpha": 2, "retain_ratio": 0.3},
        "qmul": {"lr": 1e-3, "epochs": 10},
    }
    assert {name: METHODS[name]().model_dump(include=set(values)) for name, values in expected.items()} == expected


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"iu", "ssd", "mimic"}))
def test_a_method_goes_on_from_any_epoch_to_the_same_weights(name):
    def run(checkpoint=None):
        model, images, saved = build_model(), random_images(24), []
        runtime = WorkerRuntime(on_epoch=lambda epochs, curves, make: saved.append(make()), checkpoint=checkpoint)
        options = {"mask_ratio": 0.5, "mask": "hint", "fill": "gaussian"} if name == "lethevit" else {}
        method = METHODS[name].parse({"epochs": 3, "lr": 0.01, "batch_size": 8} | options)
        extras = Extras(images[:12], lambda: build_model(seed=1))
        method.unlearn(model, images[:6], images[6:], OneShotContext(0, runtime, augment=True, extras=extras))
        return weights_of(model), saved

    whole, checkpoints = run()
    assert len(checkpoints) == 3
    assert all(torch.equal(run(checkpoint)[0], whole) for checkpoint in checkpoints)
