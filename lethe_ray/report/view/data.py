"""Turns a sweep into the JSON that the view draws. The JSON is made anew for each page, and is not a stored format.

Metrics are sent as lists in the manifest's order, with `null` for one that was not measured.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from lethe_ray.errors import last_line
from lethe_ray.report.palette import style_of
from lethe_ray.report.view import repeat
from lethe_ray.storage import digest, file_name
from lethe_ray.storage.records import SPLITS, Manifest, Phase, SweepFolder
from lethe_ray.tuning.results import SweepResults, Trial, means

Json = dict[str, Any]


def view_data(results: SweepResults, folder: SweepFolder) -> Json:
    """Return all that the view shows of the sweep that is stored in `folder`."""
    manifest = results.manifest
    storage = folder.root.location.rpartition("/")[0] or "/"
    methods, trials = [], []
    closings: dict[object, tuple[int, str]] = {}  # trials share the few different ends of their repeat files
    for method_index, method in enumerate(manifest.methods):
        method_trials = []
        for scenario_index, scenario in enumerate(manifest.scenarios):
            winner = results.winner(scenario.key, method.label)
            for trial in results.trials(scenario.key, method.label):
                key = scenario.key, bool(trial.in_phase("final")), *trial.runs[0].environment.items()
                if key not in closings:
                    closings[key] = len(closings), repeat.closing_part(trial, manifest)
                indices = {"scenario": scenario_index, "method": method_index, "closing": closings[key][0]}
                method_trials.append(_trial(trial, manifest) | indices | {"winner": trial is winner})
        style = style_of(method_index)
        methods.append(
            {
                "label": method.label,
                "colour": style.colour,
                "marker": style.bokeh_marker,
                "searched": list(map(repeat.to_yaml, method.searched)),
                "options": _take_shared_options(method_trials),
                "yaml": repeat.method_part(method),
            }
        )
        trials += method_trials
    return {
        "metrics": [
            metric.model_dump(include={"description", "decimals", "cost"})
            | {"name": name, "aim": manifest.objectives.get(name, metric.aim)}
            for name, metric in manifest.metrics.items()
        ],
        "objectives": list(manifest.objectives),
        "limits": [{"name": name} | limit.model_dump() for name, limit in manifest.require.items()],
        "seeds": {split: manifest.seeds[phase] for phase, split in SPLITS.items()},
        "roles": manifest.roles.model_dump(),
        "scenarios": [
            {"key": entry.key, "label": entry.label, "yaml": repeat.scenario_part(entry, storage)}
            | {split: _references(results, entry.key, phase) for phase, split in SPLITS.items()}
            for entry in manifest.scenarios
        ],
        "methods": methods,
        "trials": trials,
        "closings": [text for _, text in closings.values()],
        "repeatName": f"{file_name(manifest.name)}-repeat-",  # this needs no escaping inside double quotes
    }


def _trial(trial: Trial, manifest: Manifest) -> Json:
    first, final = trial.runs[0], trial.in_phase("final")
    confirmed = [run for run in final if run.status == "ok"]
    error = next((run.error for run in trial.runs if run.error), None)
    return {
        "id": digest([first.scenario, trial.method, trial.id])[:12],
        "number": trial.number,
        "status": trial.status or "running",
        "withinLimits": all(
            name in trial.metrics and not limit.excess(trial.metrics[name]) for name, limit in manifest.require.items()
        ),
        "validation": _in_order(trial.metrics, manifest),
        "test": _in_order(means(confirmed), manifest),
        "finalRuns": [run.status for run in final],
        "options": {repeat.to_yaml(name): repeat.to_yaml(value) for name, value in first.params.items()},
        "error": error and last_line(error),
    }


def _take_shared_options(trials: Sequence[Json]) -> dict[str, str]:
    """Remove the options that all of these trials have in common, and return them."""
    first = trials[0]["options"] if trials else {}
    shared = {name: text for name, text in first.items() if all(one["options"].get(name) == text for one in trials)}
    for trial in trials:
        trial["options"] = {name: text for name, text in trial["options"].items() if name not in shared}
    return shared


def _references(results: SweepResults, scenario: str, phase: Phase) -> Json:
    """Return the reference models' metrics, and the noise floor: how far two retrained models lie apart on a seed."""
    manifest = results.manifest
    untouched, target, noise = (
        {run.seed: run for run in results.reference(scenario, name or "", phase) if run.status == "ok"}
        for name in (manifest.roles.untouched, manifest.roles.target, manifest.roles.noise)
    )
    pairs = [(run, target[seed]) for seed, run in noise.items() if seed in target]
    floor = {
        name: fmean(abs(one.metrics[name] - other.metrics[name]) for one, other in pairs)
        for name in means([run for pair in pairs for run in pair])
    }
    return {
        "untouched": _in_order(means(list(untouched.values())), manifest),
        "target": _in_order(means(list(target.values())), manifest),
        "noiseFloor": _in_order(floor, manifest),
    }


def _in_order(metrics: Mapping[str, float], manifest: Manifest) -> list[float | None] | None:
    return [metrics.get(name) for name in manifest.metrics] if metrics else None
