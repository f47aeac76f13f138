"""What the engine does about faults, with real files and without Ray."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import build_model, execute, random_images, run_here, session_of, tiny_sweep, weights_of

from lethe_ray import load_results
from lethe_ray.errors import StorageError
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.one_shot.context import OneShotContext
from lethe_ray.methods.one_shot.ft import FineTune
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.storage import Folder
from lethe_ray.storage.checkpoints import Checkpoints
from lethe_ray.storage.references import ReferenceCache, ReferenceEntry
from lethe_ray.training.runtime import WorkerRuntime

METHODS = built_in_methods(OneShotMethod)
ONE_RUN = "methods={ft: {epochs: 1}}", "seeds.final=[]"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    storage = tmp_path_factory.mktemp("measured")
    run_here(tiny_sweep(storage, *ONE_RUN), stop_after=4)
    return storage


@pytest.fixture
def sweep(measured, tmp_path):
    """Only its one run is left to do."""
    return tiny_sweep(shutil.copytree(measured, tmp_path / "runs"), *ONE_RUN)


def begun(sweep):
    session = session_of(sweep)
    session.begin()
    return session, session.scheduler


def row_of(session):
    return load_results(session.plan.folder.root.location).trials.iloc[-1]


@pytest.mark.parametrize("left", [0, 1])
def test_a_job_whose_worker_is_lost_after_storing_its_result_is_not_repeated(tmp_path, left):
    sweep = tiny_sweep(tmp_path, *ONE_RUN)
    run_here(sweep, stop_after=4 * left)  # a reference is next, or the run
    _, schedule = begun(sweep)
    job = schedule.take()
    schedule.lost(job, "killed")
    assert schedule.take().id == job.id
    execute(job, schedule)
    schedule.lost(job, "killed")
    assert schedule.done if left else schedule.take().id != job.id


def test_a_job_outlives_any_number_of_workers_while_it_gets_further_and_then_keeps_its_checkpoint(sweep):
    session, schedule = begun(sweep)
    checkpoints = session.plan.folder.checkpoints
    for epochs in (1, 2, 3, 4, 5, 5, 5):
        job = schedule.take()
        for name in (job.id, "of-a-trial-that-is-not-proposed-again"):
            Checkpoints(checkpoints).save(name, b"")
        schedule.running(job, epochs, {})
        schedule.lost(job, "killed")
    session.export()
    assert (schedule.done, row_of(session).status) == (True, "failed")
    assert row_of(session).error.startswith("Its worker died 3 times without getting further")
    assert checkpoints.files() == [f"{job.id}/latest/state.pt"]


@pytest.mark.parametrize("allocate", [lambda *_: torch.empty(2**60, dtype=torch.uint8), lambda *_: bytearray(2**60)])
def test_a_trial_that_runs_out_of_memory_fails_with_advice(sweep, monkeypatch, allocate):
    monkeypatch.setattr(FineTune, "unlearn", allocate)
    row = row_of(run_here(sweep)[0])
    assert (row.status, row.error[:43]) == ("failed", "It ran out of memory. Lower its batch_size,")


def test_a_methods_own_file_error_fails_the_trial_but_the_storages_does_not(sweep, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(FineTune, "unlearn", lambda *_: (tmp_path / "absent").read_text())
        assert row_of(run_here(sweep)[0]).error.startswith("FileNotFoundError")
    (tmp_path / "runs/tiny/weights").write_text("in the way")
    with pytest.raises(StorageError, match=r"cannot write .*weights"):
        run_here(sweep)


def test_what_a_killed_writer_left_is_never_read_and_is_removed(sweep, tmp_path, caplog):
    left = tmp_path / "runs/tiny/records/.0123.partial"
    left.write_text('{"format_version": 1, "id"')
    run_here(sweep)
    assert (caplog.messages, left.exists()) == ([], False)


def saved_checkpoints(resumed=None, at=range(9)):
    model, images, saved = build_model(), random_images(24), []
    runtime = WorkerRuntime(on_epoch=lambda epochs, _, make: epochs in at and saved.append(make()), checkpoint=resumed)
    method = METHODS["lethevit"].parse({"epochs": 5, "mask_ratio": 0.5, "lr": 0.01})
    method.unlearn(model, images[:6], images[6:], OneShotContext(0, runtime))
    return weights_of(model), saved


def test_a_checkpoint_is_whole_also_if_the_end_of_an_earlier_phase_had_none():
    whole, (checkpoint,) = saved_checkpoints(at=[4])
    assert torch.equal(saved_checkpoints(checkpoint)[0], whole)


@pytest.mark.parametrize(
    "damage", [lambda sound: sound[:-50], lambda sound: sound[:9000] + b"\x55" * 99 + sound[9099:]]
)
def test_a_damaged_checkpoint_is_named_and_an_earlier_releases_is_found(tmp_path, damage, caplog):
    folder, (first, second, *_) = Folder.at(tmp_path), saved_checkpoints()[1]
    folder.write("job/checkpoint_2026-01-01_00-00-00.0/state.pt", first)
    Checkpoints(folder).save("job", second)
    assert Checkpoints(folder).load("job") == second
    Checkpoints(folder).save("job", damage(second))
    assert Checkpoints(folder).load("job") == first
    assert caplog.messages == [f"{tmp_path}/job/latest/state.pt is damaged, and is not used."]


def test_of_sweeps_that_train_one_reference_to_different_weights_the_first_stands(tmp_path):
    cache = ReferenceCache(Folder.at(tmp_path))

    def save(key, number):
        cache.save(key, ReferenceEntry(inputs={}, seconds=number, curves={}), bytes([number]))
        return cache.load(key)

    with ThreadPoolExecutor(4) as pool:
        for key in map(str, range(30)):
            (entry, weights), *others = [*pool.map(save, [key] * 4, range(4)), save(key, 9)]
            assert others == [(entry, weights)] * 4
            assert weights == bytes([int(entry.seconds)])
            assert len(list((tmp_path / "references" / key).iterdir())) == 2


def test_weights_that_a_killed_job_left_without_an_entry_are_not_trusted(tmp_path):
    Folder.at(tmp_path).write("references/key/model.safetensors", b"left")
    cache = ReferenceCache(Folder.at(tmp_path))
    assert cache.entry("key") is None
    cache.save("key", ReferenceEntry(inputs={}, seconds=1, curves={}), b"new")
    assert cache.load("key")[1] == b"new"
