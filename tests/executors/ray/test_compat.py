"""Each test fails when Ray changes under one entry of compat.py. The slow tests run them all on a real Ray."""

import copy
import inspect
import os
import pickle
import threading
from pathlib import Path

import pytest
import ray
from ray import tune
from ray._private import node, ray_constants, services
from ray.train.v2.api import data_parallel_trainer
from ray.tune.execution.tune_controller import TuneController
from ray.tune.utils.object_cache import _ObjectCache

from lethe_ray.errors import StorageError
from lethe_ray.executors.ray import compat
from lethe_ray.executors.ray.cluster import connected


def test_on_loopback_ray_takes_the_loopback_address_and_all_is_put_back():
    before = os.environ.copy(), ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server
    with compat.on_loopback():
        os.environ["SET_BY_RAY"] = "1"
        assert services.get_node_ip_address() == "127.0.0.1"
        assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR in os.environ
        assert node.Node.start_api_server(None, include_dashboard=False) is None
    assert (os.environ.copy(), ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server) == before


def test_the_head_starts_its_api_server_through_the_method_that_is_replaced():
    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)


def test_the_retries_are_read_when_a_driver_connects():
    assert "ray_constants.NUM_REDIS_GET_RETRIES" in inspect.getsource(node.Node._init_gcs_client)
    with compat.one_connection_attempt():
        assert ray_constants.NUM_REDIS_GET_RETRIES == 1


def test_the_head_starts_the_autoscaler_through_the_method_that_is_replaced():
    assert "self.start_monitor()" in inspect.getsource(node.Node.start_head_processes)
    with compat.without_autoscaler():
        assert node.Node.start_monitor(None) is None


@pytest.mark.parametrize("ours", [False, True])
def test_a_trainer_loses_its_data_helper_and_on_our_own_connection_its_cleaner(monkeypatch, ours):
    monkeypatch.setenv(compat.OUR_CONNECTION if ours else "UNRELATED", "1")
    trainer, made = data_parallel_trainer.DataParallelTrainer(lambda: None), []
    assert "self._create_default_callbacks()" in inspect.getsource(trainer.fit)
    trainer.fit = lambda: made.append({type(one).__name__ for one in trainer._create_default_callbacks()})
    trainer.fit()
    compat.fit_lean(trainer)
    assert made[0] - made[1] == {"DatasetsCallback", *["PlacementGroupCleanerCallback"] * ours}


def test_tune_keeps_as_many_idle_actors_as_it_is_told():
    assert "self._actor_cache = _ObjectCache(" in inspect.getsource(TuneController.__init__)
    controller = TuneController.__new__(TuneController)
    controller._actor_cache = cache = _ObjectCache()
    compat.keep_idle_actors(controller, "a core", 2)
    assert [cache.cache_object("a core", actor) for actor in "abc"] == [True, True, False]
    assert list(cache.flush_cached_objects()) == []


def test_what_belongs_to_the_driver_survives_tunes_copying_and_is_left_out_of_its_pickles():
    link = compat.DriverOnly()
    link.lock = threading.Lock()
    assert (copy.deepcopy([link])[0] is link, vars(pickle.loads(ray.cloudpickle.dumps(link)))) == (True, {})


def test_a_trial_scheduler_is_given_the_controller_with_its_live_trials():
    assert "choose_trial_to_run(self._wrapped())" in inspect.getsource(TuneController)
    controller = TuneController.__new__(TuneController)
    controller._live_trials = {"a trial"}
    assert compat.live_trials(controller) == ["a trial"]


def test_the_raylet_words_a_kill_for_memory_as_we_expect():
    assert compat.MEMORY_KILL.encode() in (Path(ray.__file__).parent / "core/src/ray/raylet/raylet").read_bytes()


@pytest.mark.slow
def test_a_callbacks_error_comes_out_of_tune_as_itself(tmp_path):
    class FullDisk(tune.Callback):
        def on_step_begin(self, *args, **info):
            raise StorageError("the disk is full")

    with connected(None):
        config = tune.RunConfig(storage_path=str(tmp_path), callbacks=[FullDisk()], verbose=0)
        with pytest.raises(StorageError, match="the disk is full"):
            compat.fit_unwrapped(tune.Tuner(lambda _: None, run_config=config))
        crash, _, event_log = compat.autoscaler_state()
        assert (crash, event_log.parent.is_dir()) == ("", True)
