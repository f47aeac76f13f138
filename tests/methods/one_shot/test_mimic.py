import numpy as np
import pytest
import torch
from linear import START, Linear, close
from support import build_model, random_images, weights_of

from lethe_ray.methods import check_method
from lethe_ray.methods.one_shot.context import Extras, OneShotContext
from lethe_ray.methods.one_shot.mimic import Mimic
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.one_shot.spec import OneShotSpec
from lethe_ray.storage import Folder
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.runtime import WorkerRuntime

LEVELS = np.array([0.1, 0.5, 0.9])


def margins_of(w, x, y):
    logits = x @ w.T
    return (logits * y).sum(axis=1) - np.log((np.exp(logits) * (1 - y)).sum(axis=1))


def slopes_of(w, x, y):
    others = np.exp(x @ w.T) * (1 - y)
    return (y - others / others.sum(axis=1, keepdims=True))[:, :, None] * x[:, None, :]


def by_hand(case, unseen, stays):
    """Three rounds of ten full batches, as the docstring of mimic.py has them."""
    ux, uy = np.c_[unseen.pixels.flatten(1).numpy() / 255, np.ones(len(unseen))], np.eye(3)[unseen.labels]
    fit = (case.p(START, case.r).argmax(axis=1) == case.y[case.r].argmax(axis=1)).mean()
    lr = 0.05 * max(fit, 0.2) / np.abs(slopes_of(START, case.x[case.r], case.y[case.r]).mean(axis=0)).sum()
    wrong = np.array([np.median(margins_of(START, ux, np.tile(y, (len(ux), 1)))) for y in case.y[case.f]])
    w, first, second = START.copy(), 0, 0
    for step in range(30):
        if step % 10 == 0:
            aims = wrong.copy()
            aims[stays] = np.quantile(margins_of(w, ux, uy), LEVELS[: stays.sum()])
        found = margins_of(w, case.x, case.y)
        excess = found[case.f] - aims
        pulls = np.r_[
            0.45 * excess.clip(-1, 1) * np.where(excess > 0, 1, 0.75 * stays), -1 / (1 + np.exp(found[case.r]))
        ]
        gradient = (pulls[:, None, None] * slopes_of(w, case.x, case.y)).mean(axis=0)
        gradient *= min(1, 0.1 / np.linalg.norm(gradient))
        first, second = 0.6 * first + 0.4 * gradient, 0.999 * second + 0.001 * gradient**2
        direction = first / (1 - 0.6 ** (step + 1)) / np.sqrt(second / (1 - 0.999 ** (step + 1)))
        w = w - lr * min((step + 1) / 4, (1 - step / 30) / 0.9) * direction
    return w


@pytest.mark.parametrize("whole_class", [False, True])
def test_its_weights_are_those_of_the_algorithm_worked_without_autograd(monkeypatch, whole_class):
    case, unseen = Linear(), random_images(9, 2 if whole_class else 3, shape=(1, 2, 2), seed=1)
    if whole_class:  # class 2 leaves retain, and the other two stay
        case.retain = case.retain[case.retain.labels != 2]
        case.r = case.retain.rows.numpy()
        case.x, case.y = (np.r_[one[:3], one[case.r]] for one in (case.x, case.y))
        case.r = slice(3, None)
    monkeypatch.setattr(
        Mimic, "_levels", lambda self, model, forget, retain: torch.tensor(LEVELS[: len(forget)]).float()
    )
    monkeypatch.setattr(Mimic, "_schedule", lambda *sizes: (3, 10, 3))
    close(case.after("mimic", unseen, step_size=0.05), by_hand(case, unseen, np.array([True, True, not whole_class])))


@pytest.mark.parametrize(
    ("forget", "retain", "epochs", "expected"),
    [
        (270, 1080, 50, (10, 14, 20)),  # 16% of 54,000 images, and ten visits to each forget image
        (100, 2900, None, (10, 14, 7)),  # an unknown recipe counts as 20 epochs
        (100, 30_000, 20, (10, 31, 4)),  # more retained images add no work beyond this
        (100, 10**6, 300, (10, 31, 4)),
        (1000, 10**6, 300, (10, 312, 4)),  # but more forget images do
        (640, 640, 2, (10, 12, 32)),  # a short recipe still leaves six visits
        (1, 10, 1, (3, 10, 1)),
    ],
)
def test_its_work_follows_retraining_and_the_forget_set(forget, retain, epochs, expected):
    assert Mimic()._schedule(forget, retain, epochs) == expected


def test_noise_keeps_the_levels_uniform_and_blurs_their_order_as_much_as_it_says():
    model, images = build_model(), random_images(1200)
    plain, noisy = (Mimic(noise=noise)._levels(model, images[:600], images[600:]) for noise in (0, 0.75))
    assert noisy.quantile(torch.tensor([0.1, 0.5, 0.9])).tolist() == pytest.approx([0.1, 0.5, 0.9], abs=0.06)
    assert float(torch.special.ndtri(torch.stack([plain, noisy])).corrcoef()[0, 1]) == pytest.approx(0.8, abs=0.05)


def test_it_goes_on_from_any_round_to_the_same_weights():
    def run(checkpoint=None):
        model, images, saved = build_model(), random_images(60), []
        runtime = WorkerRuntime(on_epoch=lambda epochs, curves, make: saved.append(make()), checkpoint=checkpoint)
        context = OneShotContext(0, runtime, augment=True, extras=Extras(images[:12], epochs=1))
        Mimic(batch_size=8).unlearn(model, images[12:18], images[18:], context)
        return weights_of(model), saved

    whole, checkpoints = run()
    assert len(checkpoints) == 3
    assert all(torch.equal(run(checkpoint)[0], whole) for checkpoint in checkpoints)


def test_it_keeps_the_rules_of_a_method_also_on_one_image_and_on_a_class():
    assert check_method(Mimic) == []


@pytest.mark.parametrize("forget", [{"fraction": 0.2, "pick": "memorised"}, {"classes": [3]}])
def test_untuned_it_closes_most_of_the_gap_to_retrain_where_labels_had_to_be_memorised(tmp_path, forget):
    from sklearn.datasets import load_digits

    digits, random = load_digits(), np.random.RandomState(0)
    x = (digits.images * 15).astype(np.uint8)[..., None]
    y = np.where(random.rand(len(x)) < 0.3, random.randint(10, size=len(x)), digits.target)
    np.savez(tmp_path / "noisy.npz", x_train=x[:900], y_train=y[:900], x_test=x[900:], y_test=y[900:])
    args = {"img_size": 8, "patch_size": 4, "in_chans": 1, "embed_dim": 48, "depth": 2, "num_heads": 4, "mlp_ratio": 2}
    given = {
        "data": {"npz": str(tmp_path / "noisy.npz")},
        "model": {"name": "vit_tiny_patch16_224", "args": args},
        "training": {"optimizer": "adamw", "lr": 5e-3, "schedule": "one_cycle", "epochs": 50, "batch_size": 64},
        "forget": forget,
    }
    scenario = OneShotSpec.parse(given).prepare(InputCache(download=False))
    cache, runtime = ReferenceCache(Folder.at(str(tmp_path))), WorkerRuntime()
    for reference in scenario.references(1):
        scenario.train_reference(reference.name, 1, cache, runtime)
    measured = {name: one.metrics for name, one in scenario.measure_references(1, "test", cache, runtime).items()}
    found = scenario.run(Mimic(), 1, "test", measured, cache, runtime).metrics
    original, retrain = measured["original"], measured["retrain"]
    for name in ("avg_gap", "image_gap", "relearned_acc"):
        assert abs(found[name] - retrain[name]) <= abs(original[name] - retrain[name]) / 2
