"""A real Chromium, and the Pareto view as its user sees and handles it."""

import json
import os
import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

CHROMIUM, DRIVER = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
_OPTIONS = (
    "--headless",
    "--disable-gpu",
    "--disable-3d-apis",  # the view must draw without WebGL
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_PLOT = """
const chart = [...document.querySelectorAll(".chart")].filter((one) => one.offsetParent)[arguments[0]];
const view = Bokeh.index.roots.find((one) => one.frame && chart.contains(one.el));
const plot = view.model;
"""


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    for option in (*_OPTIONS, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(option)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # With a driver's path, Selenium looks for nothing and downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


class Page:
    def __init__(self, driver, width=1200, height=900):
        self.driver = driver
        driver.get("about:blank")
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.requests()
        self.errors()

    def open_report(self, path):
        self.driver.get(path.as_uri())
        self.wait_until_drawn()

    def open_tab(self, address):
        """Opens TensorBoard, and clicks on the tab in its bar."""
        self.driver.get(address)
        self.wait(lambda: self.driver.find_elements(By.CSS_SELECTOR, '.plugin-name[data-plugin-id="pareto"]'))[
            0
        ].click()
        self.enter_tab()
        self.wait_until_drawn()

    def enter_tab(self):
        self.driver.switch_to.frame(self.wait(lambda: self.all("iframe[src*=pareto]"))[0])

    def wait(self, condition, seconds=90):
        return WebDriverWait(self.driver, seconds, poll_frequency=0.05).until(lambda _: condition())

    def wait_until_drawn(self):
        script = """const plots = (window.Bokeh?.index?.roots ?? []).filter((view) => view.frame);
            const charts = document.querySelectorAll(".chart > div");
            return plots.length > 0 && plots.length === charts.length && plots.every((view) => view.is_idle)"""
        self.wait(lambda: self.driver.execute_script(script))
        self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")

    def all(self, selector):
        """Returns the elements that are shown."""
        script = "return [...document.querySelectorAll(arguments[0])].filter((one) => one.checkVisibility())"
        return self.driver.execute_script(script, selector)

    def texts(self, selector):
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((one) => one.checkVisibility()).map((one) => one.textContent)"""
        return self.driver.execute_script(script, selector)

    def choose(self, **choices):
        for name, value in choices.items():
            Select(self.all(f"select[name={name.replace('_', '-')}]")[0]).select_by_value(value)
        self.wait_until_drawn()

    def chosen(self, name):
        return self.all(f"select[name={name}]")[0].get_attribute("value")

    def press(self, text, selector="label, button, summary"):
        self.all(selector)[self.texts(selector).index(text)].click()
        self.wait_until_drawn()

    def front(self):
        """Returns the names in the table of the front, such as `ft #3`."""
        return self.texts(".front td:first-child")

    def layer(self, name, *columns, chart=0):
        """Returns what a layer of the chart draws, as rows of these columns."""
        script = f"{_PLOT} return plot.renderers.find((one) => one.data_source.name === arguments[1]).data_source.data"
        data = self.driver.execute_script(script, chart, name)
        return list(zip(*(data[column] for column in columns or "xy"), strict=True))

    def of_plot(self, expression, *arguments, chart=0):
        return self.driver.execute_script(f"{_PLOT} return {expression}", chart, *arguments)

    def bounds(self):
        return self.of_plot("[plot.x_range.start, plot.x_range.end, plot.y_range.start, plot.y_range.end]")

    def labels(self):
        return self.of_plot("plot.center.filter((one) => one.text && one.visible).map((one) => one.text)")

    def colour_at(self, x, y):
        """Returns the canvas's pixel at these values of the axes."""
        place = "view.frame.x_scale.compute(arguments[1]), view.frame.y_scale.compute(arguments[2])"
        pixel = f"[...view.canvas_view.primary.ctx.getImageData({place}, 1, 1).data]"
        return "#{:02x}{:02x}{:02x}".format(*self.of_plot(pixel, x, y))

    def point_at(self, x, y, *, click=False, drag_to=None, chart=0):
        """Moves the real mouse to these values of the axes."""
        self.of_plot('chart.scrollIntoView({block: "nearest"})', chart=chart)
        actions = ActionBuilder(self.driver, duration=0)
        mouse = actions.pointer_action.move_to_location(*self._pixel(x, y, chart))
        if click:
            mouse.click()
        if drag_to:
            mouse.pointer_down()
            mouse.move_to_location(*self._pixel((x + drag_to[0]) / 2, (y + drag_to[1]) / 2, chart))
            mouse.move_to_location(*self._pixel(*drag_to, chart)).pointer_up()
        actions.perform()

    def requests(self):
        """Returns every address that was asked for since the last call, also those that failed or were blocked."""
        events = (json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance"))
        return [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]

    def _pixel(self, x, y, chart):
        corner = "view.canvas_view.el.getBoundingClientRect()"
        across, down = "view.frame.x_scale.compute(arguments[1])", "view.frame.y_scale.compute(arguments[2])"
        frame = self.driver.execute_script("return frameElement?.getBoundingClientRect() ?? {x: 0, y: 0}")
        inside = self.of_plot(f"[{corner}.left + {across}, {corner}.top + {down}]", x, y, chart=chart)
        return round(frame["x"] + inside[0]), round(frame["y"] + inside[1])
