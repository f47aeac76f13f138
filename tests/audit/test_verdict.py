import pytest

from lethe_ray.audit.verdict import Evidence

CLEAN = {"forget_acc": 50, "unseen_acc": 50, "relearned_acc": 50, "relearned_unseen_acc": 50, "percentile": 0.5}


def word(changes, count=100, target="retrain", original=100, classes=False):
    rows = [CLEAN | {"model": "original", "forget_acc": original}, CLEAN | {"model": "ft"} | changes]
    rows += [CLEAN | {"model": target, "probe_acc": 70}] * bool(target)
    return Evidence(count, count, count, classes, target).verdicts(rows)["ft"].word


@pytest.mark.parametrize("target", ["retrain", None])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"forget_acc": 63, "relearned_acc": 63, "auc": 0.57}, "passed"),  # two standard errors are 14 points
        ({"forget_acc": 65}, "remembers"),
        ({"relearned_acc": 78, "relearned_unseen_acc": 46}, "remembers"),
        ({"auc": 0.59}, "remembers"),
        ({"percentile": 0.6}, "remembers"),
        ({"forget_acc": 35}, "forgot_too_much"),
        ({"forget_acc": 35, "relearned_acc": 90}, "remembers"),
    ],
)
def test_any_sign_decides(changes, expected, target):
    assert word(changes, target=target) == expected


def test_nothing_passes_on_few_images_or_where_the_original_would():
    assert (word({}, count=29), word({}, original=50)) == ("inconclusive", "inconclusive")


def test_a_class_that_is_still_in_the_features_is_remembered():
    assert [word({"probe_acc": found}, classes=True) for found in (80, 90)] == ["passed", "remembers"]
    gone = {"forget_acc": 0, "relearned_acc": 0, "probe_acc": 90}
    assert word(gone, target=None, classes=True) == "inconclusive"
