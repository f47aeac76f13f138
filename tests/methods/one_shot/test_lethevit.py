import copy
import math

import pytest
import torch
import torch.nn.functional as F
from support import build_model, descend, random_images, weights_of

from lethe_ray.errors import BadValue
from lethe_ray.methods.one_shot.ft import FineTune
from lethe_ray.methods.one_shot.lethevit import LetheViT, contrastive_loss
from lethe_ray.models.attention import outputs_and_patch_scores
from lethe_ray.training.context import Context


def test_the_loss_of_a_hand_worked_case():
    # Row 1: cosines 3/5 and 4/5, so -log(e^1.2 / (e^1.2 + e^1.6)) = log(1 + e^0.4) = 0.913015.
    # Row 2: cosines 1 and -1, so log(1 + e^-4) = 0.018150.
    anchor = torch.tensor([[3.0, 4.0], [0.0, 2.0]])
    positive = torch.tensor([[7.0, 0.0], [0.0, 5.0]])
    negative = torch.tensor([[0.0, 0.5], [0.0, -1.0]])
    assert contrastive_loss(anchor, positive, negative, tau=0.5).item() == pytest.approx(0.465583, abs=1e-6)


def test_the_loss_stays_finite_where_the_exponentials_would_overflow():
    anchor = torch.tensor([[1.0, 0.0]])
    assert contrastive_loss(anchor, -anchor, anchor, tau=1e-4).item() == pytest.approx(2e4)


def test_defaults_are_the_papers():
    method = LetheViT(lr=0.02)
    assert (method.optimizer, method.batch_size, method.mask_ratio, method.tau) == ("sgd", 128, 0.05, 0.07)
    assert (method.epochs, method.cl_epochs, method.cl_lr, method.cl_optimizer) == (10, 2, 0.02, "sgd")
    assert (FineTune().epochs, FineTune().optimizer) == (10, "sgd")


@pytest.mark.parametrize("contrast", ["logits", "features"])
def test_algorithm_1_written_out_image_by_image(contrast):
    """Two contrastive steps would show an Original that moved with the model. The forget set is under a batch."""
    model, forget, retain = build_model(), random_images(3), random_images(5, seed=1)
    original, expected = copy.deepcopy(model).eval(), copy.deepcopy(model)

    def output(model, image):
        tokens = model.network.forward_features((image - model.mean) / model.std)
        return model(image)[0] if contrast == "logits" else tokens[0, 0]

    for _ in range(2):
        losses = []
        for image in (forget.pixels / 255).split(1):
            with torch.no_grad():
                row, column = divmod(int(outputs_and_patch_scores(original, image)[1].argmax()), 2)
                masked = image.clone()
                masked[..., 4 * row : 4 * row + 4, 4 * column : 4 * column + 4] = 0
                targets = output(original, masked), output(original, image)
            anchor = output(expected, image)
            near, far = (torch.exp(anchor @ target / anchor.norm() / target.norm() / 0.2) for target in targets)
            losses.append(-torch.log(near / (near + far)))
        descend(expected, sum(losses) / 3, rate=0.03)
    descend(expected, F.cross_entropy(expected(retain.pixels / 255), retain.labels), rate=0.1)

    method = LetheViT(epochs=3, cl_epochs=2, cl_lr=0.03, lr=0.1, mask_ratio=0.3, tau=0.2, momentum=0, weight_decay=0)
    context = Context(0)
    method.model_copy(update={"contrast": contrast}).unlearn(model, forget, retain, context)
    torch.testing.assert_close(weights_of(model), weights_of(expected), atol=1e-5, rtol=1e-4)
    assert {name: [epoch for epoch, _ in points] for name, points in context.curves.items()} == {
        "loss/contrastive": [1, 2],
        "loss/cross_entropy": [3],
    }
    assert context.curves["loss/contrastive"][0][1] > math.log(2)  # at first the model is its own negative


def test_the_contrastive_phase_has_its_own_optimizer():
    model = build_model()
    before = weights_of(model)
    method = LetheViT(epochs=1, cl_epochs=1, cl_optimizer="adam", cl_lr=0.01, mask_ratio=0.5, weight_decay=0)
    method.unlearn(model, random_images(4), random_images(1), Context(0))
    assert (weights_of(model) - before).abs().median() == pytest.approx(0.01, rel=0.01)  # Adam's first step is its rate


def test_ft_learns_from_the_retain_set_alone():
    model, retain = build_model(), random_images(5, seed=1)
    expected = copy.deepcopy(model)
    descend(expected, F.cross_entropy(expected(retain.pixels / 255), retain.labels), rate=0.1)
    FineTune(epochs=1, lr=0.1, weight_decay=0).unlearn(model, random_images(3), retain, Context(0))
    torch.testing.assert_close(weights_of(model), weights_of(expected))


@pytest.mark.parametrize("change", [{"fill": "gaussian"}, {"mask": "random"}, {"mask": "hint"}])
def test_each_ablation_reaches_the_loss(change):
    def first_loss(**options):
        context = Context(0)
        method = LetheViT(epochs=1, cl_epochs=1, mask_ratio=0.5, **options)
        method.unlearn(build_model(), random_images(8), random_images(1), context)
        assert list(context.curves) == ["loss/contrastive"]  # CL only
        return context.curves["loss/contrastive"][0][1]

    assert first_loss(**change) == first_loss(**change) != first_loss()


def test_a_hint_mask_that_hides_nothing_is_refused_and_idle_hints_are_named():
    meta_model = build_model().to("meta")
    with pytest.raises(BadValue, match="mask_ratio: a hint mask shows 1 of the 1 masked patches again"):
        LetheViT(mask="hint", mask_ratio=0.25).check(meta_model)
    with pytest.raises(BadValue, match="hints: a hint mask shows 3 of the 2"):
        LetheViT(mask="hint", mask_ratio=0.5, hints=3).check(meta_model)
    assert LetheViT(mask_ratio=0.5, hints=1).check(meta_model) == "hints has no effect where mask is attention."
