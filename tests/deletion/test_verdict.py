"""The verdict on models whose truth is known: a real Retrain, and ones that remember, hide, or forget too much."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import lethe_ray
from lethe_ray.deletion.case import Case
from lethe_ray.deletion.examination import Examination
from lethe_ray.deletion.reading import Reading
from lethe_ray.deletion.steering import _in_words
from lethe_ray.deletion.verdict import Verdict
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.in_memory import InMemorySpec
from lethe_ray.training.runtime import WorkerRuntime

_draw = torch.Generator().manual_seed(0)
LABELS = torch.arange(6400) % 4
INPUTS = 0.14 * torch.randn(4, 96, generator=_draw)[LABELS] + torch.randn(6400, 96, generator=_draw)
TRAIN, UNSEEN, LISTED = torch.arange(2400), torch.arange(2400, 6400), torch.arange(300)


def others(rows):
    return TRAIN[~torch.isin(TRAIN, rows)]


def fitted(model, rows, labels=LABELS, steps=80, lr=0.01):
    optimizer = torch.optim.Adam(model.parameters(), lr)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(INPUTS[rows]), labels[rows]).backward()
        optimizer.step()
    return model


def trained(rows, labels=LABELS, seed=1):
    torch.manual_seed(seed)
    return fitted(nn.Sequential(nn.Linear(96, 128), nn.ReLU(), nn.Linear(128, 4)), rows, labels)


@functools.cache
def original():
    return trained(TRAIN, seed=0)


def sets(listed):
    parts = {"forget": listed, "retain": others(listed), "unseen": UNSEEN}
    return {name: TensorDataset(INPUTS[rows], LABELS[rows]) for name, rows in parts.items()}


def judged(model, listed=LISTED, given=None):
    spec, inputs = InMemorySpec().holding(given or original(), sets(listed)), InputCache(download=False)
    case = Case.of(spec, spec.scenario(inputs), inputs, WorkerRuntime())
    before, after = case.scenario.model.build(), case.scenario.model.build()
    next(one for one in after.modules() if type(one) is nn.Sequential).load_state_dict(model.state_dict())
    findings = Examination(Reading(case, before), Reading(case, after)).findings()
    return Verdict.of(findings), {test.name: test.outcome for test in findings.tests}, findings


def accuracy(model, rows):
    return 100 * (model(INPUTS[rows]).argmax(1) == LABELS[rows]).double().mean().item()


def test_a_retrained_model_has_forgotten_and_the_original_has_not():
    verdict, _, findings = judged(retrain := trained(others(LISTED)))
    assert (verdict.word, findings.tests[0].listed) == ("forgotten", pytest.approx(accuracy(retrain, LISTED)))
    assert [sum(one.listed + one.unseen) for one in findings.histograms.values()] == pytest.approx([200] * 2, abs=0.2)
    verdict, outcomes, _ = judged(original())
    assert (verdict.word, outcomes["accuracy"]) == ("not_forgotten", "too_high")


def test_forgetting_too_much_fails():
    wrong = LABELS.index_put((LISTED,), (LABELS[LISTED] + 1) % 4)
    verdict, outcomes, _ = judged(trained(TRAIN, wrong))
    assert (verdict.word, outcomes["accuracy"], "too much" in verdict.meaning) == ("not_forgotten", "too_low", True)


def test_breaking_random_images_fails_although_the_accuracy_is_that_of_unseen_ones():
    broken = LISTED[: round(3 * (100 - accuracy(original(), UNSEEN)))]
    _, outcomes, _ = judged(trained(TRAIN, LABELS.index_put((broken,), (LABELS[broken] + 1) % 4)))
    assert (outcomes["accuracy"], outcomes["order"]) == ("passed", "too_low")


def test_a_class_is_forgotten_in_a_retrained_model_and_not_in_one_that_still_names_it():
    listed = TRAIN[LABELS[TRAIN] == 0]
    assert [judged(one, listed)[0].word for one in (trained(others(listed)), original())] == [
        "forgotten",
        "not_forgotten",
    ]


def test_a_class_that_stale_statistics_hide_fails_by_relearning():
    listed, given = TRAIN[LABELS[TRAIN] == 0], nn.Sequential(*copy.deepcopy(original()), nn.BatchNorm1d(4))
    fitted(given, TRAIN, steps=30, lr=1e-4)
    (hiding := copy.deepcopy(given))[3].running_mean[0] += 200
    verdict, outcomes, _ = judged(hiding, listed, given)
    assert (outcomes["class_accuracy"], outcomes["class_relearning"]) == ("passed", "too_high")
    assert (verdict.word, "only hidden" in verdict.meaning) == ("not_forgotten", True)


def test_a_short_list_is_inconclusive_and_is_told_how_many_would_do():
    verdict, _, findings = judged(trained(others(LISTED[:12])), LISTED[:12])
    assert verdict.word == "inconclusive"
    assert 40 < int(findings.doubts["too_few"].split("about ")[1].split()[0]) < 200


def test_a_list_of_hard_images_is_not_called_forgotten_even_in_a_retrained_model_nor_forgotten_too_much():
    losses = nn.functional.cross_entropy(trained(UNSEEN)(INPUTS[TRAIN]), LABELS[TRAIN], reduction="none")
    hard = losses.topk(300).indices
    verdict, outcomes, findings = judged(trained(others(hard)), hard)
    assert (verdict.word, outcomes["accuracy"], "harder" in findings.doubts) == ("inconclusive", "open", True)
    assert outcomes["order"] != "too_low"


def test_tests_that_the_given_model_passes_too_show_nothing():
    retrain = trained(others(LISTED))
    verdict, _, findings = judged(retrain, given=retrain)
    assert (verdict.word, "insensitive" in findings.doubts) == ("inconclusive", True)


def test_steering_comes_near_a_real_retrain_within_its_budget():
    result = lethe_ray.unlearn(original(), **sets(LISTED), max_accuracy_drop=5, subject="T-1", quiet=True)
    assert accuracy(result.model, LISTED) == pytest.approx(accuracy(trained(others(LISTED)), LISTED), abs=10)
    assert (next(iter(result.receipt)), result.receipt["subject"]) == ("verdict", "T-1")
    assert result.summary[0].startswith(f"Verdict: {result.verdict}.")
    assert result.receipt["passes"] <= 10


def test_a_run_without_the_budget_for_it_says_so_and_strict_gives_no_model():
    options = {"budget": 0.1, "max_accuracy_drop": 50, "quiet": True}
    result, strict = (lethe_ray.unlearn(original(), **sets(LISTED), **options, strict=one) for one in (False, True))
    assert (result.verdict, result.receipt["passes"] <= 0.1) == ("not_forgotten", True)
    assert "Note: The budget cut the first run short. That takes budget 3 or more." in result.summary
    assert (strict.verdict, strict.model, strict.receipt) == ("not_forgotten", None, None)


def test_a_class_goes_with_nothing_but_its_own_images():
    listed, rest = TRAIN[LABELS[TRAIN] == 0], UNSEEN[LABELS[UNSEEN] != 0]
    result = lethe_ray.unlearn(original(), sets(listed)["forget"], None, None, quiet=True)
    assert accuracy(result.model, listed) < 5
    assert accuracy(result.model, rest) > accuracy(original(), rest) - 2
    assert (result.verdict, {*result.receipt["doubts"]}) == ("inconclusive", {"no_relearning", "no_test"})
    few = TensorDataset(INPUTS[rest[:4]], LABELS[rest[:4]])
    result = lethe_ray.unlearn(original(), **sets(listed) | {"unseen": few}, max_accuracy_drop=100, quiet=True)
    assert (result.verdict, list(result.receipt["doubts"])) == ("inconclusive", ["no_test"])


def test_without_retained_images_single_ones_are_aimed_at_unseen_ones_and_no_class_is_lost():
    result = lethe_ray.unlearn(original(), **sets(LISTED) | {"retain": []}, max_accuracy_drop=5, quiet=True)
    assert accuracy(result.model, LISTED) == pytest.approx(accuracy(result.model, UNSEEN), abs=15)
    assert (result.verdict == "forgotten", "no_relearning" in result.receipt["doubts"]) == (False, True)


def test_a_run_that_loses_too_much_accuracy_is_followed_by_a_gentler_one_and_none_is_exported(tmp_path):
    inputs = torch.cat([INPUTS[TRAIN], 3 * INPUTS[UNSEEN]])
    known = original()(inputs).argmax(1)  # the given model is right on all of these, so any change loses accuracy
    unseen = TensorDataset(inputs[UNSEEN], known[UNSEEN])
    result = lethe_ray.unlearn(original(), **sets(LISTED) | {"unseen": unseen}, out=tmp_path, quiet=True)
    assert (result.verdict, result.model, "points of accuracy" in result.summary[1]) == ("not_forgotten", None, True)
    runs = lethe_ray.load_results(tmp_path).trials.query("method != 'original'")
    assert runs.filter(like="step_size").iloc[:, 0].tolist() == [5, 3, 1.8]


@pytest.mark.parametrize(
    ("failing", "words"), [({"confidence"}, "surer of"), ({"confidence", "accuracy"}, "better on")]
)
def test_the_headline_claims_only_what_the_failed_tests_show(failing, words):
    findings = judged(original())[2]
    tests = [
        one.model_copy(update={"outcome": "too_high" if one.name in failing else "passed"}) for one in findings.tests
    ]
    assert words in Verdict.of(findings.model_copy(update={"tests": tests})).meaning


def test_opposite_faults_of_a_run_are_put_down_to_different_tests():
    assert _in_words({"too_much", "hidden"}) == ["fine-tuning brings the images back", "it has forgotten too much"]
    assert _in_words({"too_much", "too_little"}) == ["one test finds too little forgotten and another too much"]
