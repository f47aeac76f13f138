import functools
import hashlib
import http.server
import io
import threading
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat

from lethe_ray.data.distribution import File
from lethe_ray.data.registry import NAMED_SOURCES
from lethe_ray.data.spec import DataSpec
from lethe_ray.errors import NotThereYet


@pytest.fixture
def site(tmp_path, monkeypatch):
    """SVHN, served on loopback from the folder that this yields."""
    served = tmp_path / "site"
    served.mkdir()
    content = io.BytesIO()
    savemat(content, {"X": np.zeros((32, 32, 3, 2), np.uint8), "y": np.uint8([[4], [2]])})
    files = tuple(File(file.name, hashlib.md5(content.getvalue()).hexdigest()) for file in NAMED_SOURCES["svhn"].files)
    for file in files:
        (served / file.name).write_bytes(content.getvalue())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(NAMED_SOURCES, "svhn", replace(NAMED_SOURCES["svhn"], site=address, files=files))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield served
        server.shutdown()


def test_data_is_downloaded_once(site):
    assert DataSpec(name="svhn").open(download=True).train_labels.tolist() == [4, 2]
    for file in site.iterdir():
        file.unlink()
    assert DataSpec(name="svhn").open(download=True).train_labels.tolist() == [4, 2]


def test_a_dry_run_downloads_nothing(site, tmp_path):
    with pytest.raises(NotThereYet, match="will download it"):
        DataSpec(name="svhn").open(download=False)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(("content", "cause"), [(None, "404"), (b"a captive portal's page", "wrong checksum")])
def test_a_failed_download_says_what_to_do_and_leaves_no_part_behind(site, tmp_path, content, cause):
    (site / "test_32x32.mat").unlink()
    if content:
        (site / "test_32x32.mat").write_bytes(content)
    with pytest.raises(NotThereYet, match=cause) as caught:
        DataSpec(name="svhn").open(download=True)
    folder = tmp_path / "cache/lethe_ray/svhn"
    assert f"{NAMED_SOURCES['svhn'].site}test_32x32.mat and put them in {folder}" in str(caught.value)
    assert [file.name for file in folder.iterdir()] == ["train_32x32.mat"]
