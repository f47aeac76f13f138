import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from support import QUICK, continual_sweep, plan_of, scenario_of

from lethe_ray.data.images import Batch
from lethe_ray.data.tasks import Task, Tasks
from lethe_ray.methods import check_method
from lethe_ray.methods.continual.base import MNIST, Setting
from lethe_ray.methods.continual.er import ExperienceReplay
from lethe_ray.methods.continual.exact import Exact
from lethe_ray.models.networks import serialise
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.continual.task_loop import run_tasks
from lethe_ray.training import ridge
from lethe_ray.training.context import Context
from lethe_ray.training.runtime import WorkerRuntime

_digits = load_digits(n_class=6)
DIGITS = Batch(torch.tensor(_digits.images[:300, None]).float() / 16, torch.tensor(_digits.target[:300]))


def after(tasks, samples=DIGITS, **options):
    method, context = Exact.parse({"filters": 4, "grid": 3} | options), Context(0)
    learner = method.learner(Setting(tuple(samples.images.shape[1:]), 6, MNIST, "dnn1", "dnn1"), context)
    run_tasks(method, learner, Tasks(tuple(tasks)), lambda task: samples[samples.is_of(task.classes)], samples, context)
    return learner


@settings(max_examples=30)
@given(st.lists(st.tuples(st.booleans(), st.sets(st.integers(0, 5), min_size=1)), max_size=7), st.booleans())
def test_after_any_tasks_it_equals_the_model_that_met_only_the_retained_classes(drawn, on_features):
    tasks = [Task("learn", (0, 1, 2))]
    for learns, classes in drawn:
        if classes := classes if learns else classes & set(Tasks(tuple(tasks)).retained):
            tasks.append(Task("learn" if learns else "suppress", tuple(sorted(classes))))
    retained = Tasks(
        tuple(tasks := [*tasks, Task("learn", (5,)), Task("learn", (4,)), Task("suppress", (4,))])
    ).retained
    samples = Batch(DIGITS.images.flatten(1), DIGITS.labels) if on_features else DIGITS
    learner, fresh = after(tasks, samples), after([Task("learn", tuple(retained))], samples)
    assert serialise(learner.network()) == serialise(fresh.network())
    assert (sorted(learner.sums), learner.stored_bytes, learner.caveats) == (retained, fresh.stored_bytes, [])
    assert set(learner.predict(samples.images).tolist()) <= set(retained)


def test_the_head_is_the_ridge_of_the_retained_features_in_double_precision():
    network = after([Task("learn", (0, 1, 3)), Task("suppress", (1,))], filters=20).network()
    kept = DIGITS[DIGITS.is_of([0, 3])]
    features, targets = network[:-1](kept.images).double().numpy(), np.eye(6)[kept.labels][:, [0, 3]]
    head = ridge.solve(features.T @ features, targets.T @ features, targets.sum(0))
    logits = network(kept.images).numpy()
    assert logits[:, [0, 3]] == pytest.approx(features @ head.weight.T + head.bias, abs=0.02)
    assert not logits[:, [1, 2, 4, 5]].any()


def test_it_keeps_the_rules_of_a_method():
    assert check_method(Exact, {"filters": 4}) == []


def test_stored_bytes_count_the_network_with_the_sums_or_the_samples():
    scenario = scenario_of(continual_sweep("unused"))
    replay = ExperienceReplay.parse(QUICK["er"] | {"samples_per_class": 5, "momentum": 0, "optimizer": "sgd"})
    exact, er = (scenario.run(one, 0, "test", {}, None, WorkerRuntime()) for one in (Exact(filters=2, grid=2), replay))
    assert exact.metrics["stored_bytes"] == 4 * (2 * 9 + 9 * 10 + 4 * (8 * 9 // 2 + 8))
    assert er.metrics["stored_bytes"] == 4 * (65 * 400 + 2 * 401 * 400 + 401 * 10 + 4 * 5 * (64 + 1))
    assert (exact.metrics["stored_samples"], exact.metrics["replay_size"], exact.metrics["suppressed_acc"]) == (0, 0, 0)


def test_an_encoder_that_learned_the_classes_gets_a_warning():
    encoder = "scenario.encoder={name: supcon, training: {backbone: test_resnet}}"
    plan = plan_of(continual_sweep("unused", encoder, "methods={exact: {}}"))
    assert "only the head forgets exactly" in " ".join(plan.check_methods(InputCache(download=False)))
