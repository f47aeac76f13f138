"""A real TensorBoard process and a real browser."""

import importlib.util
import time

import pytest
from running import wait_for
from support import execute, session_of, tiny_sweep
from tensorboard_server import tensorboard

from lethe_ray.report.publish import Publisher
from lethe_ray.report.tensorboard import event_file, scalars
from lethe_ray.tuning.jobs import RunMethod

pytestmark = pytest.mark.slow


def test_the_tab_follows_a_sweep_and_keeps_the_users_choices_and_zoom(book, page, tmp_path):
    book.add("ft", 0, avg_gap=2, test_acc=70, seconds=1)
    book.add("ft", 1, avg_gap=8, test_acc=90, seconds=2)
    book.add("ga", 0, avg_gap=1, test_acc=99, seconds=3)
    book.store(tmp_path / "tiny")
    with tensorboard(tmp_path / "tiny/tensorboard") as server:
        page.open_tab(server.address)
        assert page.front() == ["ga #0", "ft #0"]
        book.add("ft", 2, avg_gap=20, test_acc=10, seconds=9)
        book.store(tmp_path / "tiny")
        page.wait(lambda: page.bounds()[3] > 20)  # without a zoom, the axes make room

        page.choose(x="test_acc", x_aim="max")
        page.press("ga")
        page.point_at(70, 2, click=True)
        page.point_at(60, 10, drag_to=(92, 1))
        zoom, yaml = page.bounds(), page.all(".details pre")[0]
        assert zoom == pytest.approx([60, 92, 1, 10], abs=0.3)
        book.add("ft", 3, avg_gap=4, test_acc=80, seconds=50)
        book.add("salun", 0, avg_gap=50, test_acc=5, seconds=1)
        book.store(tmp_path / "tiny")
        page.wait(lambda: "salun" in page.texts("label") and page.front() == ["ft #0", "ft #3", "ft #1"])
        assert (page.bounds(), page.chosen("x"), page.chosen("x-aim")) == (zoom, "test_acc", "max")
        assert "lr: 0.01" in yaml.text

        page.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
        page.press("Download repeat.yaml", "a")
        wait_for(lambda: (tmp_path / "repeat.yaml").exists(), 20)
        assert (tmp_path / "repeat.yaml").read_text() == page.texts(".details pre")[0]
        page.press("Copy")
        page.wait(lambda: "Copied" in page.texts("button"))

        page.driver.switch_to.default_content()
        page.all("app-header-reload button")[0].click()
        page.driver.execute_script("location.hash = 'scalars'")
        page.wait(lambda: not page.all("iframe[src*=pareto]")[0].is_displayed())
        time.sleep(1)
        requests = page.requests()
        time.sleep(4)
        requests += (while_hidden := page.requests())
        assert [url for url in while_hidden if "pareto/sweep" in url] == []
        page.driver.execute_script("location.hash = 'pareto'")
        page.driver.execute_script("document.body.classList.add('dark-mode')")  # as TensorBoard's menu does
        page.enter_tab()
        page.wait_until_drawn()
        assert (page.colour_at(66.3, 8.3), page.bounds()) == ("#303030", zoom)
        requests = [url for url in requests + page.requests() if not url.startswith("data:")]
        assert f"{server.address}data/plugin/pareto/bokeh.js" in requests
        assert [url for url in requests if not url.startswith(server.address)] == []
        assert page.errors() == []
    page.wait(lambda: "TensorBoard did not answer" in page.texts(".status")[0])


def test_each_sweep_in_a_storage_folder_keeps_its_own_view(book, page, tmp_path):
    book.add("ft", 0, avg_gap=2, seconds=1)
    book.store(tmp_path / "<b>first")
    book.add("ga", 0, avg_gap=1, seconds=1)
    book.store(tmp_path / "request/search")
    with tensorboard(tmp_path, prefix="/board") as server:
        page.open_tab(server.address)
        assert page.texts("select[name=sweep]") == ["<b>firstrequest/search"]
        page.choose(y="trial number")
        page.choose(sweep=f"{tmp_path}/request/search")
        page.wait(lambda: page.front() == ["ga #0"])
        assert page.chosen("y") == "avg_gap"
        page.choose(sweep=f"{tmp_path}/<b>first")
        page.wait(lambda: page.front() == ["ft #0"])
        assert page.chosen("y") == "trial number"
        page.point_at(1, 0, click=True)
        assert f"storage: {tmp_path}\n" in page.texts(".details pre")[0]


def test_a_logdir_without_a_sweep_works_as_before_until_one_starts(book, tmp_path):
    (tmp_path / "events.out.tfevents.1").write_bytes(event_file(scalars({"loss": [(1, 0.5)]}), 1.0))
    (tmp_path / "manifest.json").write_text("[]")
    with tensorboard(tmp_path) as server:
        wait_for(lambda: server.get("plugins_listing")["scalars"]["enabled"])
        assert not server.get("plugins_listing")["pareto"]["enabled"]
        assert server.get("plugin/pareto/sweep", location=str(tmp_path.parent))["data"] is None
        book.store(tmp_path / "tiny")
        wait_for(lambda: server.get("plugins_listing")["pareto"]["enabled"])
        assert "Traceback" not in server.log()


def test_with_boto3_a_plain_tensorboard_follows_a_whole_sweep_in_a_bucket(s3, page):
    assert importlib.util.find_spec("boto3"), "TensorBoard's own S3 client is used only if boto3 is installed"

    def scalars():
        return server.get("plugin/scalars/tags")

    with tensorboard(f"{s3.prefix}/tiny/tensorboard", "--reload_interval=1") as server:
        session = session_of(tiny_sweep(s3.prefix, "methods.lethevit=null", "search.trials=3"))
        session.begin()
        wait_for(lambda: server.get("plugins_listing")["pareto"]["enabled"])
        page.open_tab(server.address)
        searched, publisher = 0, Publisher(session.scheduler)
        session.scheduler.listeners.append(publisher.on_event)
        while job := session.scheduler.take():
            if isinstance(job, RunMethod):
                session.scheduler.running(job, 1, {"loss": [(1, 0.5)]})
                wait_for(lambda: any(run.startswith("running/") for run in scalars()), 60)
            error = execute(job, session.scheduler)
            session.scheduler.finish(job, error)
            publisher.close()
            wait_for(lambda: not any(run.startswith("running/") for run in scalars()), 60)
            if isinstance(job, RunMethod) and job.phase == "search":
                searched += 1
                page.wait(lambda searched=searched: page.texts(".counts")[0].startswith(f"{searched} trial"))
                if searched == 1:
                    s3.kill()
                    page.wait(lambda: "may be out of date: cannot list" in page.texts(".status")[0])
                    wait_for(lambda: "It keeps trying" in server.log())
                    assert page.front() == ["ft #0"]
                    s3.start_gateway()

        stored = {name.rpartition("/")[0] for name in session.plan.folder.tensorboard.files()}
        wait_for(lambda: set(server.get("runs")) == stored and any("ft/final" in run for run in scalars()), 60)
        (final,) = (run for run in session.scheduler.results.records if (run.method, run.phase) == ("ft", "final"))
        curve = server.get("plugin/scalars/scalars", run=min(one for one in stored if "ft/" in one), tag="result/mia")
        assert curve[0][2] == pytest.approx(final.metrics["mia"])
        page.choose(split="test")
        page.wait(lambda: page.layer("trials") == [(final.metrics["test_acc"], final.metrics["avg_gap"])])
        assert (searched, page.texts(".status")) == (3, [""])
        assert "Traceback" not in server.log()
