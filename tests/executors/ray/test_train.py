"""A Ray Train job inside a Tune trial, without the rest of a sweep."""

import subprocess
import sys

import pytest

SLOW_DRIVER = """
import sys
import time

from ray import cloudpickle, tune

from lethe_ray.executors.ray.cluster import connected
from lethe_ray.executors.ray.worker_report import WorkerReport
from lethe_ray.executors.ray.train import TrainJob


def work(rank, tell):
    for epochs in (1, 2):
        tell(WorkerReport(epochs))
    return WorkerReport()


class Slow(tune.Callback):
    def on_trial_result(self, iteration, trials, trial, result, **info):
        heard.append(result["report"].epochs)
        time.sleep(8 if heard[-1] == 1 else 0)  # the job ends, with its last report still on the way


heard, job = [], TrainJob(cloudpickle.dumps(work), 1, {"CPU": 1})
with connected(None):
    trial = tune.with_resources(lambda config: job(), tune.PlacementGroupFactory([{"CPU": 0, "memory": 1}]))
    tune.Tuner(trial, run_config=tune.RunConfig(storage_path=sys.argv[1], callbacks=[Slow()], verbose=0)).fit()
print("heard", heard)
"""


@pytest.mark.slow
def test_a_job_that_ends_before_a_busy_driver_has_its_reports_delivers_them_in_order(tmp_path):
    line = [sys.executable, "-c", SLOW_DRIVER, tmp_path]
    result = subprocess.run(line, capture_output=True, text=True, timeout=300, check=False)
    assert "heard [0, 1, 2, 0, 0]" in result.stdout, result.stderr
