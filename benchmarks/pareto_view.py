"""Times the Pareto view on a made-up sweep, in a real TensorBoard and Chromium. docs/outputs.md has the figures.

python benchmarks/pareto_view.py [--trials 10000] [--s3]
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from lethe_ray.evaluation.registry import describe_metrics
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.scenarios.one_shot.spec import OneShotSpec

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import s3_server
from browser import Page, chromium
from tensorboard_server import tensorboard

from lethe_ray.report.html import render
from lethe_ray.report.tensorboard import EventWriter
from lethe_ray.storage import Folder
from lethe_ray.storage.records import Manifest, Record, SweepFolder
from lethe_ray.tuning.results import SweepResults

METHODS = built_in_methods(OneShotMethod)
MANIFEST = Manifest.model_validate(
    {
        "id": "made up",
        "name": "large",
        "scenarios": [{"label": "default", "key": "scenario", "settings": {}}],
        "methods": [{"label": name, "type": name, "searched": {"lr": "0 to 1"}} for name in METHODS],
        "metrics": describe_metrics("one_shot"),
        "roles": OneShotSpec.roles,
        "objectives": {"avg_gap": "min", "seconds": "min"},
        "require": {},
        "seeds": {"search": [0], "final": []},
    }
)
# Each of these runs in the page, and is timed there until the frame after it has been painted.
ACTIONS = {
    "hiding or showing a method": "document.querySelector('[name=methods]').click()",
    "another axis": "const menu = document.querySelector('[name=x]'); menu.selectedIndex = round % 4;"
    "menu.dispatchEvent(new Event('change'))",
    "zooming": "document.querySelectorAll('.heading button')[round % 2].click()",
    "hovering": "const chart = document.querySelector('.chart'), {x, y} = chart.getBoundingClientRect();"
    "chart.dispatchEvent(new PointerEvent('pointermove', {clientX: x + 200 + 9 * round, clientY: y + 200}))",
}


def made_up_record(index: int) -> Record:
    draw, method = random.Random(index), MANIFEST.methods[index % len(MANIFEST.methods)].label
    metrics = {name: draw.uniform(1, 100) for name in describe_metrics("one_shot")}
    return Record(
        id=f"run{index}",
        manifest=MANIFEST.id,
        scenario="scenario",
        method=method,
        type=method,
        trial=f"trial{index}",
        number=index // len(MANIFEST.methods),
        params=METHODS[method].parse({}).model_dump() | {"lr": draw.random()},
        phase="search",
        seed=0,
        status="ok",
        metrics=metrics | {"avg_gap": draw.uniform(1, 30) + 50 / metrics["seconds"]},
        curves={name: [(epoch, draw.random()) for epoch in range(10)] for name in ("loss", "forget", "retain", "test")},
        finished_at=time.time(),
        environment={"device": "cpu", "threads": 1},
    )


@contextmanager
def timing(title: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(f"{title}: {time.perf_counter() - began:.2f} s", flush=True)


def time_actions(page: Page) -> None:
    for title, action in ACTIONS.items():
        script = f"""const [round, done] = arguments, began = performance.now(); {action};
            const plots = () => Bokeh.index.roots.filter((view) => view.frame);
            const frame = () => new Promise((go) => requestAnimationFrame(() => setTimeout(go)));
            (async () => {{
                do await frame(); while (plots().length !== 1 || !plots()[0].is_idle);
                await plots()[0].ready;
                await frame();
                done(performance.now() - began);
            }})();"""
        print(f"{title}: {median(page.driver.execute_async_script(script, one) for one in range(8)) / 1000:.2f} s")


def has_trials(page: Page, count: int) -> Callable[[], bool]:
    return lambda: "".join(page.texts(".counts")).startswith(f"{count:,} trials")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--s3", action="store_true", help="store the sweep in the tests' SeaweedFS, on loopback")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if arguments.s3:
            os.environ.update(stack.enter_context(s3_server.running(scratch)).environment)
        folder = SweepFolder(Folder.at(f"s3://{s3_server.BUCKET}" if arguments.s3 else scratch) / MANIFEST.name)
        records = list(map(made_up_record, range(arguments.trials)))
        results = SweepResults(MANIFEST, records)
        MANIFEST.save(folder.root, SweepFolder.MANIFEST)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(folder.save, records))
        EventWriter(folder.tensorboard).update(results)  # TensorBoard loads these runs while the tab is timed
        page = Page(stack.enter_context(chromium()), 1440, 900)
        print(f"{len(records):,} trials; load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")

        with timing("making report.html"):
            size = (scratch / "report.html").write_bytes(render(results, folder))
        with timing(f"opening report.html, {size / 1e6:.1f} MB"):
            page.open_report(scratch / "report.html")
        time_actions(page)

        server = stack.enter_context(tensorboard(folder.tensorboard.location))
        for title in ("opening the tab for the first time", "opening it again"):
            page = Page(page.driver, 1440, 900)
            with timing(title):
                page.driver.get(f"{server.address}#pareto")
                page.enter_tab()
                page.wait(has_trials(page, len(records)), 900)
                page.wait_until_drawn()
        with timing("a new trial appears"):
            folder.save(made_up_record(len(records)))
            page.wait(has_trials(page, len(records) + 1))
        time_actions(page)


if __name__ == "__main__":
    main()
