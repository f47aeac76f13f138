"""Runs the attacks on each scenario of a sweep, and writes `audit/`."""

import json
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lethe_ray.audit.findings import COLUMNS, LEAST_SHADOWS, Findings
from lethe_ray.audit.jobs import AuditContext, AuditInputs, Winner
from lethe_ray.audit.probe import Probe
from lethe_ray.audit.queue import AuditQueue
from lethe_ray.config.matrix import ONLY_SCENARIO, SCENARIO_TYPES
from lethe_ray.config.raw import RawConfig
from lethe_ray.config.settings import Resources
from lethe_ray.data.images import ImageSet
from lethe_ray.errors import BadValue, InputError, counted, under
from lethe_ray.evaluation.continual import JOINT
from lethe_ray.executors import Executor, executor_for
from lethe_ray.methods.method_type import MethodType
from lethe_ray.report.console import logging_to_stderr
from lethe_ray.report.tables import scenario_title, to_csv
from lethe_ray.report.templates import render_template
from lethe_ray.scenarios.one_shot.scenario import OneShot
from lethe_ray.scenarios.unlearning import UnlearningScenario
from lethe_ray.storage import Folder, display_path, file_name
from lethe_ray.storage.lease import Lease
from lethe_ray.storage.records import FORMAT_VERSION, Manifest, ScenarioEntry, SweepFolder, Value
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.tuning.reopen import LoadedScenario, Reopened, chosen, chosen_scenarios
from lethe_ray.tuning.results import SweepResults

logger = logging.getLogger(__name__)
MAX_SHADOWS = 1024
_PAGE = "index.html"
_NO_RECIPE = (
    "U-LiRA and Retrain need the recipe that trained the model, which a deletion does not have. If you know it, run a "
    "one_shot sweep with it and forget: {file: LIST}, and audit that."
)


@dataclass(frozen=True)
class AuditRequest:
    scenarios: Sequence[str]
    methods: Sequence[str]
    shadows: int
    relearn_epochs: int
    address: str | None
    set: Sequence[str]

    def __post_init__(self) -> None:
        if self.shadows and (self.shadows % 2 or not LEAST_SHADOWS <= self.shadows <= MAX_SHADOWS):
            advice = f"use 0, or an even number from {LEAST_SHADOWS} to {MAX_SHADOWS}"
            raise InputError(f"--shadows {self.shadows}: {advice}.")
        if self.relearn_epochs < 0:
            raise InputError(f"--relearn-epochs {self.relearn_epochs}: use 0 or more.")


def audit(folder: SweepFolder, results: SweepResults, request: AuditRequest) -> dict[str, dict[str, Value]]:
    """Write the audit of each scenario, and return the last one's findings by model."""
    manifest = results.manifest
    entries = chosen_scenarios("--scenario", request.scenarios, manifest)
    methods = chosen("--method", request.methods, [method.label for method in manifest.methods])
    executor, runtime = _executor(manifest, request), WorkerRuntime.on_best_device()
    for entry in entries:
        opened, title = Reopened(folder, results, entry, runtime), scenario_title(manifest, entry)
        if isinstance(opened.scenario, UnlearningScenario):
            findings, counts, notes = _attacked(opened, methods, request, executor)
        else:
            findings, counts, notes = _probed(opened, methods)
        target = folder.audit / file_name(entry.label) if len(manifest.scenarios) > 1 else folder.audit
        cells = findings.models.apply(lambda column: [_cell(column.name, value) for value in column])
        values = {"title": title, "counts": counts, "seed": opened.seeds[0], "notes": notes, "columns": COLUMNS}
        target.write("audit.csv", to_csv(findings.models.assign(format_version=FORMAT_VERSION)))
        if len(findings.files):
            target.write("files.csv", to_csv(findings.files))
        target.write(_PAGE, render_template("audit.html.jinja", findings=findings, cells=cells, **values))
        table = cells.drop(columns="verdict").to_string(index=False)
        logger.info("\n".join([table, *findings.sentences, *(f"Note: {note}" for note in notes)]))
        logger.info("Page: %s", display_path(target.path(_PAGE)))
        logger.info("\n  ".join(["Verdicts:", *findings.verdicts]))
        logger.info("Each check raises a false alarm now and then, so confirm a narrow finding on other images.")
    rows = json.loads(findings.models.to_json(orient="records"))
    return {row["model"]: row for row in rows}


def _attacked(
    opened: Reopened, methods: list[str], request: AuditRequest, executor: Executor
) -> tuple[Findings, str, list[str]]:
    """Audit a one-shot or deletion scenario. Return the findings, the images that they rest on, and any notes."""
    folder, results, loaded = opened.folder, opened.results, LoadedScenario.of(opened, methods)
    scenario, notes, models = loaded.scenario, list(loaded.notes), loaded.references | loaded.winners
    inputs = AuditInputs.of(scenario, loaded.seed, {name: model.serialise() for name, model in models.items()})
    training = scenario.training if isinstance(scenario, OneShot) else None
    if request.shadows and not (training and len(inputs.unseen)):
        notes.append("U-LiRA needs test images of the forgotten images' classes." if training else _NO_RECIPE)
    shadows = request.shadows if training and len(inputs.unseen) else 0
    winners = {name: _winner(folder, results, opened.entry, name) for name in loaded.winners if shadows}
    context = AuditContext({}, folder, ReferenceCache(folder.audit), results.manifest.id, inputs)
    queue = AuditQueue(context, training, winners, shadows, request.relearn_epochs)
    counts = f"{len(inputs.forget):,} forgotten and {len(inputs.unseen):,} unseen images"
    logger.info("%s: seed %d, with %s", scenario_title(results.manifest, opened.entry), loaded.seed, counts)
    if queue.jobs:
        with logging_to_stderr(), Lease(folder.audit).held() as lease:
            logger.info("To do: %s", counted(len(queue.jobs), "job"))
            executor.run(queue, lease)
    test = ImageSet.on(opened.runtime.device, scenario.dataset.test)
    return Findings.of(queue, models, test, scenario.dataset.class_names, Probe.of(opened, models)), counts, notes


def _probed(opened: Reopened, methods: list[str]) -> tuple[Findings, str, list[str]]:
    """Audit a continual scenario, and return what `_attacked` does."""
    seed, title = opened.seeds[0], scenario_title(opened.results.manifest, opened.entry)
    winners, notes = opened.winners(methods, seed)
    if (probe := Probe.of(opened, {JOINT: opened.model(JOINT, seed)} | winners)) is None:
        raise InputError(f"{title} ends with no class suppressed, so there is nothing to audit.")
    counts = f"{probe.count:,} test images of the suppressed classes"
    logger.info("%s: seed %d, with %s", title, seed, counts)
    return Findings.of_probe(probe, JOINT), counts, notes


def _winner(folder: SweepFolder, results: SweepResults, entry: ScenarioEntry, label: str) -> Winner:
    """Return a winner's type and options. A user's method is loaded from the copy in `best/`, which is what ran."""
    winner = results.winner(entry.key, label)
    assert winner is not None
    run = winner.runs[0]
    export = (folder.best if entry.label == ONLY_SCENARIO else folder.best / file_name(entry.label)) / file_name(label)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            for name in (name for name in export.files() if name.endswith(".py")):
                Folder(scratch).write(name, export.read(name))
            method = MethodType.named(run.type, SCENARIO_TYPES[entry.settings["type"]].method_base, [Path(scratch)])
    except BadValue as error:
        raise InputError(f"the code of {label} is not in best/ ({error}). Run the sweep again to export it.") from error
    if method.code != run.code:
        raise InputError(f"the code of {label} has changed since it ran. Run the sweep again to export it.")
    return method, run.params


def _executor(manifest: Manifest, request: AuditRequest) -> Executor:
    """Return an executor for the sweep's `resources`, or for the default sizes if those do not fit this machine."""
    stored = (manifest.resources or {}) | {"workers_per_trial": 1}
    raw = RawConfig({"resources": dict(stored)}, "the audit").apply(request.set)
    with raw.with_source_location():
        if others := raw.values.keys() - {"resources"}:
            raise BadValue((others.pop(),), "an audit can change only `resources`. Leave it out.")
        with under("resources"):
            resources = Resources.parse(raw.values.get("resources"))
        try:
            return executor_for(resources, request.address)
        except BadValue as error:
            if request.set or error.key[-1] == "runner":
                raise
            logger.info("Note: the sweep's resources do not fit this machine, so the audit uses the defaults.")
            return executor_for(resources.model_copy(update={"cpus_per_trial": 1, "gpus_per_trial": None}), None)


def _cell(name: object, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    form = "g" if name in ("shadows", "relearning_rate") else ".1f" if str(name).endswith("acc") else ".3f"
    return "" if pd.isna(value) else format(value, form)
