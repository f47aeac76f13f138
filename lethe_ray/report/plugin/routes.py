"""The tab's HTTP routes. They only read, and only the sweeps at TensorBoard's own logdir."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

from tensorboard.backend.http_util import Respond
from tensorboard.plugins import base_plugin
from werkzeug import Request

from lethe_ray.report.plugin.discovery import SweepIndex
from lethe_ray.report.plugin.follower import Follower, Snapshot
from lethe_ray.report.view import assets


class ParetoPlugin(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "pareto"

    def __init__(self, logdirs: Sequence[str]) -> None:
        self._index = SweepIndex(logdirs)
        self._followers: dict[str, Follower] = {}

    def is_active(self) -> bool:
        return bool(self._index.sweeps())

    def frontend_metadata(self) -> base_plugin.FrontendMetadata:
        return base_plugin.FrontendMetadata(es_module_path="/index.js", tab_name="Pareto")

    def get_plugin_apps(self) -> dict[str, Any]:
        return {
            "/index.js": _asset(lambda: f"{assets.script()}\n{assets.read('plugin/tab.js')}", "text/javascript"),
            "/bokeh.js": _asset(assets.library, "text/javascript"),
            "/style.css": _asset(lambda: f"{assets.style()}\n{assets.read('plugin/tab.css')}", "text/css"),
            "/sweep": Request.application(self._serve_sweep),
        }

    def _serve_sweep(self, request: Request) -> Any:
        """Answer with the sweep at `location`, or else the first. Its data is left out if the page has `version`."""
        sweeps = self._index.sweeps()
        location = asked if (asked := request.args.get("location")) in sweeps else next(iter(sweeps), None)
        if location is None:
            problem = self._index.problem or "there is no sweep at this logdir yet"
            snapshot = Snapshot("", "null", 0, [f"Nothing to show: {problem}."])
        else:
            snapshot = self._followers.setdefault(location, Follower(sweeps[location])).poll()
        state = {"version": snapshot.version, "unread": snapshot.unread, "problems": snapshot.problems}
        shared = os.path.commonprefix(list(sweeps)).rfind("/") + 1  # noqa: RUF071 (commonpath would spoil s3://)
        short_names = [(path, path[shared:]) for path in sweeps]
        head = json.dumps({"sweeps": short_names, "location": location, **state})
        data = "null" if snapshot.version == request.args.get("version") else snapshot.data
        return Respond(request, f'{head[:-1]}, "data": {data}}}', "application/json")


def _asset(make: Callable[[], str], content_type: str) -> Any:
    return Request.application(lambda request: Respond(request, make(), content_type))
