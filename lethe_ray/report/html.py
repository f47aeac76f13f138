"""`report.html`: one page that needs no other file and no network."""

import base64
import json
import re

import jinja2

from lethe_ray.records import SweepFolder
from lethe_ray.report.efficiency import efficiency, score_of
from lethe_ray.report.grids import sheets
from lethe_ray.report.paper import paper_tables
from lethe_ray.report.standings import Standings, front_of
from lethe_ray.report.tables import settings_text, summary_lines
from lethe_ray.report.verdict import verdict
from lethe_ray.report.view import assets
from lethe_ray.report.view.data import view_data


def environment() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("lethe_ray.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return pages


def render(standings: Standings, folder: SweepFolder) -> bytes:
    manifest = standings.manifest
    pages = environment()
    pages.filters["settings"] = lambda trial: settings_text(trial, manifest)
    pages.filters["plain"] = lambda value: json.dumps(value, ensure_ascii=False).replace('"', "")
    pages.filters["split_at_bracket"] = lambda cell: re.split(r" (?=[(\[])", cell, maxsplit=1)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # and not sorted, since options have an order
    sections = [
        {
            "entry": entry,
            "verdict": verdict(standings, entry.key),
            "lines": (lines := summary_lines(standings, entry.key)),
            "tables": paper_tables(standings, entry),
            "efficiency": efficiency(lines, manifest),
            "front": front_of(standings.usable(entry.key), manifest.objectives),
            "sheets": sheets(lines),
        }
        for entry in manifest.scenarios
    ]
    page = pages.get_template("report.html.jinja")
    view = {"assets": assets, "data": view_data(standings, folder)}
    return page.render(manifest=manifest, score=score_of(manifest), sections=sections, **view).encode()
