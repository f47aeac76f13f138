import logging
import os
import uuid

import pytest
import s3_server
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=100,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """No test reads the user's caches, credentials or cluster, or reaches beyond loopback."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("LETHE_RAY_TEST_HUB"):  # only `make test-pretrained` sets it, to download models
            yield
            return
        for name in list(os.environ):
            if name.startswith(("AWS_", "HF_", "RAY_ADDRESS")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        values = {
            "HOME": str(home),
            "XDG_CACHE_HOME": str(home / ".cache"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HUB_OFFLINE": "1",
        }
        if not os.environ.get("LETHE_RAY_TEST_GPU"):
            values["CUDA_VISIBLE_DEVICES"] = ""
        for name, value in values.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def s3_process(tmp_path_factory):
    if not s3_server.WEED.exists():
        pytest.skip("needs SeaweedFS: put `weed` or `micromamba` on the PATH and run `make test`")
    with s3_server.running(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_process, monkeypatch):
    """The server, with this process set up to use it, and an empty `prefix`."""
    for name, value in s3_process.environment.items():
        monkeypatch.setenv(name, value)
    s3_process.prefix = f"s3://{s3_server.BUCKET}/{uuid.uuid4().hex[:8]}"
    yield s3_process
    if "s3" not in s3_process.processes:
        s3_process.start_gateway()


@pytest.fixture
def log(caplog):
    """What the package logs, from INFO up."""
    caplog.set_level(logging.INFO, "lethe_ray")
    return caplog
