import pytest

from lethe_ray.report.verdict import verdict

LIKE_RETRAIN = {"image_gap": 10, "image_shift": 0, "shuffle_gap": 33, "forget_acc": 60, "relearned_acc": 62}


def said(book, control=None, **changes):
    for name in ("original", "retrain", "retrain_again"):
        book.confirm(name, 1, 1, **LIKE_RETRAIN)
    methods = {"honest": {}, "suspect": changes} | ({"control": {"image_gap": control}} if control else {})
    for place, (name, own) in enumerate(methods.items()):
        book.add(name, 0, avg_gap=1, seconds=1)
        book.confirm(name, 9 - 4 * place, 9 - 4 * place, number=0, **LIKE_RETRAIN | own)
    types = [
        {"label": name, "type": "shuffle_control" if name == "control" else "ft", "searched": {}} for name in methods
    ]
    return verdict(book.results(methods=types), "s")


@pytest.mark.parametrize(
    ("changes", "flag"),
    [
        ({"image_gap": 31}, "no better than breaking images at random (image_gap 33.00), image by image: suspect (31"),
        ({"image_gap": 30}, None),
        ({"image_gap": 25, "control": 26}, "no better than control, image by image: suspect (25.00)."),
        ({"image_gap": 24, "control": 26}, None),
        ({"image_shift": -6}, "forgetting too much, which can give the images away too: suspect (image_shift -6.0"),
        ({"forget_acc": 54}, "too: suspect (forget_acc 54.0 against 60.0)."),
        ({"forget_acc": 56, "image_shift": -4, "relearned_acc": 66}, None),
        ({"relearned_acc": 68}, "after relearning on retain: suspect (relearned_acc 68.0 against 62.0)."),
    ],
)
def test_a_winner_is_flagged_whatever_its_average_gap(book, changes, flag):
    sentences = said(book, **changes)
    assert sentences[0].startswith("suspect is best")  # and never the control, whose AG is lower still
    assert [flag in text for text in sentences if text.startswith("Flagged")] == [True] * bool(flag)


@pytest.mark.parametrize(("gap", "words"), [(12, "is caught by its image_gap of 12.00"), (10.5, "is not caught here")])
def test_the_verdict_says_whether_the_control_was_caught(book, gap, words):
    assert words in " ".join(said(book, control=gap))


@pytest.mark.parametrize(("shuffle_gap", "blind"), [(33, False), (49, True)])
def test_the_verdict_says_where_image_gap_is_blind(book, monkeypatch, shuffle_gap, blind):
    monkeypatch.setitem(LIKE_RETRAIN, "shuffle_gap", shuffle_gap)
    assert ("cannot tell hidden from forgotten" in " ".join(said(book))) == blind
