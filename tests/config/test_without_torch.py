"""A mistake in a sweep file is refused before torch, which takes seconds to import."""

import json
import subprocess
import sys

from support import continual_sweep, tiny_sweep, write_sweep

SCRIPT = """
import json, sys
from lethe_ray import InputError, run_sweep

for file, overrides in json.loads(sys.argv[1]):
    try:
        run_sweep(file, overrides=overrides)
    except InputError as error:
        print(json.dumps([str(error), sorted({"torch", "ray", "pandas", "sklearn", "optuna"} & sys.modules.keys())]))
"""
DELETION = "scenario={type: deletion, model: {name: resnet18}, data: {folder: .}, forget: {file: absent.txt}}"
OWN = "methods={own: {type: 'mine:Mine'}}"
MISTAKES = [
    ("one_shot", ["methods.ft.epoch=3"], "unknown key. Did you mean 'epochs'?"),
    ("one_shot", ["scenario.data.train_sise=3"], "unknown key. Did you mean 'train_size'?"),
    ("one_shot", ["methods.lethevit.cl_epochs=9"], "9 epochs do not fit"),
    ("one_shot", ["methods.ft.lr=-1"], "must be greater than 0"),
    ("one_shot", ["methods.salon={}"], "Did you mean 'salun'?"),
    ("one_shot", ["methods.er={}"], "needs a scenario of type continual"),
    ("one_shot", ["scenario.data.name=cifar"], "Did you mean 'cifar10'?"),
    ("one_shot", ["search.objectives={avg_gp: min}"], "Did you mean 'avg_gap'?"),
    ("one_shot", ["scenario.data={npz: absent.npz}"], "there is no file"),
    ("one_shot", ["scenario.data={folder: absent}", OWN], "there is no folder"),
    ("one_shot", ["scenario.data={name: mnist, root: absent}"], "mnist is not in"),
    ("one_shot", ["scenario.model.checkpoint=absent.pt"], "there is no file"),
    ("one_shot", ["scenario.model.name=local-dir:absent"], "there is no folder"),
    ("one_shot", ["scenario.forget={file: absent.txt}"], "there is no file"),
    ("one_shot", ["storage=mine.py/runs"], "is not a folder that you can write to"),
    ("one_shot", ["resources.cpus_per_trial=9999"], "more cores than exist"),
    ("one_shot", ["resources={runner: local, workers_per_trial: 2}"], "this process is one worker"),
    ("one_shot", [DELETION, "search.objectives=null"], "there is no file"),
    ("continual", ["methods.ar={components: 2}"], "must be greater than or equal to 4"),
    ("continual", ["scenario.tasks=ciul_c"], "unknown sequence"),
    ("continual", ["scenario.encoder={name: 'local-dir:absent'}"], "there is no folder"),
]


def test_mistakes_in_keys_values_and_paths_are_refused_without_a_heavy_import(tmp_path):
    write_sweep(tmp_path / "one_shot", tiny_sweep(tmp_path))
    write_sweep(tmp_path / "continual", continual_sweep(tmp_path))
    (tmp_path / "mine.py").write_text("import torch")
    line = [sys.executable, "-c", SCRIPT, json.dumps([mistake[:2] for mistake in MISTAKES])]
    said = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    for (*_, words), (message, imported) in zip(MISTAKES, map(json.loads, said), strict=True):
        assert (words in message, imported) == (True, []), message
