import json
import logging
import re

from test_records import MANIFEST, RECORD

from lethe_ray.report.plugin.follower import Follower
from lethe_ray.storage import Folder
from lethe_ray.storage.records import SweepFolder


def statuses(snapshot):
    return [trial["status"] for trial in json.loads(snapshot.data)["trials"]]


def test_a_sweep_in_format_1_is_shown_as_it_is_stored(tmp_path):
    folder = SweepFolder(Folder.at(tmp_path))
    folder.root.write("manifest.json", json.dumps(MANIFEST).encode())
    folder.records.write("run.json", json.dumps(RECORD).encode())
    data = json.loads(Follower(folder).poll().data)
    assert [(trial["validation"], trial["winner"]) for trial in data["trials"]] == [([2.5, 80], True)]
    assert [metric["aim"] for metric in data["metrics"]] == ["min", None]
    assert folder.root.files() == ["manifest.json", "records/run.json"]


def test_it_follows_records_that_come_change_break_and_go_and_a_changed_sweep(book, tmp_path):
    book.add("ft", 0, status="failed")
    folder = book.store(tmp_path)
    follower = Follower(folder)
    first = follower.poll()
    assert (statuses(first), follower.poll()) == (["failed"], first)

    folder.save(book.records[0].model_copy(update={"status": "ok"}))  # a failed run is tried again under its id
    book.add("ft", 1, status="diverged")
    book.store(tmp_path)
    assert statuses(second := follower.poll()) == ["ok", "diverged"]
    assert second.version != first.version

    folder.records.write("run1.json", b"{")
    assert statuses(third := follower.poll()) == ["ok"]
    assert re.fullmatch(r"1 record left out\. .*run1\.json is damaged .*", *third.problems)
    folder.records.remove("run1.json")
    assert follower.poll().problems == []

    book.store(tmp_path, id="another scenario")
    assert statuses(follower.poll()) == []
    book.store(tmp_path, format_version=2)
    assert "Upgrade lethe_ray" in follower.poll().problems[0]


def test_a_large_sweep_appears_bit_by_bit(book, tmp_path):
    for number in range(250):
        book.add("ft", number, avg_gap=1, seconds=1)
    (tmp_path / "records").mkdir()
    for record in book.records:
        (tmp_path / f"records/{record.id}.json").write_bytes(record.serialise())
    follower = Follower(book.store(tmp_path))
    snapshots = [follower.poll(read_seconds=0) for _ in range(2)]
    assert [(len(statuses(snapshot)), snapshot.unread) for snapshot in snapshots] == [(200, 50), (250, 0)]


def test_in_a_bucket_only_new_and_replaced_records_are_fetched(book, s3, caplog):
    def fetched():
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "s3fs"):
            follower.poll()
        return sorted(re.findall(r"CALL: get_object .*/(\w+)\.json", caplog.text))

    book.add("ft", 0, avg_gap=1, seconds=1)
    book.add("ft", 1, status="failed")
    folder = book.store(s3.prefix)
    follower = Follower(folder)
    assert (fetched(), fetched()) == (["manifest", "run0", "run1"], [])
    book.add("ft", 2, avg_gap=1, seconds=1)
    folder.save(book.records[2])
    folder.save(book.records[1].model_copy(update={"status": "ok"}))
    assert fetched() == ["run1", "run2"]
