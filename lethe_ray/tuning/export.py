"""Writes `best/`: each method's winner as a model that its own library loads, and the sweep that repeats it."""

from pathlib import PurePosixPath
from typing import Any

from lethe_ray.config import yaml_text
from lethe_ray.config.plan import Plan
from lethe_ray.models.spec import LEDGER
from lethe_ray.storage import file_name
from lethe_ray.storage.records import (
    FORMAT_VERSION,
    LEARNER,
    METHOD,
    PRIVATE,
    ExportedMethod,
    Manifest,
    Record,
    SweepFolder,
)
from lethe_ray.tuning.jobs import JobContext
from lethe_ray.tuning.results import SweepResults

Exports = dict[str, dict[str, str]]
"""For each exported run, the names of its model's files with their paths under `best/`."""
_OWN_FILES = {"model.safetensors", "config.json", "preprocessor_config.json", LEDGER, "split.json", "sweep.yaml"}


def export_winners(plan: Plan, results: SweepResults, context: JobContext) -> Exports:
    folder, written, exports = plan.folder, set(), {}
    for entry in results.manifest.scenarios:
        for method in plan.method_specs:
            winner = results.winner(entry.key, method.label)
            run = winner.exported_run(results.manifest) if winner else None
            if run is None or not folder.weights.exists(SweepFolder.weights_name(run.id)):
                continue
            weights = folder.weights.read(SweepFolder.weights_name(run.id))
            model_files = context.scenarios[entry.key].export(weights, run.seed, context.cache)
            files = plan.own_metrics.files | method.type.files | model_files
            files["sweep.yaml"] = _repeat_sweep(plan, entry.settings, run, results.manifest).encode()
            if folder.weights.exists(learner := SweepFolder.learner_name(run.id)):
                files[LEARNER] = folder.weights.read(learner)
                files[METHOD] = ExportedMethod(type=run.type, params=run.params).serialise()
            subfolder = PurePosixPath(file_name(entry.label) if plan.settings.matrix else "", file_name(method.label))
            if LEARNER in files:
                folder.best.make_private(str(subfolder / PRIVATE))
            for name, content in files.items():
                folder.best.write(str(subfolder / name), content)
                written.add(str(subfolder / name))
            exports[run.id] = {name: str(subfolder / name) for name in model_files}
    # A former winner must not be mistaken for the current one. Its record and weights remain.
    own = _OWN_FILES | {name for scenario in context.scenarios.values() for name in scenario.own_file_names}
    for name in folder.best.files():
        if name not in written and (PurePosixPath(name).name in own or name.endswith((LEARNER, METHOD))):
            folder.best.remove(name)
    return exports


def _repeat_sweep(plan: Plan, scenario: dict[str, object], run: Record, manifest: Manifest) -> str:
    precision = manifest.precision_to_repeat(run)
    sweep: dict[str, Any] = {
        "name": file_name(f"{plan.name}-repeat-{run.id[:8]}"),
        "storage": plan.storage.location,
        "scenario": scenario,
        "methods": {run.method: {"type": run.type, **run.params}},
        "search": {"objectives": plan.objectives},
        "seeds": plan.seeds,
        "resources": {"cpus_per_trial": plan.settings.resources.cpus_per_trial, "precision": precision},
    }
    if manifest.own_metric_names:
        sweep["metrics"] = manifest.own_metric_names
    if plan.settings.resources.runner == "local":
        sweep["resources"]["runner"] = "local"
    heading = f"# Repeats the run that made this model, which is that of {run.phase} seed {run.seed}.\n"
    return f"{heading}# format_version: {FORMAT_VERSION}\n{yaml_text.dump(sweep)}"
