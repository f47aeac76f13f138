import gc
import pickle

import numpy as np
import psutil
import pytest

from lethe_ray.data import cache
from lethe_ray.data.arrays import Listing


@pytest.mark.parametrize(("limit", "count"), [("1", 3), (str(10**9), 2100)], ids=["on disk", "in memory"])
def test_large_pixels_are_shared_by_reference_on_one_machine_and_leave_no_file(monkeypatch, tmp_path, limit, count):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv(cache.LIMIT_VARIABLE, limit)
    source = np.random.RandomState(0).randint(256, size=(count, 90, 90), dtype=np.uint8)
    open_files = psutil.Process().num_fds()
    images = Listing.of_array(source, np.zeros(count, int)).take(np.arange(count)[::-1])
    with cache.on_one_machine():
        near = pickle.dumps(images)
    far = pickle.dumps(images)
    assert len(near) < source.nbytes / 10 < source.nbytes < len(far)
    for sent in (near, far):
        assert np.array_equal(pickle.loads(sent).pixels[:, 0], source[::-1])
    assert [path for path in cache.cache_folder().rglob("*") if path.is_file()] == []
    del images
    gc.collect()
    assert psutil.Process().num_fds() <= open_files
