import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from lethe_ray.evaluation.mia import Attack
from lethe_ray.evaluation.one_shot import Predictions, divergences, gap_without_retrain, gaps_to_retrain, measure


def row(*values):
    return dict(zip(["forget_acc", "retain_acc", "test_acc", "mia"], values, strict=True))


@pytest.mark.parametrize(
    ("figures", "printed"),
    [
        pytest.param((80.90, 94.09, 75.04, 37.60), 2.79, id="LetheViT"),
        pytest.param((86.55, 96.48, 75.76, 30.93), 6.29, id="FT"),
        pytest.param((93.40, 93.27, 77.46, 22.90), 9.05, id="GA"),
        pytest.param((84.05, 95.18, 75.66, 35.79), 4.15, id="SalUn"),
        pytest.param((67.67, 68.82, 63.03, 45.67), 12.80, id="9CL + 1FT"),
        pytest.param((0.65, 0.54, 0.56, 2.07), 70.34, id="2CL only"),
    ],
)
def test_avg_gap_of_the_papers_rows_for_deit_tiny(figures, printed):
    retrain = row(76.53, 91.65, 76.92, 40.06)
    assert gaps_to_retrain(row(*figures), retrain)["avg_gap"] == pytest.approx(printed, abs=0.0051)


def test_the_two_halves_of_the_gap():
    gaps = gaps_to_retrain(row(90, 95, 70, 10), row(80, 99, 72, 30))
    assert gaps == {"avg_gap": 9, "forget_gap": 15, "utility_gap": 3}


def test_confidence_is_the_probability_of_the_true_class():
    found = Predictions.of(torch.tensor([[1.0, 3.0], [9.0, 1.0]]).log(), torch.tensor([0, 0]))
    assert found.confidence == pytest.approx([0.25, 0.9])
    assert found.accuracy == 50


def test_the_attack_is_saluns_svc():
    draw = np.random.RandomState(0)
    members, others, forget = draw.beta(8, 1, 300), draw.beta(2, 1, 300), draw.beta(3, 1, 200)
    theirs = SVC(C=3, gamma=1.0).fit(np.r_[members, others][:, None], [1] * 300 + [0] * 300)
    called_unseen = Attack(members, others, seed=0).calls_unseen(forget)
    assert called_unseen.tolist() == (theirs.predict(forget[:, None]) == 0).tolist()
    assert 0.1 < called_unseen.mean() < 0.9


def test_the_attacks_members_are_balanced_and_drawn_from_all_of_a_sorted_set():
    members = np.r_[np.full(100, 0.1), np.full(2000, 0.9)]
    assert Attack(members, np.full(100, 0.5), seed=0).calls_unseen(np.array([0.5, 0.9])).tolist() == [True, False]


def predictions(labels, confidences):
    return Predictions(np.array(labels), np.array(confidences) > 0.5, np.array(confidences, float))


RETAIN = predictions([0, 1] * 20, [1.0] * 40)
HELD_OUT = predictions([0] * 20 + [1] * 20, [0.0] * 20 + [1.0] * 10 + [0.0] * 10)


def test_mia_is_the_share_of_the_forget_set_that_looks_unseen():
    found = measure(predictions([0] * 4, [1, 1, 1, 0]), RETAIN, HELD_OUT, seed=0)
    assert found.metrics == row(75, 100, 25, 25)


def test_holdout_gap_compares_with_unseen_images_of_the_same_classes():
    found = measure(predictions([1] * 4, [1, 1, 1, 0]), RETAIN, HELD_OUT, seed=0)
    assert found.unseen == {"forget_acc": 50, "mia": 50}
    # 25 off in FA and in MIA, 8 lost in TA, and RA gained, which is no fault.
    assert gap_without_retrain(found, row(100, 90, 33, 0)) == {"holdout_gap": (25 + 25 + 8 + 0) / 4}


def test_a_whole_class_should_be_neither_recognised_nor_taken_for_a_member():
    assert measure(predictions([2], [1]), RETAIN, HELD_OUT, seed=0).unseen == {"forget_acc": 0, "mia": 100}


def test_there_is_no_holdout_gap_without_a_basis():
    found = measure(predictions([1], [1]), RETAIN, predictions([0, 0], [1, 0]), seed=0)
    assert gap_without_retrain(found, row(100, 100, 100, 0)) == {}


def test_divergences_of_a_hand_worked_case():
    # Row 1: p = (1/2, 1/2) and q = (1/4, 3/4), so KL = ln(4/3) / 2 = 0.143841 and JS = 0.033822. Row 2 agrees.
    retrain, model = torch.tensor([[0.5, 0.5], [0.9, 0.1]]).log(), torch.tensor([[0.25, 0.75], [0.9, 0.1]]).log() + 3
    found = divergences({"test": model}, {"test": retrain})
    assert found == pytest.approx({"kl_test": 0.143841 / 2, "js_test": 0.033822 / 2}, abs=1e-6)


def test_a_confident_disagreement_has_a_finite_divergence():
    found = divergences({"test": torch.tensor([[-900.0, 0]])}, {"test": torch.tensor([[0.0, -900]])})
    assert found == pytest.approx({"kl_test": 900, "js_test": np.log(2)})


@pytest.mark.parametrize("shapes", [(8, 1, 2, 1), (30, 0.1, 1, 0.2), (2, 2, 0.5, 3)])
def test_the_binned_attack_is_within_a_tenth_of_a_point_of_the_exact_one(shapes):
    draw = np.random.RandomState(0)
    members, others, forget = draw.beta(*shapes[:2], 2000), draw.beta(*shapes[2:], 2000), draw.beta(*shapes[2:], 5000)
    exact = SVC(C=3, gamma="auto").fit(np.r_[members, others][:, None], [1] * 2000 + [0] * 2000)
    differs = Attack(members, others, seed=0).calls_unseen(forget) != (exact.predict(forget[:, None]) == 0)
    assert differs.mean() <= 0.001
