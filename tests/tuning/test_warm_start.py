"""Searches that start from earlier sweeps."""

import shutil

import pytest
from support import run_here, session_of, tiny_sweep

from lethe_ray import InputError
from lethe_ray.report.preview import preview
from lethe_ray.report.verdict import verdict

RANGE = "lr: {min: 1e-3, max: 0.3, log: true}"
SEARCH = "seeds.final=[]", "search.objectives={kl_test: min}"


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    storage = tmp_path_factory.mktemp("earlier")
    methods = f"methods={{other_label: {{type: ft, epochs: 1, {RANGE}}}}}"
    session, _ = run_here(tiny_sweep(storage, "name=earlier", methods, *SEARCH, "search.trials=8", "seeds.search=[5]"))
    runs = [record for record in session.scheduler.records.values() if record.trial]
    return storage, [run.params["lr"] for run in sorted(runs, key=lambda run: run.metrics["kl_test"])]


def test_the_best_earlier_options_in_range_come_first_within_the_budget_and_the_report_says_so(earlier, tmp_path):
    storage, ranked = shutil.copytree(earlier[0], tmp_path / "runs"), earlier[1]
    low = sorted(ranked)[2]
    methods = f"methods={{ft: {{epochs: 2, lr: {{min: {low}, max: 0.3}}}}, ga: {{epochs: 1, {RANGE}}}}}"
    settings = methods, *SEARCH, "search.trials=4"
    planned = "\n".join(preview(session_of(warm := tiny_sweep(storage, *settings, "search.start_from=[earlier]"))))
    session, _ = run_here(warm)
    key = session.manifest.scenarios[0].key
    ft, ga = ([one.runs[0].params for one in session.scheduler.results.trials(key, name)] for name in ("ft", "ga"))
    assert [(one["lr"], one["epochs"]) for one in ft[:3]] == [(lr, 2) for lr in ranked if lr >= low][:3]
    assert len(ft) == len(ga) == 4
    assert f'ft spends 3 trials of its budget on earlier options:\n    from earlier: {{"lr": {ft[0]["lr"]}}}' in planned
    assert "ga starts afresh: no earlier trial of the type ga" in planned

    shutil.rmtree(storage / "earlier")
    run_here(warm | {"search": warm["search"] | {"trials": 5}})
    said = [
        line for line in verdict(session_of(tiny_sweep(storage, *settings)).scheduler.results, key) if "took" in line
    ]
    assert said == ["ft took the options of 3 trials from earlier, so it has had more tuning than its budget shows."]
    for name in ("tables.md", "tables.tex"):
        assert (storage / "tiny" / name).read_text().count(said[0]) == 2  # the results and the divergences


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            ["search.start_from=[erlier]"],
            r"start_from.*must name a sweep in the same storage: .*Did you mean 'earlier'",
        ),
        (["search.start_from=[runs/earlier]"], "Did you mean 'earlier'"),
        (["search.start_from=[tiny]"], "is this sweep"),
        (["search.start_from=[earlier]", "seeds.final=[4, 5]"], "searched on seed 5"),
    ],
)
def test_bad_search_settings_are_refused(earlier, changes, words):
    with pytest.raises(InputError, match=words):
        session_of(tiny_sweep(earlier[0], *changes)).begin()


def test_a_dry_run_notes_an_absent_sweep_and_the_defaults_keep_their_place_in_a_small_budget(earlier):
    assert "never holds no sweep" in preview(session_of(tiny_sweep(earlier[0], "search.start_from=[never]")))[-1]
    settings = f"methods={{ft: {{{RANGE}}}}}", "search.start_from=[earlier]", *SEARCH
    starts = [session_of(tiny_sweep(earlier[0], *settings, f"search.trials={count}")).warm_start for count in (1, 2)]
    assert [[one.point["lr"] for one in start.points["ft"]] for start in starts] == [[], earlier[1][:1]]


def test_the_table_across_scenarios_says_so_too(earlier, tmp_path):
    storage = shutil.copytree(earlier[0], tmp_path / "runs")
    settings = f"methods={{ft: {{epochs: 1, {RANGE}}}}}", *SEARCH, "search.trials=3", "search.start_from=[earlier]"
    run_here(tiny_sweep(storage, *settings, "matrix={scenario.forget.fraction: [0.1, 0.2]}"))
    across = next(line for line in (storage / "tiny/tables.tex").read_text().splitlines() if "all scenarios" in line)
    assert across.count("ft took the options of 2 trials from earlier") == 1
