"""The published files, read back by the programs that users read them with."""

import csv
import html
import io
import json
import re
import time
import urllib.parse
import urllib.request

import pytest
from tensorboard import program
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugin_util import markdown_to_safe_html

from lethe_ray.report.publish import publish
from lethe_ray.report.tensorboard import EventWriter
from lethe_ray.storage import Folder
from lethe_ray.storage.records import SweepFolder

HOSTILE = "=1+1 <script>alert(1)</script> | *b* $x^$ ../../up"


@pytest.fixture
def folder(tmp_path):
    return SweepFolder(Folder.at(tmp_path / "sweep"))


def test_a_running_tensorboard_follows_the_front_and_has_every_methods_columns(book, folder):
    board = EventWriter(folder.tensorboard)
    book.add("ft", 0, avg_gap=5, seconds=5, test_acc=50)
    objectives = {"avg_gap": "min", "seconds": "min", "test_acc": "max"}
    publish(book.results(objectives=objectives), folder, board)
    server = program.TensorBoard()
    server.configure(logdir=folder.tensorboard.location, host="127.0.0.1", port=0, reload_interval=1, load_fast="false")
    address = server.launch()

    def get(route, **query):
        with urllib.request.urlopen(f"{address}data/plugin/{route}?{urllib.parse.urlencode(query)}") as response:
            return response.read()

    def wait_for_rows(expected):
        request = json.dumps({"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 99})
        for _ in range(300):
            groups = json.loads(get("hparams/session_groups", request=request)).get("sessionGroups", [])
            found = {(group["hparams"]["method"], group["hparams"]["on_front"]) for group in groups}
            if found == expected:
                return groups
            time.sleep(0.2)
        pytest.fail(f"TensorBoard shows {found}")

    wait_for_rows({("ft", True)})
    book.add("lethevit", 0, params={"lr": 0.1, "tau": 0.07}, avg_gap=1, seconds=1, test_acc=90)
    publish(book.results(objectives=objectives), folder, board)
    groups = wait_for_rows({("ft", False), ("lethevit", True)})

    columns = [column["name"] for column in json.loads(get("hparams/experiment", request="{}"))["hparamInfos"]]
    assert columns[:3] == ["method", "on_front", "params/lr"]
    assert "params/tau" in columns
    best = next(group for group in groups if group["hparams"]["on_front"])
    assert {value["name"]["tag"]: value["value"] for value in best["metricValues"]}["result/avg_gap"] == 1
    curve = json.loads(get("scalars/scalars", run=best["sessions"][0]["name"], tag="loss/cross_entropy"))
    assert [point[1:] for point in curve] == [[1, 0.5], [2, 0.25]]


def runs_in(folder):
    events = EventMultiplexer().AddRunsFromDirectory(folder.tensorboard.location)
    events.Reload()
    return events


def test_a_job_in_progress_shows_each_point_once_and_then_makes_way(book, folder):
    board = EventWriter(folder.tensorboard)
    points = [(1, 0.5), (2, 0.25), (3, 0.125)]
    for done in (1, 3):
        board.show_live("job", "ft #0", done, {"loss": points[:done]})
    events = runs_in(folder)
    assert [event.step for event in events.Tensors("running/ft 0-job", "loss")] == [1, 2, 3]
    board.end_live("job")
    publish(book.results(), folder, board)
    assert not folder.tensorboard.exists("running")


def test_users_text_stays_text(book, folder, tmp_path):
    book.add(HOSTILE, 0, avg_gap=1.5, seconds=2)
    scenarios = [{"label": HOSTILE, "key": key, "settings": {"data": HOSTILE}} for key in "st"]
    publish(book.results(name=HOSTILE, scenarios=scenarios), folder, EventWriter(folder.tensorboard))

    assert [path.name for path in tmp_path.iterdir()] == ["sweep"]
    (row,) = csv.DictReader(io.StringIO(folder.root.read("trials.csv").decode()))
    assert row["method"] == row["scenario"] == f"'{HOSTILE}"
    page = folder.root.read("report.html").decode()
    assert "<script>alert" not in page
    assert f"<h1>{html.escape(HOSTILE)}</h1>" in page

    events, tag = runs_in(folder), "summary"
    run = min(events.PluginRunToTagToContent("text"))
    table = markdown_to_safe_html(events.Tensors(run, tag)[-1].tensor_proto.string_val[0])
    cells = re.findall(r"<td>([^<]*)</td>", table)
    assert [html.unescape(cell) for cell in cells if cell] == ["original", "retrain", "retrain_again", HOSTILE]
