"""TensorBoard's own loader, reading a real bucket through our file system."""

import pytest
from running import wait_for
from s3_server import free_ports
from tensorboard.backend.event_processing.io_wrapper import GetLogdirSubdirectories
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.compat.tensorflow_stub.io import gfile

from lethe_ray.report.plugin.event_files import read_through_listings
from lethe_ray.report.tensorboard import event_file, scalars
from lethe_ray.storage import Folder
from lethe_ray.storage.s3 import reset_s3_client


def steps(*numbers):
    return event_file(scalars({"loss": [(number, 0.5) for number in numbers]}), 1.0)


@pytest.fixture
def logdir(s3, monkeypatch):
    monkeypatch.setattr(gfile, "_REGISTERED_FILESYSTEMS", dict(gfile._REGISTERED_FILESYSTEMS))  # undone afterwards
    read_through_listings([f"{s3.prefix}/logs/"])
    return Folder.at(f"{s3.prefix}/logs")


@pytest.fixture
def reload(logdir):
    loader = EventMultiplexer()

    def shown():
        loader.AddRunsFromDirectory(f"{logdir.location}/").Reload()
        runs = {run: tags["tensors"] for run, tags in loader.Runs().items()}
        return {run: [event.step for tag in tags for event in loader.Tensors(run, tag)] for run, tags in runs.items()}

    return shown


def test_event_files_may_appear_grow_and_be_deleted(logdir, reload):
    assert reload() == {}
    for run in ("grows", "running/goes", "a b/goes on"):
        logdir.write(f"{run}/events.out.tfevents.1", steps(1))
    wait_for(lambda: reload() == {"grows": [1], "running/goes": [1], "a b/goes on": [1]}, 20)
    logdir.write("grows/events.out.tfevents.1", steps(1, 2))
    logdir.remove("running/goes/events.out.tfevents.1")
    logdir.write("a b/goes on/events.out.tfevents.2", steps(2))
    logdir.remove("a b/goes on/events.out.tfevents.1")
    wait_for(lambda: reload() == {"grows": [1, 2], "a b/goes on": [1, 2]}, 20)


def test_a_run_may_be_deleted_between_being_found_and_being_opened(logdir):
    loader = EventMultiplexer().Reload()
    logdir.write("running/job/events.out.tfevents.1", steps(1))
    found = list(GetLogdirSubdirectories(logdir.location))
    assert found == [logdir.path("running/job")]
    logdir.remove("running/job/events.out.tfevents.1")
    wait_for(lambda: not gfile.isdir(found[0]), 20)
    loader.AddRun(found[0])
    assert loader.AddRunsFromDirectory(logdir.location).Reload().Runs() == {}


def test_tensorboards_own_variable_for_the_server_still_counts(logdir, reload, s3, monkeypatch):
    logdir.write("run/events.out.tfevents.1", steps(1))
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("S3_ENDPOINT", s3.url)
    reset_s3_client()
    read_through_listings([logdir.location])
    assert reload() == {"run": [1]}


def test_other_plugins_still_read_and_write_their_own_files(logdir, s3):
    with gfile.GFile(logdir.path("plugins/notes.txt"), "w") as file:
        file.write("kept")
    Folder.at(s3.prefix).write("logs-old/weights", b"outside")
    assert gfile.glob(logdir.path("*/*.txt")) == [logdir.path("plugins/notes.txt")]
    assert gfile.stat(logdir.path("plugins/notes.txt")).length == 4
    assert gfile.GFile(logdir.path("plugins/notes.txt"), "r").read() == "kept"
    assert gfile.GFile(f"{s3.prefix}/logs-old/weights", "rb").read() == b"outside"


@pytest.mark.slow
def test_an_outage_drops_no_run_and_skips_no_file(logdir, reload, s3, caplog):
    logdir.write("run/events.out.tfevents.1", steps(1))
    assert reload() == {"run": [1]}
    for number in (2, 3):
        logdir.write(f"run/events.out.tfevents.{number}", steps(number))
    wait_for(lambda: len(gfile.listdir(logdir.path("run"))) == 3, 20)
    s3.kill()
    wait_for(lambda: reload() == {"run": [1]} and "cannot list" in caplog.text and "cannot read" in caplog.text, 60)
    s3.start_gateway()
    wait_for(lambda: reload() == {"run": [1, 2, 3]}, 90)
