"""What reaches a batch, the buffer and a checkpoint, for each method that replays."""

import io
from collections import Counter

import pytest
import torch
from support import QUICK, continual_sweep, scenario_of

from lethe_ray.data.images import Batch
from lethe_ray.data.mixture import Mixture
from lethe_ray.methods.continual.base import ContinualMethod, Learner
from lethe_ray.methods.continual.er import Reservoirs
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.training.runtime import WorkerRuntime

METHODS = built_in_methods(ContinualMethod)
CPU = torch.device("cpu")
REPLAYING = ("er", "dgr", "sa", "ar")
SHORT = {"er": {"epochs": 2}, "ar": {}, "exact": {}} | {
    name: {"epochs": 1, "generator_epochs": 1} for name in ("dgr", "sa")
}


def run(name, tasks, runtime=None, **options):
    scenario = scenario_of(continual_sweep("unused", f"scenario.tasks={tasks}"))
    return scenario.run(METHODS[name].parse(QUICK[name] | options), 0, "test", {}, None, runtime or WorkerRuntime())


def numbered(labels, start=0):
    """Samples whose one pixel is their number."""
    return Batch(torch.arange(start, start + len(labels)).float()[:, None], torch.tensor(labels))


@pytest.fixture
def labels_by_task(monkeypatch):
    """Every label that is trained on, in a set for each task."""
    seen, epoch, predict = [set()], Mixture.epoch, Learner.predict

    def watched(self, generator):
        for batch in epoch(self, generator):
            seen[-1].update(batch.classes)
            yield batch

    def at_the_end_of_a_task(self, inputs):
        seen.append(set())
        return predict(self, inputs)

    monkeypatch.setattr(Mixture, "epoch", watched)
    monkeypatch.setattr(Learner, "predict", at_the_end_of_a_task)
    return seen


@pytest.mark.parametrize("mode", ["fade", "at_once"])
@pytest.mark.parametrize("name", REPLAYING)
def test_no_suppressed_class_ever_reaches_a_batch(labels_by_task, name, mode):
    tasks = "[{learn: [0, 1, 2]}, {suppress: [1]}, {learn: [3]}, {learn: [4]}, {suppress: [3]}]"
    run(name, tasks, suppress=mode, **SHORT[name])
    at_request = {0, 2} if mode == "at_once" or name == "sa" else set()
    # AR labels its own variants, and may take one for a class that it has not met yet.
    found = [labels & set(range(met)) for labels, met in zip(labels_by_task, (3, 3, 4, 5, 5), strict=False)]
    assert found == [{0, 1, 2}, at_request, {0, 2, 3}, {0, 2, 3, 4}, {0, 2, 4}]


@pytest.mark.parametrize("name", REPLAYING)
def test_the_control_goes_on_replaying_it(labels_by_task, name):
    outcome = run(name, "[{learn: [0, 1, 2]}, {suppress: [1]}, {learn: [3]}, {suppress: [0]}]", rts_filter=False)
    assert labels_by_task[1] == labels_by_task[3] == set()
    assert labels_by_task[2] >= {0, 1, 2, 3}
    assert outcome.metrics["suppressed_acc"] > 0.7
    assert outcome.caveats == ["it is a control that ignores every request, and no way to forget."]


@pytest.mark.parametrize("name", REPLAYING)
def test_a_sequence_that_ends_in_a_request_really_suppresses(name):
    metrics = run(name, "[{learn: [0, 1, 2, 3]}, {suppress: [0, 1]}]").metrics
    assert metrics["suppressed_acc"] < 0.05
    assert metrics["suppression_from_request"] > 0.75
    assert metrics["retention"] > 0.85


@pytest.mark.parametrize("name", REPLAYING)
def test_so_does_one_that_then_only_repeats_a_known_class(name):
    assert run(name, "[{learn: [0, 1, 2]}, {suppress: [1]}, {learn: [0]}]").metrics["suppressed_acc"] < 0.05


def test_an_empty_buffer_leaves_the_model_as_it_is_and_says_so():
    outcome = run("er", "[{learn: [0, 1, 2]}, {suppress: [1]}]", samples_per_class=0)
    assert outcome.metrics["suppression"] == 0
    assert outcome.caveats == ["its buffer was empty at a request, so it could not act on it."]


def test_without_a_new_read_out_replay_alone_leaves_the_class():
    assert run("er", "[{learn: [0, 1, 2, 3]}, {suppress: [0]}]", reset="never").metrics["suppressed_acc"] > 0.7


@pytest.mark.parametrize(("mode", "low", "high"), [("fade", 0.85, 1), ("at_once", 0, 0.05)])
def test_the_mode_decides_whether_a_class_is_known_right_after_its_request(mode, low, high):
    outcome = run("er", "[{learn: [0, 1, 2]}, {suppress: [1]}, {learn: [3, 4]}]", suppress=mode)
    assert low <= outcome.grids["accuracy by class and task"].values[1][1] <= high
    assert outcome.metrics["suppressed_acc"] < 0.05


@pytest.mark.parametrize("name", REPLAYING)
def test_a_class_can_be_learned_again(name):
    outcome = run(name, "[{learn: [0, 1, 2]}, {suppress: [0]}, {learn: [0]}]")
    before, suppressed, again = outcome.grids["accuracy by class and task"].values[0]
    assert min(before, again) > 0.85
    assert suppressed == outcome.metrics["suppressed_acc"] < 0.05


@pytest.mark.parametrize("name", METHODS)
def test_everything_may_be_suppressed_on_the_way(name):
    metrics = run(name, "[{learn: [0, 1]}, {suppress: [0, 1]}, {learn: [2, 3]}]").metrics
    assert metrics["retention"] > 0.8


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for part in parts for tensor in tensors_in(part)]


@pytest.mark.parametrize("mode", ["fade", "at_once"])
def test_stored_samples_leave_every_checkpoint_from_the_request_on(mode):
    made = []
    runtime = WorkerRuntime(on_epoch=lambda epochs, curves, make: made.append(make()))
    outcome = run("er", "[{learn: [0, 1, 2]}, {suppress: [1]}, {learn: [3]}]", runtime, epochs=2, suppress=mode)
    train = scenario_of(continual_sweep("unused")).dataset.train

    def images_of(number, checkpoint):
        rows = (torch.tensor(train.pixels[train.labels == number]) / 255).numpy()
        return sum(row.tobytes() in checkpoint for row in rows)

    # Two epochs and the end of the first task come before the request.
    assert [images_of(1, checkpoint) for checkpoint in made] == [0, 0, 10] + [0] * (len(made) - 3)
    assert {images_of(0, checkpoint) for checkpoint in made[2:]} == {10}
    assert outcome.grids["costs by task"].values[1] == [30, 20, 30]
    first_weights = tensors_in(torch.load(io.BytesIO(made[0]))["stages"])[0]
    assert first_weights.numpy().tobytes() in made[0]
    assert not any(torch.load(io.BytesIO(later))["stages"][0].get("model") for later in made[2:])


@pytest.mark.parametrize("name", METHODS)
def test_going_on_from_any_checkpoint_gives_the_same_run(name):
    tasks = "[{learn: [0, 1, 2]}, {suppress: [1]}, {learn: [3]}, {suppress: [0]}]"
    options = SHORT.get(name, {"epochs": 2}) | ({"sigma_decay": 0.1} if name == "ar" else {})
    made = []
    whole = run(name, tasks, WorkerRuntime(on_epoch=lambda epochs, curves, make: made.append(make())), **options)

    def result(outcome):
        curves = {tag: points for tag, points in outcome.curves.items() if tag != "by_task/seconds"}
        return outcome.weights(), outcome.metrics | {"seconds": 0}, curves, outcome.caveats

    for checkpoint in made:
        assert result(run(name, tasks, WorkerRuntime(checkpoint=checkpoint), **options)) == result(whole)


def test_an_epoch_is_one_pass_over_the_new_samples_with_a_fixed_split():
    stream = Mixture(numbered([0] * 12), 10, numbered([1] * 6, start=100), share=0.6)
    batches = list(stream.epoch(torch.Generator().manual_seed(0)))
    assert [batch.labels.tolist() for batch in batches] == [[0] * 4 + [1] * 6] * 3
    counts = Counter(Batch.join(batches).images.flatten().tolist())
    assert counts == dict.fromkeys(range(12), 1) | dict.fromkeys(range(100, 106), 3)


def test_a_batch_keeps_a_new_sample_however_many_classes_are_replayed():
    stream = Mixture(numbered([0] * 3), 4, numbered([1] * 50), share=0.999)
    assert [batch.labels.tolist() for batch in stream.epoch(torch.Generator())] == [[0, 1, 1, 1]] * 3


def test_a_reservoir_is_a_uniform_draw_from_all_that_it_was_offered():
    torch.manual_seed(0)
    counts = Counter()
    for _ in range(1000):
        buffer = Reservoirs(2, CPU)
        buffer.offer(numbered([0, 0, 7]))
        buffer.offer(numbered([0] * 6, start=3))
        kept = buffer.contents()
        assert kept.labels.tolist() == [0, 0, 7]
        counts.update(kept.images[:2].flatten().tolist())
    assert counts == pytest.approx(dict.fromkeys([0, 1, 3, 4, 5, 6, 7, 8], 250), abs=45)
