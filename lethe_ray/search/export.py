"""Writes `best/`: each method's winner as a model that its own library loads, and the sweep that repeats it."""

from pathlib import PurePosixPath

from lethe_ray.records import FORMAT_VERSION, Record, SweepFolder
from lethe_ray.report.standings import Standings
from lethe_ray.search import yaml_text
from lethe_ray.search.jobs import Workshop
from lethe_ray.search.plan import Plan
from lethe_ray.storage import file_name

_OWN_FILES = {
    "model.safetensors",
    "config.json",
    "preprocessor_config.json",
    "lethe_ray.json",
    "split.json",
    "sweep.yaml",
}


def export_winners(plan: Plan, standings: Standings, workshop: Workshop) -> None:
    folder = plan.folder
    written = set()
    for entry in standings.manifest.scenarios:
        for method in plan.contenders:
            winner = standings.winner(entry.key, method.label)
            run = winner.exported_run(standings.manifest) if winner else None
            if run is None or not folder.weights.exists(SweepFolder.weights_name(run.id)):
                continue
            weights = folder.weights.read(SweepFolder.weights_name(run.id))
            files = method.type.files | workshop.scenarios[entry.key].export(weights, run.seed, workshop.cache)
            files["sweep.yaml"] = _repeat(
                plan, entry.settings, run, standings.manifest.precision_to_repeat(run)
            ).encode()
            place = PurePosixPath(file_name(entry.label) if plan.settings.matrix else "", file_name(method.label))
            for name, content in files.items():
                folder.best.write(str(place / name), content)
                written.add(str(place / name))
    # A former winner must not pass for the present one. Its record and weights remain.
    own = _OWN_FILES | {name for scenario in workshop.scenarios.values() for name in scenario.own_file_names}
    for name in folder.best.files():
        if name not in written and PurePosixPath(name).name in own:
            folder.best.remove(name)


def _repeat(plan: Plan, scenario: dict[str, object], run: Record, precision: str) -> str:
    sweep = {
        "name": file_name(f"{plan.name}-repeat-{run.id[:8]}"),
        "storage": plan.storage.location,
        "scenario": scenario,
        "methods": {run.method: {"type": run.type, **run.params}},
        "search": {"objectives": plan.objectives},
        "seeds": plan.seeds,
        "resources": {"cpus_per_trial": plan.settings.resources.cpus_per_trial, "precision": precision},
    }
    heading = f"# Repeats the run that made this model, which is that of {run.phase} seed {run.seed}.\n"
    return f"{heading}# format_version: {FORMAT_VERSION}\n{yaml_text.dump(sweep)}"
