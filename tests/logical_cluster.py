"""A Ray cluster on loopback that starts as a head with no cores. Run as a script, it obeys a line at a time."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import patch


class Remote:
    """The answers have a pipe of their own, because Ray's threads print to the script's output at any moment."""

    def __init__(self, questions, answers):
        self._questions, self._answers = questions, answers
        self.address = self._answer()

    def ask(self, *words):
        print(json.dumps(words), file=self._questions, flush=True)
        return self._answer()

    def _answer(self):
        return json.loads(self._answers.readline())


@contextmanager
def running(autoscaler_file=None, **variables):
    """A driver that joins needs these variables too, or it takes 127.0.0.1 to mean the machine's public address."""
    read, write = os.pipe()
    line = [sys.executable, __file__, str(write), *([str(autoscaler_file)] if autoscaler_file else [])]
    with (
        patch.dict(os.environ, {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}),
        os.fdopen(read) as answers,
        subprocess.Popen(
            line, env=os.environ | variables, text=True, stdin=subprocess.PIPE, pass_fds=[write]
        ) as process,
    ):
        os.close(write)
        yield Remote(process.stdin, answers)  # closing its input ends it


def serve(answers, autoscaler_file=None):
    import ray
    from ray.cluster_utils import Cluster

    from lethe_ray.executors.ray.autoscaler import autoscaler_reasons
    from lethe_ray.executors.ray.compat import on_loopback

    def answer(value):
        os.write(int(answers), f"{json.dumps(value)}\n".encode())

    with on_loopback():
        small = {"object_store_memory": 100 * 2**20, "include_dashboard": False}
        head = {"num_cpus": 0, "num_gpus": 0, "autoscaling_config": autoscaler_file}
        cluster, nodes = Cluster(initialize_head=True, head_node_args=head | small), []
        try:
            ray.init(address=cluster.address)
            answer(cluster.address)
            for verb, *given in map(json.loads, sys.stdin):
                if verb == "add":
                    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
                    nodes.append(cluster.add_node(**given[0], **small))
                elif verb == "kill":
                    cluster.remove_node(nodes.pop(given[0]), allow_graceful=False)
                elif verb == "request":
                    ray.util.placement_group(given)
                elif verb == "stop autoscaler":
                    cluster.head_node.all_processes["monitor"][0].process.terminate()
                elif verb == "reasons":
                    answer([reason.text for reason in autoscaler_reasons()])
                    continue
                free = ray.available_resources()
                answer([free.get("CPU", 0), free.get("GPU", 0)])
        finally:
            ray.shutdown()
            cluster.shutdown()


if __name__ == "__main__":
    serve(*sys.argv[1:])
