"""Renders a sweep's `report.html`, one page that needs no other file and no network."""

from lethe_ray.report.efficiency import efficiency, score_of
from lethe_ray.report.grids import sheets
from lethe_ray.report.paper import paper_tables
from lethe_ray.report.tables import scenario_title, settings_text, summary_rows
from lethe_ray.report.templates import render_template
from lethe_ray.report.verdict import verdict
from lethe_ray.report.view import assets
from lethe_ray.report.view.data import view_data
from lethe_ray.storage.records import SweepFolder
from lethe_ray.tuning.results import SweepResults, front_of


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
    view = {"settings_text": settings_text, "assets": assets, "data": view_data(results, folder)}
    return render_template("report.html.jinja", manifest=manifest, score=score_of(manifest), sections=sections, **view)


def notebook_table(results: SweepResults) -> str:
    """Return each scenario's main table and verdict, as a fragment of HTML."""
    sections = [
        (scenario_title(results.manifest, entry), paper_tables(results, entry)[0], verdict(results, entry.key))
        for entry in results.manifest.scenarios
    ]
    return render_template("notebook.html.jinja", sections=sections).decode()
