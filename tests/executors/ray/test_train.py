"""Ray Train workers that serve many jobs, in a sweep on a real Ray."""

import shutil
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
