import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from s3_server import BUCKET, SECRET, free_ports
from support import run_here, tiny_sweep

from lethe_ray import InputError, load_results, run_sweep
from lethe_ray.errors import StorageError
from lethe_ray.storage import Folder
from lethe_ray.storage.s3 import s3_client


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return Folder.at(f"{request.getfixturevalue('s3').prefix if request.param == 's3' else tmp_path}/é [1]*")


def test_a_disk_and_a_bucket_behave_alike(folder):
    assert (folder.files(), folder.exists("a")) == ([], False)
    with pytest.raises(FileNotFoundError):
        folder.read("a")
    for name in ("a", "ab/c d+e%20", "ab/*", "abc/f"):
        folder.write(name, b"old")
        folder.write(name, name.encode())
    assert [folder.read(name).decode() for name in folder.files()] == ["a", "ab/*", "ab/c d+e%20", "abc/f"]
    assert ((folder / "ab").files(), folder.exists("ab")) == (["*", "c d+e%20"], True)
    for name in ("ab/*", "absent"):
        folder.remove(name)
    assert (folder / "ab").files() == ["c d+e%20"]
    folder.remove_folder("ab")
    assert folder.files() == ["a", "abc/f"]


def test_of_many_that_create_one_file_at_once_exactly_one_does(folder):
    with ThreadPoolExecutor(3) as pool:
        for name in "ab":
            created = list(pool.map(folder.create, name * 3, [b"\0", b"\1", b"\2"]))
            assert (sum(created), folder.read(name)) == (1, bytes([created.index(True)]))


def test_a_listing_goes_beyond_one_page(s3):
    names = [f"{number:04}" for number in range(1003)]
    s3.client.pipe({f"{s3.prefix}/{name}": b"" for name in names}, batch_size=32)
    assert Folder.at(s3.prefix).files() == names


def test_a_write_waits_for_an_outage_to_end(s3):
    s3.kill()
    back = threading.Timer(3, s3.start_gateway)
    back.start()
    Folder.at(s3.prefix).write("a", b"kept")
    back.join()
    assert s3.client.cat_file(f"{s3.prefix}/a") == b"kept"


def write_credentials(file, secret=SECRET):
    partial = file.with_suffix(".partial")
    partial.write_text(f"[default]\naws_access_key_id = dummy-writer\naws_secret_access_key = {secret}\n")
    partial.replace(file)


@pytest.fixture
def credentials_file(s3, tmp_path, monkeypatch):
    """The only source of credentials. It does not exist yet."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("LETHE_RAY_OUTAGE_SECONDS", "20")
    return tmp_path / "credentials"


def test_credentials_that_come_late_are_found(s3, credentials_file):
    with pytest.raises(StorageError, match="Unable to locate credentials"):
        Folder.at(s3.prefix).without_retries.write("a", b"too early")
    late = threading.Timer(0.5, write_credentials, [credentials_file])
    late.start()
    Folder.at(s3.prefix).write("a", b"kept")
    late.join()
    assert s3.client.cat_file(f"{s3.prefix}/a") == b"kept"


def test_credentials_that_were_replaced_are_read_again_before_a_call_fails(s3, credentials_file):
    write_credentials(credentials_file, "expired")
    s3_client().connect()  # as an earlier call would have, while they were valid
    write_credentials(credentials_file)
    assert Folder.at(s3.prefix).create("a", b"kept")
    assert s3.client.cat_file(f"{s3.prefix}/a") == b"kept"


@pytest.mark.parametrize("call", [Folder.files, lambda folder: folder.exists("a"), lambda folder: folder.read("a")])
def test_a_server_that_stays_away_never_passes_for_an_empty_one(s3, monkeypatch, call):
    monkeypatch.setenv("LETHE_RAY_OUTAGE_SECONDS", "0")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(StorageError, match="Could not connect"):
        call(Folder.at(s3.prefix))


@pytest.mark.parametrize(
    ("bucket", "variables", "message"),
    [
        ("absent", {}, "There is no bucket absent"),
        ("no bucket!", {}, "There is no bucket no bucket!"),
        (BUCKET, {"AWS_SECRET_ACCESS_KEY": "wrong"}, "cannot list .* refused these credentials"),
        (BUCKET, {"AWS_ACCESS_KEY_ID": "dummy-reader"}, "cannot write .* refused these credentials"),
        (BUCKET, {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "Unable to locate credentials. Set AWS_"),
        (BUCKET, {"AWS_ENDPOINT_URL": "http://127.0.0.1:{port}"}, "Could not connect .* AWS_ENDPOINT_URL"),
        (BUCKET, {"LETHE_RAY_OUTAGE_SECONDS": "soon"}, "whole number of seconds"),
    ],
)
def test_unusable_storage_is_refused_with_its_cause_and_no_bucket_is_made(s3, monkeypatch, bucket, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(port=free_ports(1)[0]))
    with pytest.raises(InputError, match=message):
        run_sweep(tiny_sweep(f"s3://{bucket}/refused"))
    assert s3.client.ls("") == [BUCKET]
    assert s3.contents(f"{BUCKET}/refused") == {}


def test_a_sweep_in_a_bucket_equals_one_on_a_disk_and_stores_no_key(s3, tmp_path, monkeypatch):
    for storage in (s3.prefix, tmp_path):
        run_here(tiny_sweep(storage, "methods.ft=null", "search.trials=1"))
    stored = {path.split("/", 2)[2]: content for path, content in s3.contents(s3.prefix).items()}
    on_disk = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert {name for name in stored.keys() ^ on_disk if "/tensorboard/" not in name} == set()
    weights = "tiny/best/lethevit/model.safetensors"
    assert stored[weights] == (tmp_path / weights).read_bytes()
    assert [name for name, content in stored.items() if SECRET.encode() in content or b"dummy-" in content] == []
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-reader")
    pd.testing.assert_frame_equal(
        *(load_results(f"{storage}/tiny").trials.drop(columns="seconds") for storage in (s3.prefix, tmp_path))
    )
