"""A real TensorBoard process on loopback."""

import json
import sys
import tempfile
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress

import psutil
from running import wait_for
from s3_server import free_ports


class Server:
    def __init__(self, process, address, log):
        self.process, self.address, self._log = process, address, log

    def get(self, route, **query):
        with urllib.request.urlopen(f"{self.address}data/{route}?{urllib.parse.urlencode(query)}") as response:
            return json.load(response)

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def answers(self):
        assert self.process.poll() is None, self.log()
        with suppress(OSError):
            return self.get("environment")
        return None


@contextmanager
def tensorboard(logdir, *options, prefix=""):
    (port,) = free_ports(1)
    line = [sys.executable, "-m", "tensorboard.main", "--logdir", str(logdir), "--host=127.0.0.1", f"--port={port}"]
    line += [f"--path_prefix={prefix}"] if prefix else []
    with tempfile.TemporaryFile("a+") as log, psutil.Popen([*line, *options], stdout=log, stderr=log) as process:
        try:
            server = Server(process, f"http://127.0.0.1:{port}{prefix}/", log)
            wait_for(server.answers)
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in (*process.children(), process):
                    member.kill()
