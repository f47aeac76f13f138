import itertools

import browser
import pytest

from lethe_ray.evaluation.registry import describe_metrics
from lethe_ray.report.html import render
from lethe_ray.scenarios.one_shot.spec import OneShotSpec
from lethe_ray.storage import Folder
from lethe_ray.storage.records import Manifest, Record, SweepFolder
from lethe_ray.tuning.results import SweepResults


class Book:
    """Records with figures chosen by the test."""

    def __init__(self):
        self.records = []
        self.scenario = "s"
        self._clock = itertools.count(1)

    def add(self, method, number=None, phase="search", seed=0, status="ok", params=None, threads=1, **metrics):
        self.records.append(
            Record(
                id=f"run{len(self.records)}",
                manifest="m",
                scenario=self.scenario,
                method=method,
                type="ft",
                trial=None if number is None else f"trial{number}",
                number=number,
                params={} if number is None else params or {"lr": (number + 1) / 100},
                phase=phase,
                seed=seed,
                status=status,
                metrics=metrics,
                error=None if status == "ok" else f"Traceback\nIt {status}.",
                curves={"loss/cross_entropy": [(1, 0.5), (2, 0.25)]},
                finished_at=next(self._clock),
                environment={"device": "cpu", "threads": threads},
            )
        )

    def confirm(self, method, *gaps, number=None, **metrics):
        for seed, gap in enumerate(gaps, start=1):
            self.add(method, number, "final", seed, "diverged" if gap is None else "ok", avg_gap=gap or 0, **metrics)

    def results(self, **changes):
        labels = dict.fromkeys(record.method for record in self.records if record.trial)
        manifest = {
            "id": "m",
            "name": "book",
            "scenarios": [{"label": "default", "key": "s", "settings": {}}],
            "methods": [{"label": label, "type": "ft", "searched": {"lr": "0 to 1"}} for label in labels],
            "metrics": describe_metrics("one_shot"),
            "roles": OneShotSpec.roles,
            "objectives": {"avg_gap": "min", "seconds": "min"},
            "require": {},
            "seeds": {"search": [0], "final": [1, 2]},
        }
        return SweepResults(Manifest(**manifest | changes), self.records)

    def store(self, location, **changes):
        """Writes the manifest, and the records that are not there yet."""
        folder = SweepFolder(Folder.at(location))
        self.results(**changes).manifest.save(folder.root, SweepFolder.MANIFEST)
        for record in self.records:
            if not folder.records.exists(f"{record.id}.json"):
                folder.save(record)
        return folder


@pytest.fixture(scope="session")
def driver():
    if not (browser.CHROMIUM and browser.DRIVER):
        pytest.skip("needs `chromium` and `chromedriver` on the PATH")
    with browser.chromium() as opened:
        yield opened


@pytest.fixture
def page(driver):
    page = browser.Page(driver)
    yield page
    driver.get("about:blank")


@pytest.fixture
def show(book, page, tmp_path):
    """Opens the book's report.html. No script of it may fail."""

    def open_report(**changes):
        (tmp_path / "report.html").write_bytes(render(book.results(**changes), SweepFolder(Folder.at(tmp_path))))
        page.open_report(tmp_path / "report.html")

    yield open_report
    assert page.errors() == []


@pytest.fixture
def book():
    return Book()
