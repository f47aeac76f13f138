"""Ray Train workers that serve many jobs, in a sweep on a real Ray."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from running import figures, progress_of, started, watch
from support import tiny_sweep, write_sweep

NOTING = """
import os, time
from pathlib import Path
from lethe_ray.methods import OneShotMethod


class Notes(OneShotMethod):
    folder: str
    knob: float = 0

    def unlearn(self, model, forget, retain, context):
        with Path(self.folder, "pids").open("a") as file:
            print(os.getpid(), file=file)
        if len(Path(self.folder, "pids").read_text().split()) in (3, 4):
            time.sleep(600)
        1 / self.knob
"""
ON_THE_USERS_RAY = """
import sys, time
import ray
import lethe_ray
from lethe_ray.executors.ray import compat

with compat.on_loopback():
    ray.init(address="local", include_dashboard=False, num_cpus=1)
    results = lethe_ray.run_sweep(sys.argv[1], quiet=True)
    task = ray.remote(num_cpus=1)(lambda: "the core is free").remote()
    print(results.trials.status.tolist(), ray.get(task, timeout=45))
"""


@pytest.mark.slow
def test_a_worker_outlasts_jobs_and_errors_and_is_replaced_when_it_or_its_trial_dies(references, tmp_path):
    (tmp_path / "mine.py").write_text(NOTING)
    (pids := Path(tmp_path, "pids")).touch()
    methods = f"methods={{own: {{type: 'mine:Notes', folder: '{tmp_path}', knob: {{values: [0, 1, 2, 3]}}}}}}"
    resources = f"resources={{runner: train, cpus_per_trial: {len(psutil.Process().cpu_affinity())}}}"
    storage = shutil.copytree(references, tmp_path / "runs")
    sweep = tiny_sweep(storage, "name=other", "seeds.final=[]", "search={sampler: grid}", methods, resources)
    with started(write_sweep(tmp_path / "sweep.yaml", sweep)) as process:
        watch(process, until=lambda: len(pids.read_text().split()) == 3)
        psutil.Process(int(pids.read_text().split()[-1])).kill()
        watch(process, until=lambda: len(pids.read_text().split()) == 4)
        (trial,) = [one for one in process.children(recursive=True) if one.name().startswith("ray::Implicit")]
        trial.kill()
        watch(process)
    assert (process.returncode, progress_of(process).count("its worker was lost")) == (0, 2), progress_of(process)
    seen = pids.read_text().split()
    assert [seen.index(pid) for pid in seen] == [0, 0, 0, 3, 4, 4]
    assert figures(storage / "other").query("method == 'own'").status.tolist() == ["failed", "ok", "ok", "ok"]


@pytest.mark.slow
def test_the_workers_leave_a_users_own_ray_when_the_sweep_ends(references, tmp_path):
    storage = shutil.copytree(references, tmp_path / "runs")
    sweep = tiny_sweep(storage, "name=other", "seeds.final=[]", "methods={ft: {epochs: 1}}", "resources.runner=train")
    line = [sys.executable, "-c", ON_THE_USERS_RAY, write_sweep(tmp_path / "sweep.yaml", sweep)]
    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}
    result = subprocess.run(line, capture_output=True, text=True, timeout=400, check=False, env=environment)
    assert f"{['ok'] * 4} the core is free" in result.stdout, result.stderr
