import pytest
from support import continual_sweep, plan_of, run_here, tiny_sweep

from lethe_ray import InputError
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.report.verdict import verdict


def space(entry, *more):
    return plan_of(tiny_sweep("unused", f"methods={{{entry}}}", *more)).method_specs[0].space


def test_every_method_runs_with_its_default_space(tmp_path):
    methods = {name: {"search": "default"} for name in built_in_methods(OneShotMethod)}
    settings = "search.trials=1", "seeds.final=[]", "scenario.model.args.patch_size=2", "scenario.data.train_size=60"
    session, _ = run_here(tiny_sweep(tmp_path, *settings) | {"methods": methods})
    assert all(spec.space.searched for spec in session.plan.method_specs)
    runs = {run.method: run.status for run in session.scheduler.results.records if run.trial}
    assert runs == dict.fromkeys(methods, "ok")


def test_given_options_replace_it_and_a_pretrained_model_gets_lower_rates():
    assert set(space("scrub: {search: default, rewind: true}").searched) == {"lr", "forget_epochs"}
    rates = [space("ft: {search: default}", f"scenario.model.pretrained={one}").searched["lr"] for one in (False, True)]
    assert [(rate.low, rate.high) for rate in rates] == [(1e-3, 2e-2), (5e-5, 1e-3)]
    with pytest.raises(InputError, match="has no default search space"):
        plan_of(continual_sweep("unused", "methods={er: {search: default}}"))


def test_an_edge_is_the_last_twentieth_of_a_range_unless_the_option_ends_there():
    limits = space("salun: {lr: {min: 1e-20, max: 1, log: true}, trainable_ratio: {min: 0.2, max: 1}}").inner_ranges()
    assert (limits["lr"].min, limits["lr"].max) == pytest.approx((1e-19, 0.1), abs=0, rel=1e-9)
    assert (limits["trainable_ratio"].min, limits["trainable_ratio"].max) == (pytest.approx(0.24), None)


def test_a_winner_at_an_edge_is_named(tmp_path):
    settings = "search={sampler: grid, objectives: {retain_acc: max}}", "seeds.final=[]"
    session, _ = run_here(tiny_sweep(tmp_path, *settings, "methods={ga: {lr: {min: 0.001, max: 0.301, step: 0.1}}}"))
    results = session.scheduler.results
    assert "try a wider one: ga (lr 0.001)." in " ".join(verdict(results, results.manifest.scenarios[0].key))
