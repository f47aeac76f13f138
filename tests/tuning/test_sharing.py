"""Trials that branch from one another or train ahead, against the same trials run on their own."""

from typing import Literal

import pytest
from support import execute, run_here, session_of, tiny_sweep

from lethe_ray.executors.resources import ResourcePlan
from lethe_ray.executors.worker import Worker
from lethe_ray.methods import OneShotMethod, Recipe, check_method, fit_images
from lethe_ray.methods.one_shot.lethevit import LetheViT
from lethe_ray.training.context import Context
from lethe_ray.tuning.jobs import RunAhead, RunMethod

SPLITS = "epochs: 4, batch_size: 16, mask_ratio: 0.25, cl_epochs: {min: 1, max: 3}"


@pytest.fixture
def trained(monkeypatch):
    """The epochs that are really trained. The clock advances by 1 with each, and stands still otherwise."""
    epochs, usual = [], Context.begin_epoch

    def begin_epoch(self, epoch):
        epochs.append((self._stage, epoch))
        return usual(self, epoch)

    monkeypatch.setattr(Context, "begin_epoch", begin_epoch)
    monkeypatch.setattr(Context, "_now", lambda self: float(len(epochs)))
    return epochs


def grid(storage, method, *changes):
    settings = "seeds.final=[]", "search={sampler: grid}", "scenario.training.augment=true"
    return tiny_sweep(storage, f"methods={{m: {{{method}}}}}", *settings, *changes)


def results(session):
    records = session.scheduler.records.values()
    return {one.id: (one.status, one.metrics, one.curves, one.grids, one.caveats) for one in records}


def exported(storage):
    return (storage / "tiny/best/m/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("method", "changes", "saved"),
    [
        (f"type: lethevit, {SPLITS}, tau: {{values: [0.1, 0.2]}}, optimizer: adamw", [], 2 * 3),
        (f"type: lethevit, {SPLITS}, lr: {{values: [0.01, 0.1]}}", ["scenario.training.augment=false"], 2 * 3),
        (f"type: lethevit, {SPLITS}, schedule: cosine", [], 0),
        (f"type: lethevit, {SPLITS}, schedule: cosine, cl_lr: 0.01, lr: {{values: [0.01, 0.1]}}", [], 6),
        ("type: ga_ft, epochs: 3, ga_epochs: {values: [3, 0, 1]}", ["seeds.search=[0, 5]"], 2 * 1),
        ("type: ft, lr: 0.05, epochs: {values: [4, 1, 2]}", ["scenario.forget.requests=2"], 3),
    ],
)
def test_branches_give_the_metrics_curves_seconds_and_weights_of_separate_runs(
    tmp_path, trained, method, changes, saved
):
    shared, _ = run_here(grid(tmp_path / "shared", method, *changes))
    count = len(trained)
    separate, _ = run_here(grid(tmp_path / "separate", method, *changes), slots=0)
    assert results(shared) == results(separate)
    assert exported(tmp_path / "shared") == exported(tmp_path / "separate")
    assert len(trained) - 2 * count == saved


def test_two_workers_each_keep_to_their_own_splits_and_a_short_grid_stays_scattered(tmp_path, trained):
    method = f"type: lethevit, {SPLITS}, tau: {{values: [0.1, 0.2, 0.3, 0.4]}}"
    run_here(sweep := grid(tmp_path, method), stop_after=4)
    trained.clear()
    queue = session_of(sweep).scheduler
    running = [(Worker(queue.context, ResourcePlan("local", 1, 0)), queue.take()) for _ in range(2)]
    while running:
        worker, job = running.pop(0)
        queue.finish(job, worker.run(job, lambda *_: None))
        running += [(worker, job)] if (job := queue.take()) else []
    assert sum(stage == 0 for stage, _ in trained) == 4 * 3

    (search,) = session_of(grid(tmp_path / "short", method, "search.trials=5")).scheduler.searches.values()
    proposed = [search.propose().params for _ in range(5)]
    expected = {(one["cl_epochs"], one["tau"]) for one in search.method_spec.space.grid()[:5]}
    assert {(one["cl_epochs"], one["tau"]) for one in proposed} == expected


class Scaled(OneShotMethod, Recipe):
    later_options = "epochs", "scale", "sign"
    sign: Literal["plus", "minus"] = "plus"
    scale: float = 0.5
    early: str = ""

    def unlearn(self, model, forget, retain, context):
        factors = {"scale": self.scale, "sign": 1 if self.sign == "plus" else -1}
        model.network.head.weight.data *= factors.get(self.early, 1)
        fit_images(model, retain, self, context)
        model.network.head.weight.data *= self.scale


class Inheriting(LetheViT):
    def unlearn(self, model, forget, retain, context):
        model.network.head.weight.data /= self.epochs
        super().unlearn(model, forget, retain, context)


@pytest.mark.parametrize(("name", "value"), [("scale", 0.25), ("sign", "minus")])
def test_a_wrong_declaration_fails_the_check(name, value):
    (problem,) = check_method(Scaled, {"epochs": 1, "early": name})
    assert f"With {name} = {value}, a branch and a run of its own differ" in problem


def test_a_subclass_does_not_inherit_the_declaration(tmp_path, trained):
    sweep = grid(tmp_path, "mask_ratio: 0.25, cl_epochs: 1, epochs: {values: [1, 2]}", "scenario.training.epochs=1")
    sweep["methods"]["m"]["type"] = Inheriting
    run_here(sweep)
    assert len(trained) == 3 + 1 + 2


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("type: ft, epochs: 2, lr: {values: [0.01, 0.02, 0.1, 0.2]}", ["scenario.forget.requests=2"]),
        ("type: lotus, epochs: 1, lr: {values: [0.01, 0.02, 0.1, 0.2]}", []),
        ("type: ft, epochs: 2, lr: {values: [1e30, 2e30, 3e30, 0.01]}", []),
    ],
)
def test_trials_train_ahead_of_a_retrain_and_give_the_same_records(tmp_path, trained, method, changes):
    in_turn, _ = run_here(grid(tmp_path / "in turn", method, *changes))
    count = len(trained)
    session = session_of(grid(tmp_path / "ahead", method, *changes))
    session.begin()
    queue = session.scheduler

    def run(job):
        queue.finish(job, execute(job, queue))

    original, *retrains = (queue.take() for _ in range(3))
    assert queue.take() is None
    run(original)
    ahead = list(iter(queue.take, None))
    assert [type(job) for job in ahead] == [RunAhead] * 3
    for job in (*ahead[1:], *retrains):
        run(job)
    run(queue.take())
    others = list(iter(queue.take, None))
    assert [(type(job), job.config.number) for job in others] == [(RunMethod, number) for number in (1, 2, 3)]
    for job in (*others, ahead[0]):
        run(job)
    run(queue.take())
    session.export()
    assert (queue.done, results(session), queue.context.folder.checkpoints.files()) == (True, results(in_turn), [])
    assert exported(tmp_path / "ahead") == exported(tmp_path / "in turn")
    assert len(trained) == 2 * count or "1e30" in method
