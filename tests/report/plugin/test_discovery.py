import json
import subprocess
import sys
from argparse import Namespace

import pytest

from lethe_ray.report.plugin.discovery import find_sweeps
from lethe_ray.report.plugin.loader import logdirs
from lethe_ray.storage import Folder


@pytest.mark.parametrize("medium", ["disk", "bucket"])
def test_sweeps_are_found_from_each_folder_that_a_user_may_give(book, medium, tmp_path, request):
    root = Folder.at(tmp_path if medium == "disk" else request.getfixturevalue("s3").prefix)
    for place in ("runs/one", "runs/two", "requests/out/search"):
        book.store(root.path(place))
    root.write("runs/references/key/reference.json", b"{}")
    root.write("runs/web_app/manifest.json", b'{"name": "not ours", "format_version": 7}')
    root.write("other/tensorboard/manifest.json", b"\xff")
    expected = {
        "runs/one/tensorboard": ["runs/one"],
        "runs/one/tensorboard/": ["runs/one"],
        "runs/one": ["runs/one"],
        "runs": ["runs/one", "runs/two"],
        "requests/out": ["requests/out/search"],
        "requests": ["requests/out/search"],
        "other/tensorboard": [],
        "absent": [],
    }
    for logdir, places in expected.items():
        assert list(find_sweeps(root.path(logdir))) == list(map(root.path, places)), logdir


def test_a_logdir_in_another_cloud_holds_no_sweep():
    assert find_sweeps("gs://bucket/logs") == {}


def test_each_path_of_a_logdir_spec_counts():
    flags = Namespace(logdir="", logdir_spec="old:/runs/a:b,s3://bucket/c,new:s3://bucket/d,runs/e")
    assert logdirs(flags) == ["/runs/a:b", "s3://bucket/c", "s3://bucket/d", "runs/e"]


def test_the_installed_plugin_serves_a_sweep_without_any_heavy_library(book, tmp_path):
    book.add("ft", 0, avg_gap=1, seconds=1)
    book.store(tmp_path / "tiny")
    script = """
import json, sys
from argparse import Namespace
from importlib.metadata import entry_points
from werkzeug.test import Client

loader = entry_points(group="tensorboard_plugins")["pareto"].load()()
plugin = loader.load(Namespace(flags=Namespace(logdir=sys.argv[1])))
answers = {route: Client(app).get() for route, app in plugin.get_plugin_apps().items()}
assert {answer.status_code for answer in answers.values()} == {200}
print(json.dumps([plugin.is_active(), len(answers["/sweep"].json["data"]["trials"]), list(sys.modules)]))
"""
    active, trials, modules = json.loads(subprocess.check_output([sys.executable, "-c", script, tmp_path]))
    assert (active, trials) == (True, 1)
    assert {"torch", "ray", "pandas", "matplotlib", "optuna"} & set(modules) == set()
