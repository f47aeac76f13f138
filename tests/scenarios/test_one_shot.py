from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import rel_entr
from support import build_model, random_images, scenario_of, tiny_sweep, weights_of

from lethe_ray.errors import CorruptFileError, Diverged
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.one_shot.ft import FineTune
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.storage import Folder
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.context import Context
from lethe_ray.training.loop import predict
from lethe_ray.training.runtime import WorkerRuntime

METHODS = built_in_methods(OneShotMethod)


def scenario(*assignments):
    return scenario_of(tiny_sweep("unused", *assignments))


def keys(*assignments, seed=0):
    return {reference.name: reference.key for reference in scenario(*assignments).references(seed)}


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


ALL, RETRAINS = {"original", "retrain", "retrain_again"}, {"retrain", "retrain_again"}


@pytest.mark.parametrize(
    ("assignment", "stale"),
    [
        ("scenario.data.train_size=210", ALL),
        ("scenario.model.args.depth=2", ALL),
        ("scenario.model.name=deit3_small_patch16_224", ALL),
        ("scenario.model.mean=0.1", ALL),
        ("scenario.training.lr=0.02", ALL),
        ("scenario.training.augment=true", ALL),
        ("scenario.training.seed=5", ALL),
        ("scenario.forget.fraction=0.3", RETRAINS),
        ("scenario.forget={classes: [1]}", RETRAINS),
        ("scenario.data.test_size=50", set()),
        ("scenario.training.momentum=0.9", set()),
        ("scenario.training.lr=1e-2", set()),
        ("name=other", set()),
    ],
)
def test_a_change_renews_exactly_the_references_that_depend_on_it(assignment, stale):
    assert changed(keys(), keys(assignment)) == stale


def test_one_original_serves_all_seeds_and_each_forget_set_has_its_retrain():
    assert len(set(keys().values())) == 3
    assert changed(keys(), keys(seed=1)) == RETRAINS
    assert keys("scenario.forget={classes: [1]}") == keys("scenario.forget={classes: ['1']}", seed=1)


def test_keys_follow_the_content_of_a_file_and_not_its_path(tmp_path):
    arrays = {"x_train": np.zeros((40, 8, 8), np.uint8), "y_train": np.arange(40) % 2}
    arrays |= {"x_test": np.zeros((4, 8, 8), np.uint8), "y_test": np.arange(4) % 2}

    def keys_of(name):
        np.savez(tmp_path / name, **arrays)
        return keys(f"scenario.data={{npz: {tmp_path / name}}}")

    first = keys_of("a.npz")
    assert keys_of("b.npz") == first
    arrays["x_train"][7, 3, 3] = 1
    assert changed(first, keys_of("a.npz")) == ALL


def test_validation_forget_and_retain_share_no_image_and_miss_none():
    partition = scenario().partition
    parts = partition.validation, partition.forget(0), partition.retain(0)
    assert [len(part) for part in parts] == [20, 36, 144]
    assert sorted(np.concatenate(parts)) == list(range(200))
    assert set(partition.forget(0)) != set(partition.forget(1))


def test_class_wise_forgetting_takes_whole_classes_out_of_retain_and_of_the_held_out_sets():
    found = scenario("scenario.forget={classes: [3, 7]}")
    labels, partition = found.dataset.train.labels, found.partition
    others = {0, 1, 2, 4, 5, 6, 8, 9}
    assert set(labels[partition.forget(0)]) == {3, 7}
    assert set(labels[partition.retain(0)]) == set(labels[partition.judged_validation]) == others
    assert set(found.dataset.test.labels[partition.judged_test]) == others


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    found, storage = scenario(), tmp_path_factory.mktemp("storage")
    cache = ReferenceCache(Folder.at(storage))
    for reference in found.references(0):
        found.train_reference(reference.name, 0, cache, WorkerRuntime())
    outcomes = found.measure_references(0, "validation", cache, WorkerRuntime())
    return found, cache, {name: outcome.metrics for name, outcome in outcomes.items()}


def test_a_method_gets_forget_and_retain_and_doing_nothing_scores_as_the_original(trained):
    found, cache, measured = trained
    seen = []

    class Idle(OneShotMethod):
        def unlearn(self, model, forget, retain, context):
            seen.extend([forget.rows.tolist(), retain.rows.tolist()])

    outcome = found.run(Idle(), 0, "validation", measured, cache, WorkerRuntime())
    metrics = outcome.metrics
    assert outcome.caveats == ["it left the Original's weights as they were."]
    assert seen == [found.partition.forget(0).tolist(), found.partition.retain(0).tolist()]
    assert metrics | {"seconds": 0} == measured["original"] | {"seconds": 0}
    assert measured["retrain"]["avg_gap"] == 0 < measured["retrain_again"]["avg_gap"]


def test_the_search_never_touches_the_test_set_and_repeats_exactly(trained):
    found, cache, measured = trained
    blind = scenario()
    object.__setattr__(blind.dataset, "test", None)
    first, second = (
        one.run(FineTune(epochs=1), 0, "validation", measured, cache, WorkerRuntime()) for one in (found, blind)
    )
    assert first.metrics | {"seconds": 0} == second.metrics | {"seconds": 0}
    assert first.weights() == second.weights()


def test_divergence_is_an_outcome_without_figures(trained):
    found, cache, measured = trained
    outcome = found.run(FineTune(lr=1e30), 0, "validation", measured, cache, WorkerRuntime())
    assert (outcome.status, outcome.metrics, outcome.weights) == ("diverged", {}, None)


def test_changed_weights_in_the_cache_are_not_trusted(trained, tmp_path):
    found, cache, _ = trained
    copy = ReferenceCache(Folder.at(tmp_path))
    copy.save("key", *cache.load(found.references(0)[0].key))
    path = tmp_path / "references/key/model.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + b"flip")
    with pytest.raises(CorruptFileError, match="checksum"):
        copy.load("key")


def files_of(cache):
    return {path: path.read_bytes() for path in Path(cache._root.location).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", METHODS)
def test_no_method_changes_the_cached_original_or_the_data(trained, name):
    found, cache, measured = trained
    method = METHODS[name].parse({"lethevit": {"mask_ratio": 0.25}, "iu": {"fisher_samples": 20}}.get(name, {}))
    before, pixels = files_of(cache), found.dataset.train.fingerprint()
    outcome = found.run(method, 0, "validation", measured, cache, WorkerRuntime())
    assert (outcome.status, outcome.caveats) == ("ok", [])
    after = files_of(cache)
    assert ({path: after[path] for path in before}, found.dataset.train.fingerprint()) == (before, pixels)
    for path in after.keys() - before.keys():  # Retrain's logits on the half of validation that such a method leaves
        assert (path.parent.name, "unseen" in method.data_needed()) == ("logits", True)
        path.unlink()
    assert found.measure_references(0, "validation", cache, WorkerRuntime())["original"].metrics == measured["original"]


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    """Batch norm over 1 x 1 maps. Batches of 35 leave one forget image over, and batches of 143 one retained."""
    model = "scenario.model={name: resnet10t, args: {in_chans: 1, channels: [8, 8, 8, 8], stem_width: 8}}"
    found, cache = scenario(model, "methods.lethevit=null"), ReferenceCache(Folder.at(tmp_path_factory.mktemp("cnn")))
    found.factory = replace(found.factory, input_shape=(1, 16, 16))
    for reference in found.references(0):
        found.train_reference(reference.name, 0, cache, WorkerRuntime())
    outcomes = found.measure_references(0, "validation", cache, WorkerRuntime())
    return found, cache, {name: outcome.metrics for name, outcome in outcomes.items()}


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"lethevit"}))
def test_the_baselines_work_on_a_cnn_even_with_a_batch_of_one(cnn, name):
    found, cache, measured = cnn
    options = {"epochs": 3, "lr": 1e-4, "batch_size": 35 if name.startswith("ga") else 143}
    method = METHODS[name].parse(
        {"iu": {"fisher_samples": 5, "alpha": 0.1}, "ssd": {"batch_size": 35}, "mimic": {}}.get(name, options)
    )
    outcome = found.run(method, 0, "validation", measured, cache, WorkerRuntime())
    assert (outcome.status, outcome.caveats) == ("ok", [])
    least = 1 / 3 if name == "eu_k" else 1 / 2  # it starts its last block afresh
    assert outcome.metrics["retain_acc"] > least * measured["original"]["retain_acc"] > 20


def test_divergences_come_from_retrains_cached_logits_which_are_made_again_if_damaged(trained, monkeypatch):
    found, cache, measured = trained
    for part, images in found.parts(0, "validation", WorkerRuntime()).items():
        p, q = (
            predict(found.reference_model(name, 0, cache, WorkerRuntime()), images).double().softmax(dim=1).numpy()
            for name in ("retrain", "original")
        )
        assert measured["original"][f"kl_{part}"] == pytest.approx(rel_entr(p, q).sum(axis=1).mean())
        assert measured["retrain"][f"kl_{part}"] == measured["retrain"][f"js_{part}"] == 0

    loaded, load = [], cache.load
    monkeypatch.setattr(cache, "load", lambda key: loaded.append(key) or load(key))
    retrain, before = found.references(0)[1].key, files_of(cache)
    first = found.run(FineTune(epochs=1), 0, "validation", measured, cache, WorkerRuntime()).metrics
    assert retrain not in loaded
    cut, flipped, _ = (path for path in before if path.parent.name == "logits" and retrain in str(path))
    cut.write_bytes(before[cut][:50])
    flipped.write_bytes(before[flipped][:-4] + b"flip")
    second = found.run(FineTune(epochs=1), 0, "validation", measured, cache, WorkerRuntime()).metrics
    assert (second | {"seconds": 0}, files_of(cache)) == (first | {"seconds": 0}, before)


def test_a_method_is_judged_by_its_weights_alone(trained):
    found, cache, measured = trained

    class Hooked(OneShotMethod):
        def unlearn(self, model, forget, retain, context):
            model.register_forward_hook(lambda model, given, logits: -logits)

    assert (
        found.run(Hooked(), 0, "validation", measured, cache, WorkerRuntime()).metrics["mia"]
        == measured["original"]["mia"]
    )


@pytest.mark.parametrize(("forget", "known"), [("{fraction: 0.2}", True), ("{classes: [3]}", False)])
def test_the_unseen_accuracy_is_that_on_validation_or_zero_for_whole_classes(trained, forget, known):
    _, cache, measured = trained
    told = []

    class Asks(OneShotMethod):
        def unlearn(self, model, forget, retain, context):
            told.append(100 * context.unseen_accuracy(model))
            raise Diverged

    scenario(f"scenario.forget={forget}").run(Asks(), 0, "test", measured, cache, WorkerRuntime())
    assert told == [pytest.approx(measured["original"]["test_acc"] * known)]


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("iu", {"alpha": 1, "fisher_samples": 20}, {"alpha": 3}),
        ("salun", {"epochs": 1}, {"trainable_ratio": 0.2}),
        ("lethevit", {"epochs": 2, "cl_epochs": 1, "mask_ratio": 0.25}, {"tau": 0.5}),
        ("lethevit", {"epochs": 2, "cl_epochs": 1, "mask_ratio": 0.25}, {"mask_ratio": 0.5}),
    ],
)
def test_a_trial_that_reuses_anothers_work_gives_the_same_weights(name, first, second):
    def weights(options, memo):
        model, images = build_model(), random_images(30)
        METHODS[name].parse(options).unlearn(model, images[:10], images[10:], Context(0, memo=memo))
        return weights_of(model)

    earlier = weights(first, memo := {})
    alone = weights(first | second, None)
    assert (len(memo), torch.equal(alone, earlier)) == (1, False)
    assert torch.equal(weights(first | second, memo), alone)


def test_reused_work_is_charged_to_the_clock_again():
    Context(0, memo=(memo := {})).cached(lambda: torch.ones(1), "key")
    context = Context(0, memo={name: (value, 1000.0) for name, (value, _) in memo.items()})
    assert (context.cached(lambda: torch.zeros(1), "key").item(), context.seconds >= 1000) == (1, True)


def test_a_listed_forget_set_is_trained_on_even_where_it_would_have_been_validation(tmp_path):
    usual = scenario_of(tiny_sweep(tmp_path))
    rows = sorted([*usual.partition.validation[:2], *usual.partition.trained[:3]])
    (tmp_path / "rows.csv").write_text("row\n" + "".join(f"{usual.dataset.train.ids[row]}\n" for row in rows))
    found = scenario_of(tiny_sweep(tmp_path, f"scenario.forget={{file: {tmp_path}/rows.csv}}")).partition
    assert found.forget(0).tolist() == found.forget(1).tolist() == rows
    assert (len(found.trained), len(found.validation), found.whole_classes) == (182, 18, False)


def test_an_own_method_that_calls_one_of_ours_shares_no_work_with_it(trained):
    class Shrunk(METHODS["iu"]):
        def unlearn(self, model, forget, retain, context):
            for parameter in model.parameters():
                parameter.data *= 0.3
            super().unlearn(model, forget, retain, context)

    found, cache, measured = trained
    runtime = WorkerRuntime()

    def last_weights(*types):
        runtime.cache.slots.clear()
        return [found.run(one(fisher_samples=5), 0, "validation", measured, cache, runtime) for one in types][
            -1
        ].weights()

    assert last_weights(Shrunk, METHODS["iu"]) == last_weights(METHODS["iu"])
    assert last_weights(METHODS["iu"], Shrunk) == last_weights(Shrunk)
