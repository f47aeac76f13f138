"""A node provider for Ray's real autoscaler, with the node types of cluster.yaml. A file says how its launches go."""

import json
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import logical_cluster
from ray.autoscaler import tags
from ray.autoscaler._private.util import prepare_config
from ray.autoscaler.command_runner import CommandRunnerInterface
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.node_provider import NodeProvider
from ruamel.yaml import YAML


class Provider(NodeProvider):
    def __init__(self, provider_config, cluster_name):
        super().__init__(provider_config, cluster_name)
        self.state = Path(provider_config["state"])
        head = {
            tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_HEAD,
            tags.TAG_RAY_USER_NODE_TYPE: "head",
            tags.TAG_RAY_NODE_STATUS: tags.STATUS_UP_TO_DATE,
        }
        self.nodes = {"head": head}

    def create_node(self, node_config, tags, count):
        state = self.state.read_text()
        if state == "quota":  # as Ray's provider for AWS passes on the answer of EC2
            raise NodeLaunchException("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded", None)
        if state not in ("booting", "broken set-up"):
            raise RuntimeError("Unable to locate credentials")
        self.nodes |= {uuid.uuid4().hex: dict(tags) for _ in range(count)}

    def non_terminated_nodes(self, tag_filters):
        return [name for name, found in self.nodes.copy().items() if tag_filters.items() <= found.items()]

    def is_running(self, node_id):
        return node_id in self.nodes

    def is_terminated(self, node_id):
        return node_id not in self.nodes

    def node_tags(self, node_id):
        return self.nodes.get(node_id, {})

    def set_node_tags(self, node_id, tags):
        self.node_tags(node_id).update(tags)

    def internal_ip(self, node_id):
        return "127.0.0.1" if node_id == "head" else node_id

    external_ip = internal_ip

    def terminate_node(self, node_id):
        self.nodes.pop(node_id, None)

    def get_command_runner(self, *args, **kwargs):
        return Shell(self.state)


class Shell(CommandRunnerInterface):
    def __init__(self, state):
        self.state = state

    def run(self, cmd=None, *args, **kwargs):
        while self.state.read_text() != "broken set-up":
            time.sleep(0.2)
        if "install.sh" in cmd:
            raise RuntimeError("pip failed")


@contextmanager
def running(folder, state, version=1):
    """Yields the cluster, whose `state` is the file to write to."""
    (file := folder / "state").write_text(state)
    config = prepare_config(YAML(typ="safe").load(Path(__file__).parents[1] / "cluster.yaml"))
    config |= {
        "provider": {"type": "external", "module": f"{__name__}.Provider", "state": str(file)},
        "file_mounts": {},
    }
    (folder / "cloud.yaml").write_text(json.dumps(config))
    variables = {
        "PYTHONPATH": str(Path(__file__).parent),
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_enable_autoscaler_v2": str(version - 1),
        "RAY_CLOUD_INSTANCE_ID": "head",
        "RAY_NODE_TYPE_NAME": "head",
    }
    with logical_cluster.running(folder / "cloud.yaml", **variables) as cluster:
        cluster.state = file
        yield cluster
