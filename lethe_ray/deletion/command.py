"""Runs a deletion request: first the checks, then the sweep, then the model, the report and the receipt."""

import hashlib
import logging
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

from lethe_ray.config.matrix import matrix_cells
from lethe_ray.config.plan import Plan, Prepared
from lethe_ray.deletion.out_folder import MODEL, RECEIPT, REPORT, STATEMENT, ForgottenFile, OutFolder, Receipt
from lethe_ray.deletion.preflight import Preflight
from lethe_ray.deletion.request import DeletionRequest
from lethe_ray.deletion.verdict import Verdict
from lethe_ray.errors import BadValue, SweepError, counted, one_line, under
from lethe_ray.executors import executor_for
from lethe_ray.executors.resources import Node, ResourcePlan
from lethe_ray.methods.one_shot.masks import maskable_grid
from lethe_ray.models.spec import LEDGER
from lethe_ray.options import check_paths
from lethe_ray.report.html import render_template
from lethe_ray.report.verdict import reference_warnings
from lethe_ray.run import run_plan
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.inventory import Inventory
from lethe_ray.scenarios.deletion.ledger import Ledger
from lethe_ray.scenarios.deletion.scenario import Deletion
from lethe_ray.scenarios.deletion.spec import DeletionSpec
from lethe_ray.storage import display_path
from lethe_ray.tuning.export import Exports
from lethe_ray.tuning.session import Session

logger = logging.getLogger(__name__)
_START_SECONDS = 30


def unlearn(request: DeletionRequest) -> bool:
    """Carry out a request, and return whether a model was good enough to be exported."""
    out, inputs = OutFolder(request.folder), InputCache(download=True)
    with request.with_source_location(raw := request.scenario()):
        (cell,) = matrix_cells(raw, {})
        spec = cell.spec
        assert isinstance(spec, DeletionSpec)
        out.check_free(Path(given) for given in (spec.data.folder, spec.model.folder or spec.model.checkpoint) if given)
        with under("scenario"):
            check_paths(spec)
            scenario, inventory = spec.prepare(inputs), spec.inventory(inputs)
    out.check_same_request(scenario.key)
    preflight = Preflight.run(scenario)
    try:
        patches = maskable_grid(spec.meta_model(inputs)).patches
    except BadValue:
        patches = None
    parameters = sum(array.size for array in scenario.factory.pretrained.values())
    raw = request.sweep(parameters, patches, preflight.cores_per_job(int(Node.here().cpus)))
    plan = Plan.of(raw, cells=[replace(cell, raw=raw)])
    prepared = Prepared({cell.label: scenario}, list(dict.fromkeys((plan.check_methods(inputs) or []) + inputs.notes)))
    with raw.with_source_location():
        executor = executor_for(plan.settings.resources, None, dry_run=request.dry_run)
    _log_estimate(plan, scenario, inventory, preflight)
    try:
        if not request.dry_run:
            out.write_sweep(raw)
        session, exports = run_plan(plan, prepared, executor, dry_run=request.dry_run)
        return request.dry_run or _write_result(out, session, exports, scenario, inventory, inputs.notes)
    except OSError as error:
        raise SweepError(f"cannot write the result ({one_line(error)}). Run it again to go on from here.") from error


def _log_estimate(plan: Plan, scenario: Deletion, inventory: Inventory, preflight: Preflight) -> None:
    """Log the image counts, the model's accuracy and the estimated duration of the search."""
    resource_plan = ResourcePlan.of(plan.settings.resources, [Node.here()])
    counts = (f"{len(getattr(inventory, part)):,} {part}" for part in ("forget", "retain", "validation", "test"))
    logger.info(f"Images: {', '.join(counts)}, in {len(inventory.labels):,} classes")
    accuracies = "{retain:.1f}% on retained, {forget:.1f}% on listed and {test:.1f}% on validation images"
    logger.info(f"The model scores {accuracies.format(**preflight.accuracy)} (up to 256 of each).")
    runs = [(spec.budget + 1, fmean(map(scenario.epochs, spec.space.samples()))) for spec in plan.method_specs]
    parallel_jobs = 1 if resource_plan.runner == "local" else max(1, resource_plan.max_workers([Node.here()]))
    workers = parallel_jobs * (1 if resource_plan.gpus else resource_plan.cpus)
    count, epochs = sum(count for count, _ in runs), sum(count * epochs for count, epochs in runs)
    start = _START_SECONDS * (1 + count / workers * (resource_plan.runner == "train"))
    minutes = (start + preflight.seconds(scenario, epochs, count + 2, workers)) / 60
    logger.info(f"The whole search should take about {counted(max(1, round(minutes)), 'minute')} on this machine.\n")


def _write_result(
    out: OutFolder, session: Session, exports: Exports, scenario: Deletion, inventory: Inventory, notes: list[str]
) -> bool:
    results = session.scheduler.results
    verdict = Verdict.of(results)
    run = verdict.run
    warnings = [text[0].upper() + text[1:] for text in (*(run.caveats if run else ()), *dict.fromkeys(notes))]
    warnings = reference_warnings(results, results.manifest.scenarios[0].key) + warnings
    forgotten = [
        ForgottenFile(path=file.path, sha256=inventory.sha256[file.path], copy_of=inventory.copies.get(file.path))
        for file in inventory.forget
    ]
    if run is None:
        out.set_aside()
        for name in ("best", "weights"):
            out.search.root.remove_folder(name)
    elif not out.has_model_of(run.id):
        files = {name: out.search.best.read(path) for name, path in exports[run.id].items()}
        receipt = Receipt(
            created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            versions={name: version(name) for name in ("lethe-ray", "torch")},
            request=scenario.key,
            weights_before=scenario.model.sha256,
            weights_after={
                name: hashlib.sha256(content).hexdigest()
                for name, content in files.items()
                if name in scenario.model.sha256 or not name.endswith(".json")
            },
            forgotten=forgotten,
            never_trained_on=inventory.never_trained,
            forgotten_earlier=len(Ledger.beside(scenario.model.folder).files),
            method=run.method,
            options=run.params,
            record=run.id,
            sweep=session.plan.cells[0].raw.values,
            test_images=[file.path for file in inventory.test],
            before=verdict.before,
            after=run.metrics,
            warnings=warnings,
        )
        out.set_aside()
        out.write_model(files, receipt)
    values = {"verdict": verdict, "warnings": warnings, "files": forgotten, "manifest": results.manifest}
    out.root.write(REPORT, render_template("request.html.jinja", **values, statement=STATEMENT, ledger=LEDGER))
    logger.info("")
    for sentence in (*verdict.sentences, *(f"Note: {text}" for text in warnings), STATEMENT):
        logger.info(sentence)
    for title, name in (("Model", MODEL), ("Receipt", RECEIPT), ("Report", REPORT))[0 if run else 2 :]:
        logger.info(f"{title + ':':14}{display_path(out.root.path(name))}")
    return run is not None
