"""`ray up cluster/local.yaml` for real: two nodes behind sshd, each in namespaces of its own, and an S3 server.

The file differs from cluster.yaml only in its provider and in preparing AWS's image, and that step is added here.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import machine_image
import numpy as np
import psutil
import pytest
import s3_server
from ruamel.yaml import YAML
from running import wait_for
from sklearn.datasets import load_digits
from support import tiny_sweep, write_sweep

from lethe_ray import load_results

pytestmark = pytest.mark.cluster
CHECKOUT = Path(__file__).parents[2]
BRIDGE, HEAD, WORKER = "192.0.2.1", "192.0.2.10", "192.0.2.11"  # the last two are those of the shipped file
OWN = """
from lethe_ray.methods import OneShotMethod, Recipe, fit_images


class Mine(OneShotMethod, Recipe):
    def unlearn(self, model, forget, retain, context):
        fit_images(model, retain, self, context)
"""


def sh(line):
    subprocess.run(shlex.split(line), check=True)


@contextmanager
def node(name, address, root):
    home = root / name / "home"
    (home / ".aws").mkdir(parents=True)
    (home / ".aws/credentials").write_text(
        f"[default]\naws_access_key_id = dummy-writer\naws_secret_access_key = {s3_server.SECRET}\n"
    )
    machine_image.make_home(home)
    for file in ("key", "key.pub"):
        shutil.copy(root / file, root / name)
    walls = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
    line = [
        *walls,
        "sh",
        Path(__file__).with_name("node.sh"),
        name,
        root / name,
        CHECKOUT,
        Path(sys.executable).resolve(),
        Path(np.__file__).parents[1],
    ]
    with (root / f"{name}.log").open("w") as log, psutil.Popen(line, stderr=log) as process:
        try:
            wait_for(lambda: "listening" in (root / f"{name}.log").read_text(), 60)
            sh(f"ip link add {name} type veth peer name eth0 netns {process.pid}")
            sh(f"ip link set {name} master switch up")
            for words in ("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"):
                sh(f"nsenter --net --target {process.pid} ip {words}")
            sh(f"nsenter --net --target {process.pid} ip route add default via {BRIDGE}")
            process.home = home
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Site:
    def __init__(self, root, s3, head, worker):
        self.root, self.s3, self.head, self.worker = root, s3, head, worker
        text = (CHECKOUT / "cluster/local.yaml").read_text()
        text = text.replace("ssh_user: you", "ssh_user: root").replace("~/.ssh/id_ed25519", str(root / "key"))
        shipped = YAML(typ="safe").load(CHECKOUT / "cluster.yaml")
        text += f"initialization_commands: {json.dumps(shipped['initialization_commands'])}\n"
        self.file = root / "local.yaml"
        self.file.write_text(text.replace("ray start", "ray start --num-cpus=1"))

    def ray(self, verb, *words):
        line = [Path(sys.executable).with_name("ray"), verb, self.file, *words]
        environment = os.environ | {"TMPDIR": str(self.root), "RAY_USAGE_STATS_ENABLED": "0"}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(line, cwd=CHECKOUT, env=environment, text=True, **pipes)
        process.said = []
        process.reader = threading.Thread(
            target=lambda: [process.said.append(text) for text in process.stdout], daemon=True
        )
        process.reader.start()
        return process

    def sweep(self, file, *options):
        line = shlex.join(["lethe-ray", "sweep", file, "--address", "auto", *options])
        return self.ray("exec", f"AWS_ENDPOINT_URL={self.s3.url} {line}")

    def records(self, name):
        return [json.loads(content) for content in self.s3.contents(f"{s3_server.BUCKET}/{name}/records").values()]


def ended(process, well=True):
    process.wait(timeout=900)
    process.reader.join(5)
    print(output := "".join(process.said))
    assert (process.returncode == 0) == well
    return output


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    assert (os.getpid(), [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]) == (1, []), (
        "run this through `make test-cluster`, which gives it namespaces of its own"
    )
    root = tmp_path_factory.mktemp("site")
    for words in ("link set lo up", "link add switch type bridge", f"address add {BRIDGE}/24 dev switch"):
        sh(f"ip {words}")
    sh("ip link set switch up")
    sh(f"ssh-keygen -q -t ed25519 -N '' -f {root}/key")
    with ExitStack() as stack:
        s3 = stack.enter_context(s3_server.running(tmp_path_factory.mktemp("s3"), BRIDGE))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in s3.environment.items():
            patch.setenv(name, value)
        site = Site(root, s3, *(stack.enter_context(node(*one, root)) for one in (("head", HEAD), ("worker", WORKER))))
        ended(site.ray("up", "--yes"))
        wait_for(lambda: "/2.0 CPU" in ended(site.ray("exec", "ray status; sleep 5")), 300)
        digits = load_digits()
        pixels, labels = np.uint8(digits.images * 15), digits.target
        parts = {"x_train": pixels[:600], "y_train": labels[:600], "x_test": pixels[600:900], "y_test": labels[600:900]}
        np.savez(site.head.home / "only_here.npz", **parts)
        (site.head.home / "mine.py").write_text(OWN)
        yield site
        ended(site.ray("down", "--yes"))
        assert [one for one in site.head.children(recursive=True) if one.name() in ("raylet", "gcs_server")] == []


def environment(process):
    with suppress(psutil.NoSuchProcess):
        return process.environ()
    return {}


def sweep_on_head(site, name, *changes):
    sweep = tiny_sweep(f"s3://{s3_server.BUCKET}", f"name={name}", "scenario.data={npz: only_here.npz}", *changes)
    return write_sweep(site.head.home / f"{name}.yaml", sweep).name


def test_the_cluster_needs_its_token(site):
    token = (site.head.home / ".ray/auth_token").read_text()
    assert (site.worker.home / ".ray/auth_token").read_text() == token
    output = ended(
        site.ray(
            "exec", f"RAY_AUTH_TOKEN=wrong lethe-ray sweep {sweep_on_head(site, 'no')} --address auto --storage runs"
        ),
        well=False,
    )
    assert "error: cannot join the Ray cluster at auto" in output
    assert "token" in output


def test_no_process_of_ray_has_the_images_library_path_and_the_autoscaler_is_version_1(site):
    for one in (site.head, site.worker):
        (raylet,) = (process for process in one.children(recursive=True) if process.name() == "raylet")
        assert raylet.environ()[machine_image.MARK] == "1"
        assert [process for process in one.children(recursive=True) if "LD_LIBRARY_PATH" in environment(process)] == []
    lines = [" ".join(process.cmdline()) for process in site.head.children(recursive=True) if environment(process)]
    assert sum("autoscaler/_private/monitor.py" in line for line in lines) == 1
    for number, options in enumerate(((), ("--tmux",))):
        ended(site.ray("exec", *options, f"env > ~/partial; mv ~/partial ~/driver{number}"))
        wait_for((file := site.head.home / f"driver{number}").exists, 30)
        variables = {line.partition("=")[0] for line in file.read_text().splitlines()}
        assert variables & {machine_image.MARK, "LD_LIBRARY_PATH"} == {machine_image.MARK}


def test_a_folder_on_the_head_is_refused_before_any_training(site):
    output = ended(site.sweep(sweep_on_head(site, "unshared"), "--storage", "runs"), well=False)
    assert "the node worker does not see this driver's /mnt/node/home/runs/unshared" in output
    assert not (site.head.home / "runs/references").exists()


def test_one_trial_spans_both_nodes(site):
    changes = "methods={ft: {epochs: 3}}", "seeds.final=[]"
    ended(site.sweep(sweep_on_head(site, "spread", *changes, "resources.workers_per_trial=2")))
    ended(site.sweep(sweep_on_head(site, "alone", *changes)))
    spread, alone = (next(one for one in site.records(name) if one["method"] == "ft") for name in ("spread", "alone"))
    assert (spread["environment"]["workers"], alone["environment"]["workers"]) == (2, 1)
    assert spread["metrics"] | {"seconds": 0} == pytest.approx(alone["metrics"] | {"seconds": 0}, abs=1e-4)


def test_trials_run_on_both_nodes_and_the_sweep_outlives_the_worker(site):
    method = "{type: 'mine:Mine', epochs: 300, lr: {min: 1e-4, max: 1e-2}}"
    sweep = site.sweep(sweep_on_head(site, "lost", f"methods={{mine: {method}}}", "search.trials=6"))

    def both_are_mid_trial():
        assert sweep.poll() is None, "".join(sweep.said)
        nodes = {one["environment"]["node"] for one in site.records("lost") if one["method"] == "mine"}
        return nodes == {"head", "worker"} and len(site.s3.client.find(f"{s3_server.BUCKET}/lost/checkpoints")) == 2

    wait_for(both_are_mid_trial, 600)
    site.worker.kill()
    before = site.records("lost")
    assert "its worker was lost" in ended(sweep)
    assert [record for record in before if record not in site.records("lost")] == []
    results = load_results(f"s3://{s3_server.BUCKET}/lost")
    assert (results.problems, results.trials.status.tolist()) == ([], ["ok"] * (2 * 3 + 6 + 1))
    stored = site.s3.contents(s3_server.BUCKET)
    assert f"{s3_server.BUCKET}/lost/best/mine/model.safetensors" in stored
    assert [name for name in stored if "/checkpoints/" in name or s3_server.SECRET.encode() in stored[name]] == []
