import math
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lethe_ray.config.space import Space
from lethe_ray.methods.one_shot.ft import FineTune
from lethe_ray.methods.one_shot.lethevit import LetheViT
from lethe_ray.storage.records import Limit
from lethe_ray.tuning.study import Study

SAMPLERS = ["tpe", "nsga2", "random", "grid"]


def search(space, sampler, budget, score, seed=0, require=None):
    study = Study(space, sampler, budget, {"gap": "min"}, require or {}, seed)
    points = []
    while len(points) < budget and (point := study.ask()) is not None:
        points.append(point)
        metrics = score(point)
        study.tell(point, "ok" if metrics else "diverged", metrics)
    return points


def test_a_stepped_range_has_exact_values_and_both_ends():
    space = Space.parse(
        LetheViT, {"mask_ratio": {"min": 0.1, "max": 0.4, "step": 0.1}, "cl_epochs": {"min": 1, "max": 2}}
    )
    found = sorted((point["mask_ratio"], point["cl_epochs"]) for point in space.grid())
    assert found == [(ratio, epochs) for ratio in (0.1, 0.2, 0.3, 0.4) for epochs in (1, 2)]


def test_a_real_option_with_whole_ends_is_still_continuous():
    assert Space.parse(FineTune, {"weight_decay": {"min": 0, "max": 1}}).size == math.inf


def test_cl_lr_follows_a_searched_lr():
    assert Space.parse(LetheViT, {"lr": {"min": 0.1, "max": 1}}).build({"lr": 0.5}).cl_lr == 0.5


@st.composite
def entries(draw):
    low = draw(st.integers(1, 20))
    rate = draw(st.floats(1e-6, 1))
    dimensions = {
        "epochs": {"min": low, "max": low + 2 * draw(st.integers(0, 3)), "step": 2},
        "batch_size": {"min": low, "max": low * draw(st.integers(1, 4)), "log": True},
        "momentum": {"min": low / 100, "max": (low + 5 * draw(st.integers(1, 4))) / 100, "step": 0.05},
        "lr": {"min": rate, "max": rate * draw(st.floats(1.5, 100)), "log": draw(st.booleans())},
        "optimizer": {"values": draw(st.lists(st.sampled_from(["sgd", "adam", "adamw"]), min_size=1, unique=True))},
    }
    return {name: dimensions[name] for name in draw(st.lists(st.sampled_from(list(dimensions)), unique=True))}


@settings(max_examples=60)
@given(entries(), st.sampled_from(SAMPLERS), st.integers(0, 9))
def test_proposals_lie_in_the_space_never_repeat_and_exhaust_a_small_one(entry, sampler, seed):
    space = Space.parse(FineTune, {name: entry[name] for name in entry if (name, sampler) != ("lr", "grid")})
    points = search(space, sampler, 12, lambda point: {"gap": len(str(point))}, seed)
    assert len({str(sorted(point.items())) for point in points}) == len(points) == min(12, space.size)
    for point in points:
        assert space.locate(space.build(point).model_dump()) == point
        for name, value in point.items():
            assert (
                value in entry[name]["values"]
                if name == "optimizer"
                else entry[name]["min"] <= value <= entry[name]["max"]
            )


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_defaults_are_the_first_trial_if_they_lie_in_the_space(sampler):
    entry = {"cl_epochs": {"min": 1, "max": 9}, "tau": {"min": 0.01, "max": 0.5, "step": 0.01}}
    first = search(Space.parse(LetheViT, entry), sampler, 1, lambda point: {"gap": 0})
    assert first == [{"cl_epochs": 2, "tau": 0.07}]
    assert Space.parse(LetheViT, entry | {"cl_epochs": {"min": 3, "max": 9}}).default_point() is None


RATES = Space.parse(FineTune, {"lr": {"min": 1e-8, "max": 1, "log": True}})


def later_exponents(sampler, score, require=None):
    runs = [search(RATES, sampler, 40, score, seed, require)[20:] for seed in range(3)]
    return [math.log10(point["lr"]) for points in runs for point in points]


@pytest.mark.parametrize("sampler", ["tpe", "nsga2"])
def test_a_sampler_homes_in_where_random_search_does_not(sampler):
    def distance(name):
        exponents = later_exponents(name, lambda point: {"gap": abs(math.log10(point["lr"]) + 6)})
        return median(abs(exponent + 6) for exponent in exponents)

    assert distance(sampler) < 0.7 * distance("random")


def test_tpe_keeps_away_from_divergence_and_from_broken_limits():
    def score(point):
        return {"gap": -math.log10(point["lr"]), "rate": point["lr"]}

    assert median(later_exponents("tpe", score)) > -2
    assert median(later_exponents("tpe", score, {"rate": Limit(max=1e-5)})) < -4
    assert median(later_exponents("tpe", lambda point: score(point) if point["lr"] < 1e-5 else {})) < -4
