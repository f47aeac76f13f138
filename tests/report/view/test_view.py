"""The view in a real browser, as report.html holds it."""

from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lethe_ray.report.tables import trials_table
from lethe_ray.tuning.results import front

HOSTILE = "</script><img src=x onerror=alert(1)> $$x^2$$ @{x} <!--"
LIMIT = {"test_acc": {"min": 70}}


@pytest.fixture
def book(book):
    """Two methods with trials of every kind. `ga #0` would dominate all others, and breaks the limit."""
    for name, gap, accuracy in (("original", 9, 90), ("retrain", 0, 80), ("retrain_again", 1.5, 78)):
        book.add(name, avg_gap=gap, test_acc=accuracy, seconds=500)
    for method, number, gap, accuracy, seconds in (
        ("ft", 0, 2, 72, 8),
        ("ft", 1, 4, 81, 4),
        ("ft", 2, 6, 88, 6),
        ("ga", 0, 1, 60, 1),
        ("ga", 1, 7, 75, 2),
    ):
        book.add(method, number, avg_gap=gap, test_acc=accuracy, seconds=seconds)
    book.add("ga", 2, status="diverged", avg_gap=0, test_acc=99, seconds=0)
    book.add("ga", 3, status="failed")
    return book


def test_the_browsers_front_is_the_one_that_the_tables_have(page):
    page.driver.execute_script(
        files("lethe_ray.report.view").joinpath("front.js").read_text() + "window.paretoFront = paretoFront;"
    )
    clouds = st.integers(1, 4).flatmap(lambda size: st.lists(st.tuples(*[st.integers(-3, 3)] * size), max_size=25))

    @settings(max_examples=60)
    @given(clouds)
    def agree(points):
        assert page.driver.execute_script("return paretoFront(arguments[0])", points) == front(points)

    agree()


def test_the_front_follows_the_axes_their_aims_the_limits_and_the_methods(book, page, show):
    show(require=LIMIT)
    assert page.front() == ["ft #0", "ft #1", "ga #1"]
    assert page.layer("front") == [(8, 2), (4, 4), (2, 7)]
    assert page.layer("trials", "x", "y", "fill") == [(6, 6, "#0072b2"), (1, 1, None)]
    assert page.layer("staircase") == [(2, 7), (2, 7), (4, 7), (4, 4), (8, 4), (8, 2)]
    assert page.layer("winners") == [(8, 2), (2, 7)]
    assert (page.colour_at(4, 4), page.colour_at(2, 7)) == ("#0072b2", "#d55e00")
    counts = "7 trials on validation: 3 on the front, 1 outside the limits, 1 diverged, 1 failed."
    assert page.texts(".counts") == [counts]

    page.choose(x="test_acc")
    assert (page.chosen("x-aim"), page.front()) == ("match", ["ft #0", "ft #1"])
    page.choose(x_aim="max")
    assert page.front() == ["ft #0", "ft #1", "ft #2"]
    page.press("ft")
    assert (page.front(), page.layer("trials")) == (["ga #1"], [(60, 1)])
    page.press("ft")
    page.choose(x_aim="")
    assert page.front() == []
    assert page.texts(".counts")[0].endswith("choose which way test_acc is better.")

    page.press("within test_acc ≥ 70")
    page.choose(front="objectives")
    marked = trials_table(book.results(require=LIMIT)).query("on_front")
    assert page.front() == [f"{row.method} #{row.trial}" for row in marked.itertuples()] == ["ga #0"]


def test_references_are_marked_and_each_split_is_shown_apart(book, page, show):
    book.confirm("original", 12, 14, test_acc=91)
    book.confirm("retrain", 0, 0, test_acc=83)
    book.confirm("retrain_again", 2, 4, test_acc=82)
    book.confirm("ft", 3, 4, number=0, test_acc=71, seconds=9)
    book.confirm("ga", 20, None, number=1, test_acc=74, seconds=3)
    show(require=LIMIT)
    assert page.labels() == ["original", "retrain", "noise floor"]
    assert (page.layer("lines y", "y"), page.layer("noise y", "y0", "y1")) == ([(9,), (0,)], [(0, 1.5)])
    assert page.bounds()[1] < 10, "the references' training time must not stretch the axis"

    page.choose(x="test_acc")
    assert page.layer("references") == [(90, 9), (80, 0)]
    assert (page.layer("noise x", "x0", "x1"), page.layer("lines x", "x")) == ([(78, 82)], [(70,)])
    assert page.of_plot("plot.left[0].axis_label") == "avg_gap on validation (lower is better)"

    page.choose(split="test")
    assert (page.layer("trials"), page.layer("front")) == ([(71, 3.5), (74, 20)], [])
    assert (page.layer("references"), page.layer("noise y", "y0", "y1")) == ([(91, 13), (83, 0)], [(0, 3)])
    assert page.of_plot("plot.left[0].axis_label") == "avg_gap on test (lower is better)"
    assert page.texts(".counts") == [
        "2 winners on test: 1 of their runs diverged. Fronts are drawn on validation only."
    ]
    page.point_at(74, 20, click=True)
    assert "On test, over 1 seed: avg_gap 20.00, test_acc 74.00" in page.texts(".tooltip")[0]
    assert page.texts(".details th") == ["metric", "validation, 1 seed", "test, 1 seed"]
    assert page.texts(".details td")[:3] == ["test_acc", "75.00", "74.00"]


def test_users_text_stays_text_and_nothing_is_loaded(book, page, show, tmp_path):
    book.add(HOSTILE, 0, params={"lr": 0.012345, "note": HOSTILE}, avg_gap=3, seconds=3)
    scenarios = [{"label": f"{HOSTILE}{key}", "key": key, "settings": {"data": HOSTILE}} for key in "st"]
    show(name=HOSTILE, scenarios=scenarios)
    page.point_at(3, 3, click=True)
    tooltip = page.texts(".tooltip > div")
    assert tooltip[1:] == ["On validation: avg_gap 3.00, seconds 3.00", "lr 0.0123", f'note "{HOSTILE}"']
    assert page.texts(".pareto h4") == [f"{HOSTILE}s", f"{HOSTILE}t", f"{HOSTILE} #0"]
    assert HOSTILE in page.texts("label")
    assert page.all(".pareto img") == []
    assert {url for url in page.requests() if not url.startswith("data:")} == {(tmp_path / "report.html").as_uri()}


def test_the_results_table_fits_a_window_of_1200_pixels(book, page, show):
    figures = dict.fromkeys(("forget_acc", "retain_acc", "test_acc", "mia"), 100)
    label = "lethevit_without_the_contrastive_phase_and_with_a_random_mask"
    book.add(label, 0, avg_gap=1, seconds=1)
    for method, number, first in (("retrain", None, 0), ("ft", 0, 80), (label, 0, 100)):
        for seed, value in ((1, first), (2, first / 4)):
            book.add(method, number, "final", seed, avg_gap=value, seconds=400 * value, **dict.fromkeys(figures, value))
    show()
    assert page.texts(".results tr:last-child td")[-1] == "+12.50 [-82.80, +107.80] unclear"
    table = page.all("table.results")[0]
    assert table.rect["x"] + table.rect["width"] <= page.all("h1")[0].rect["x"] + page.all("h1")[0].rect["width"] < 1200


@pytest.mark.slow
def test_each_scenario_has_its_own_front_and_can_be_hidden(book, page, show):
    book.scenario = "t"
    book.add("ft", 0, avg_gap=30, seconds=30)
    show(scenarios=[{"label": f"fraction={key}", "key": key, "settings": {}} for key in "stuvwxy"])
    assert len(page.all(".chart")) == 6
    assert (page.layer("front", chart=0), page.layer("front", chart=1)) == ([(1, 1)], [(30, 30)])
    page.press("None")
    page.press("fraction=t")
    page.press("fraction=y")
    assert (page.texts(".panel h4"), page.front()) == (["fraction=t", "fraction=y"], ["ft #0"])


@pytest.mark.slow
def test_the_mouse_zooms_and_reaches_trials_that_lie_on_one_spot(book, page, show):
    book.add("ft", 3, avg_gap=6, seconds=6)
    show(require=LIMIT)
    whole = page.bounds()
    for name in ("ft #2", "ft #3", "ft #2"):
        page.point_at(6, 6, click=True)
        assert page.texts(".details h4") == [name]
    page.point_at(7, 8, drag_to=(4, 4))
    assert page.bounds() == pytest.approx([4, 7, 4, 8], abs=0.1)
    assert page.texts(".details h4") == ["ft #2"], "a drag that ends on a trial is no click"
    page.press("Zoom to the front")
    assert page.bounds() == pytest.approx([1.52, 8.48, 1.6, 7.4])
    page.press("Show all")
    assert page.bounds() == whole
    page.press("Diverged and failed trials")
    page.press("ga #3")
    assert page.texts(".details .problem") == ["It failed."]


@pytest.mark.slow
def test_a_lone_objective_is_drawn_by_trial_and_a_log_axis_counts_what_it_leaves_out(book, page, show):
    book.add("ft", 3, avg_gap=0, seconds=6)
    show(objectives={"avg_gap": "min"})
    assert (page.chosen("x"), page.front()) == ("trial number", ["ft #3", "ga #0"])
    page.press("log")
    assert page.layer("front") == [(0, 1)]
    assert "1 not above 0, so off the log axis" in page.texts(".counts")[0]
    assert page.texts(".references") == ["original: avg_gap 9.00 · retrain: avg_gap 0.00 · noise floor: avg_gap ±1.50"]
    assert 0 < page.bounds()[2] < 1
