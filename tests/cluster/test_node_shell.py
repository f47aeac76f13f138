"""Runs the commands of cluster.yaml in the login shell that Ray gives them, on a home folder like the image's.

`ray` and `python` only note their arguments and environment here. `make test-cluster` runs the real ones.
"""

import shlex
import shutil
import subprocess
from pathlib import Path

import machine_image
import pytest
from ray.autoscaler._private.command_runner import _with_interactive
from ray.autoscaler._private.util import prepare_config, with_envs
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]
CONFIG = prepare_config(YAML(typ="safe").load(ROOT / "cluster.yaml"))
WALLS = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--fork", "--kill-child"]  # `ray stop` kills by name
RECORDER = '#!/bin/sh\n{ echo "COMMAND=${0##*/} $*"; env; echo; } >> ~/started\n'


class Node:
    def __init__(self, home):
        self.home = home
        machine_image.make_home(home)
        shutil.copytree(ROOT / "cluster", home / "lethe_ray/cluster")
        (programs := home / "lethe_ray_venv/bin").mkdir(parents=True)
        for name in ("python", "ray", "lethe-ray"):
            (programs / name).write_text(RECORDER)
            (programs / name).chmod(0o755)

    def run(self, *commands):
        """Returns the environment of each program that they started."""
        (self.home / "started").write_text("")
        for command in commands:
            line = [*WALLS, "setsid", "--wait", "sh", "-c", " ".join(_with_interactive(command))]
            variables = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", "SSH_CLIENT": "192.0.2.1 50000 22"}
            subprocess.run(line, env=variables, cwd=self.home, stdin=subprocess.DEVNULL, check=True, timeout=60)
        blocks = (self.home / "started").read_text().split("\n\n")[:-1]
        return [dict(line.partition("=")[::2] for line in block.splitlines()) for block in blocks]

    def set_up(self, role="head"):
        return self.run(*CONFIG["initialization_commands"], *CONFIG[f"{role}_setup_commands"])


@pytest.fixture
def node(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*WALLS, "true"], check=False).returncode:
        pytest.skip("needs a PID namespace of its own")
    return Node(tmp_path)


def leaks(environments):
    assert {one.get(machine_image.MARK) for one in environments} == {"1"}
    return [one["COMMAND"] for one in environments if "LD_LIBRARY_PATH" in one]


@pytest.mark.parametrize("role", ["head", "worker"])
def test_the_images_library_path_reaches_nothing_that_a_node_starts(node, role):
    assert leaks(node.run("lethe_ray_venv/bin/python")) == ["python "]
    # This is how `ray up` asks for autoscaler v2.
    commands = with_envs(CONFIG[f"{role}_start_ray_commands"], {"RAY_enable_autoscaler_v2": "1"})
    *_, install, stop, start = started = node.set_up(role) + node.run(*commands)
    assert leaks(started) == []
    assert install["COMMAND"].endswith(f"constraints.txt {node.home}/lethe_ray[aws,transformers]")
    assert (stop["COMMAND"], start["COMMAND"].split()[:2]) == ("ray stop", ["ray", "start"])
    assert int(start["AWS_METADATA_SERVICE_NUM_ATTEMPTS"]) > 1
    if role == "head":
        assert start["RAY_enable_autoscaler_v2"] == "0"


@pytest.mark.parametrize(
    "command",
    [
        "lethe-ray",
        "bash --login -i -c lethe-ray",  # a window of tmux
        "SHLVL=0 bash -c lethe-ray",  # under ssh, the outermost shell reads .bashrc even when it is not interactive
        f"tmux -S socket new -d bash -c {shlex.quote('lethe-ray; touch done')}; until test -e done; do sleep 0.1; done",
    ],
)
def test_nor_does_it_reach_the_driver(node, command):
    if command.startswith("tmux") and not shutil.which("tmux"):
        pytest.skip("needs tmux")
    node.set_up()
    assert leaks(node.run(command)) == []


def test_a_node_gets_what_triton_needs_and_a_second_set_up_changes_nothing(node):
    node.set_up()
    first = {name: (node.home / name).read_text() for name in (".bashrc", ".bashrc.image", "sudo.log")}
    update, install = (line.split() for line in first["sudo.log"].splitlines())
    assert update[-1] == "update"
    assert install[install.index("install") + 1 :] == ["build-essential", "python3-dev", "python3-venv", "tmux"]
    node.set_up()
    assert {name: (node.home / name).read_text() for name in first} == first
