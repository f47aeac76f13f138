"""Renders the HTML templates. `report.html` is one page that needs no other file and no network."""

import base64
import json
import re

import jinja2

from lethe_ray.report.efficiency import efficiency, score_of
from lethe_ray.report.grids import sheets
from lethe_ray.report.paper import paper_tables
from lethe_ray.report.tables import scenario_title, settings_text, summary_rows
from lethe_ray.report.verdict import verdict
from lethe_ray.report.view import assets
from lethe_ray.report.view.data import view_data
from lethe_ray.storage.records import SweepFolder
from lethe_ray.tuning.results import SweepResults, front_of


def render_template(name: str, **values: object) -> bytes:
    loader = jinja2.PackageLoader("lethe_ray.report", ".")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    pages.filters["settings"] = settings_text
    pages.filters["plain"] = lambda value: json.dumps(value, ensure_ascii=False).replace('"', "")
    pages.filters["split_at_bracket"] = lambda cell: re.split(r" (?=[(\[])", cell, maxsplit=1)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # and not sorted, since options have an order
    return pages.get_template(name).render(values).encode()


def render(results: SweepResults, folder: SweepFolder) -> bytes:
    manifest = results.manifest
    sections = [
        {
            "entry": entry,
            "verdict": verdict(results, entry.key),
            "summary": (summary := summary_rows(results, entry.key)),
            "tables": paper_tables(results, entry),
            "efficiency": efficiency(summary, manifest),
            "front": front_of(results.usable(entry.key), manifest.objectives),
            "sheets": sheets(summary),
        }
        for entry in manifest.scenarios
    ]
    view = {"assets": assets, "data": view_data(results, folder)}
    return render_template("report.html.jinja", manifest=manifest, score=score_of(manifest), sections=sections, **view)


def notebook_table(results: SweepResults) -> str:
    """Return each scenario's main table and verdict, as a fragment of HTML."""
    sections = [
        (scenario_title(results.manifest, entry), paper_tables(results, entry)[0], verdict(results, entry.key))
        for entry in results.manifest.scenarios
    ]
    return render_template("notebook.html.jinja", sections=sections).decode()
