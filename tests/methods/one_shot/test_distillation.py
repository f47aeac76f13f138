"""The methods that have a teacher or a second loss, each against steps that are worked without autograd."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from linear import FRESH, PLAIN, START, Linear, close

from lethe_ray.data.images import Batch
from lethe_ray.methods.one_shot.amun import adversarial
from lethe_ray.methods.one_shot.scrub import accuracy_like
from lethe_ray.training.losses import margins, with_margins


def test_neggrad_plus_descends_on_retain_and_climbs_on_forget_in_one_step():
    case, w = Linear(), START
    for _ in range(2):
        w = w - 0.5 * (0.8 * case.gradient(w, case.r) - 0.2 * case.gradient(w, case.f))
    close(case.after("neggrad_plus", epochs=2, lr=0.5, forget_weight=0.2, **PLAIN), w)


def scrub_by_hand(case, epochs, forget_epochs, rate):
    """The weights after each epoch, with T = 2, alpha = 0.3 and gamma = 0.9."""

    def divergence(w, rows):
        return 2 * case.gradient(w / 2, rows, case.p(START / 2, rows))

    history = [START]
    for epoch in range(epochs):
        w = history[-1] + rate * divergence(history[-1], case.f) * (epoch < forget_epochs)
        history.append(w - rate * (0.9 * case.gradient(w, case.r) + 0.3 * divergence(w, case.r)))
    return history[1:]


SCRUB = PLAIN | {"temperature": 2, "alpha": 0.3, "gamma": 0.9}


def test_scrub_leaves_its_teacher_on_forget_only_in_the_first_epochs():
    case = Linear()
    found = case.after("scrub", epochs=3, forget_epochs=2, lr=0.5, rewind=False, **SCRUB)
    close(found, scrub_by_hand(case, 3, 2, 0.5)[-1])


@pytest.mark.parametrize("unseen_acc", [0, 1])
def test_scrub_rewinds_to_the_last_epoch_that_is_nearest_to_the_accuracy_on_unseen_images(unseen_acc):
    case = Linear(forget=9)
    guesses = case.p(START, case.f).argmax(axis=1)
    case.forget = case.forget.relabelled(torch.tensor(guesses))
    history = scrub_by_hand(case, 6, 6, 1.1)
    accuracies = [(case.p(w, case.f).argmax(axis=1) == guesses).mean() for w in history]
    assert accuracies[0] > accuracies[-1]
    unseen = case.retain.relabelled(torch.tensor((case.p(history[-1], case.r).argmax(axis=1) + 1 - unseen_acc) % 3))
    nearest = (max if unseen_acc else min)(accuracies)
    epoch = max(epoch for epoch, accuracy in enumerate(accuracies) if accuracy == nearest)
    close(case.after("scrub", unseen, epochs=6, forget_epochs=6, lr=1.1, **SCRUB), history[epoch])


def test_scrubs_target_has_the_class_mix_of_the_forget_set():
    case = Linear(forget=4, retain=3)
    case.model.network[1].load_state_dict({"weight": torch.zeros(3, 4), "bias": torch.tensor([1.0, 0, 0])})
    forget, unseen = case.forget.relabelled(torch.tensor([0, 0, 0, 1])), case.retain.relabelled(torch.tensor([0, 1, 1]))
    assert accuracy_like(case.model, unseen, forget) == 0.75


def test_bad_teacher_follows_an_untrained_model_on_forget_and_the_original_on_retain():
    case, w = Linear(), START
    wanted = np.r_[case.p(FRESH / 2, case.f), case.p(START / 2, case.r)]
    for _ in range(2):
        w = w - 3 * case.gradient(w / 2, slice(None), wanted) / 2
    close(case.after("bad_teacher", epochs=2, lr=3, temperature=2, retain_ratio=1, **PLAIN), w)


@pytest.mark.parametrize("whole_classes", [False, True])
def test_masked_distillation_shares_the_masked_probability_among_the_other_classes(whole_classes):
    case, w = Linear(forget=2), START
    wanted = case.p(START, case.f) * ([0, 0, 1] if whole_classes else 1 - case.y[case.f])
    for _ in range(2):
        w = w - 0.5 * case.gradient(w, case.f, wanted / wanted.sum(axis=1, keepdims=True))
    close(case.after("masked_distill", whole_classes=whole_classes, epochs=2, lr=0.5, **PLAIN), w)


def test_the_control_deals_the_margins_of_unseen_images_to_the_forget_images():
    case = Linear(forget=2, retain=2)
    unseen = case.retain.relabelled(torch.tensor([1, 0]))

    def margins_of(rows, y):
        confidence = (case.p(START, rows) * y).sum(axis=1)
        return np.log(confidence / (1 - confidence))

    def step(dealt):
        y, confidence = case.y[case.f], 1 / (1 + np.exp(-dealt[:, None]))
        others = case.p(START, case.f) * (1 - y)
        others /= others.sum(axis=1, keepdims=True)
        huber = (margins_of(case.f, y) - dealt).clip(-1, 1)[:, None] * (y - others)
        gradient = case.gradient(START, case.f, confidence * y + (1 - confidence) * others - 0.1 * huber)
        return START - 0.5 * gradient * 6 / 8  # forget is shown three times, and retain is at its targets

    found = case.after("shuffle_control", unseen, epochs=1, lr=0.5, schedule="constant", **PLAIN)
    dealt = margins_of(case.r, np.eye(3)[[1, 0]])
    close(found, min(step(dealt), step(dealt[::-1]), key=lambda w: np.abs(w - found).max()))


@given(st.lists(st.floats(-50, 50), min_size=4, max_size=4), st.integers(0, 2))
def test_logits_can_be_given_any_margin_without_a_change_to_the_other_classes(values, label):
    logits, wanted = torch.tensor([values[:3]], dtype=torch.double), torch.tensor(values[3:], dtype=torch.double)
    changed = with_margins(logits, torch.tensor([label]), wanted)
    assert margins(changed, torch.tensor([label])).item() == pytest.approx(values[3], abs=1e-9)
    assert torch.equal(changed[0, torch.arange(3) != label], logits[0, torch.arange(3) != label])


def with_a_threshold(case):
    """Class 1 wins once the first pixel exceeds 0.5, and class 0 otherwise."""
    w = np.array([[0, 0, 0, 0, 0], [4, 0, 0, 0, -2], [0, 0, 0, 0, -50.0]])
    case.model.network[1].load_state_dict({"weight": torch.tensor(w[:, :4]), "bias": torch.tensor(w[:, 4])})
    return w


def test_amuns_attack_stops_just_past_the_boundary_and_doubles_its_radius_until_it_gets_there():
    case = Linear()
    with_a_threshold(case)
    images = torch.tensor([0.475, 0.25, 0.9]).view(3, 1, 1, 1).expand(3, 1, 2, 2)
    found = adversarial(case.model, Batch(images, torch.zeros(3, dtype=torch.long)), radius=0.1, steps=20).flatten(1)
    # Three steps of 0.01; seven of 0.04 at the radius 0.4; none for the image that is wrong already.
    assert found[:, 0].tolist() == pytest.approx([0.505, 0.53, 0.9])
    torch.testing.assert_close(found[:, 1:], images.flatten(1)[:, 1:])


@pytest.mark.parametrize("keep_forget", [True, False])
def test_amun_trains_on_the_copies_with_their_wrong_labels(keep_forget):
    case = Linear()
    w = with_a_threshold(case)
    copies = adversarial(case.model, case.forget.inputs((1, 2, 2)), 0.04, 50).flatten(1).numpy()
    case.x = np.r_[case.x, np.c_[copies, np.ones(3)]]
    wrong = np.eye(3)[case.p(w, slice(8, None)).argmax(axis=1)]
    assert not (wrong * case.y[case.f]).any()
    case.y = np.r_[case.y, wrong]
    w = w - 0.5 * case.gradient(w, slice(0 if keep_forget else 3, None))
    close(case.after("amun", epochs=1, lr=0.5, keep_forget=keep_forget, **PLAIN), w)
