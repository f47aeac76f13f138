"""Work that a sweep spares its workers."""

import random
from dataclasses import replace

import pytest
from support import run_here, session_of, tiny_sweep

from lethe_ray import load_results
from lethe_ray.scenarios.base import Outcome
from lethe_ray.scenarios.one_shot.scenario import OneShot
from lethe_ray.tuning.jobs import RunMethod
from lethe_ray.tuning.results import SweepResults


@pytest.mark.parametrize(("slots", "final"), [(1, "[1, 2]"), (3, "[1, 2]"), (2, "[]")])
def test_a_configuration_under_two_labels_runs_once_and_both_are_exported(tmp_path, slots, final):
    entry = "{type: ft, epochs: 1, lr: {values: [0.01, 0.1]}}"
    sweep = tiny_sweep(tmp_path, f"methods={{a: {entry}, b: {entry}}}", f"seeds.final={final}", "search.sampler=grid")
    runs = [job for job in run_here(sweep, slots=slots)[1] if isinstance(job, RunMethod)]
    assert sum(not job.earlier_costs for job in runs) == (4 if final == "[1, 2]" else 2)
    assert sum(bool(job.earlier_costs) for job in runs) == 1  # for the weights of the label that has only a copy

    trials = load_results(tmp_path / "tiny").trials.sort_values(["phase", "seed", "trial"])
    a, b = (trials[trials.method == label].drop(columns=["method", "record"]).to_csv(index=False) for label in "ab")
    assert a == b
    assert len({(tmp_path / "tiny/best" / label / "model.safetensors").read_bytes() for label in "ab"}) == 1
    assert run_here(sweep)[1] == []


def test_the_leader_kept_from_run_to_run_is_the_winner_of_all_the_records(tmp_path):
    search = "search={sampler: random, trials: 8, objectives: {avg_gap: min}, require: {test_acc: {min: 1}}}"
    sweep = tiny_sweep(
        tmp_path, "methods={ft: {lr: {min: 0.01, max: 0.1}}}", "seeds={search: [0, 1], final: []}", search
    )
    session, draw, records, leaders = session_of(sweep), random.Random(0), {}, set()
    (search,) = session.scheduler.searches.values()
    configs = [search.propose() for _ in range(8)]
    for _ in range(300):  # runs come again too, with other figures, as when one is repeated on other hardware
        job = RunMethod(search.scenario, draw.randrange(2), "search", draw.choice(configs), {}, False, {})
        good = Outcome("ok", {"avg_gap": draw.randrange(4), "test_acc": draw.randrange(4)})
        records[job.id] = job.record(draw.choice([good, good, good, Outcome("diverged")]), session.scheduler.context)
        search.add(records[job.id])
        winner = SweepResults(session.manifest, records.values()).winner(search.scenario, "ft")
        assert search.best == winner
        assert not any(map(search.is_beaten, winner.runs if winner else ()))
        leaders.add(winner and winner.id)
    assert len(leaders) > 5


def test_a_trial_that_leads_again_after_losing_its_weights_is_exported(tmp_path, monkeypatch):
    """As on a GPU, where a run that is repeated for its weights may come out worse."""
    gaps, usual = {0.01: iter([1.0, 1.2]), 0.1: iter([1.1, 1.1])}, OneShot.run

    def run(self, method, *arguments):
        outcome = usual(self, method, *arguments)
        return replace(outcome, metrics=outcome.metrics | {"avg_gap": next(gaps[method.lr])})

    monkeypatch.setattr(OneShot, "run", run)
    methods = "methods={a: {type: ft, epochs: 1, lr: 0.01}, b: {type: ft, epochs: 1, lr: {values: [0.01, 0.1]}}}"
    run_here(tiny_sweep(tmp_path, methods, "search.sampler=grid", "seeds.final=[]"))
    assert load_results(tmp_path / "tiny").summary.set_index("method").avg_gap["b"] == 1.1
    assert (tmp_path / "tiny/best/b/model.safetensors").exists()
