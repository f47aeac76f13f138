import pytest

from lethe_ray.deletion.search import Search

LEADING, FORMER = ["mimic", "neggrad_plus", "qmul"], ["ft", "salun", "ga_ft"]


@pytest.mark.parametrize(
    ("trials", "overrides", "searches"),
    [
        (None, [], False),
        (None, ["resources.runner=local", "resources.precision=bf16", "scenario.augment=true"], False),
        (2, [], True),
        (None, {"methods.salun": None}, True),
        (None, ["search.sampler=random"], True),
        (None, ["resources.workers_per_trial=2"], True),
        (None, ["resources={runner: train}"], True),
    ],
)
def test_only_what_needs_a_search_gets_one(tmp_path, trials, overrides, searches):
    assert Search(tmp_path, {}, trials, 2, overrides, {}).is_wanted == searches


@pytest.mark.parametrize(
    ("overrides", "begun_with", "methods"),
    [
        ([], [], LEADING),
        (["methods.qmul=null"], ["ft"], LEADING[:2]),
        ([], FORMER, FORMER),
        (["methods.salun=null"], [], ["ft", "ga_ft"]),
        (["methods.ft.epochs=2", "methods.qmul=null"], [], [*LEADING[:2], "ft"]),
    ],
)
def test_an_earlier_releases_command_or_folder_keeps_its_methods(tmp_path, overrides, begun_with, methods):
    assert list(Search(tmp_path, {}, 2, 2, overrides, {}).sweep(1000, None, 1, begun_with).values["methods"]) == methods
