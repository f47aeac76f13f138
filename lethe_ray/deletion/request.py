"""Carries out a deletion request, from files or from Python: the estimate, the sweep, the model and the receipt."""

import hashlib
import logging
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from statistics import fmean

from lethe_ray.config.matrix import MatrixCell
from lethe_ray.config.plan import Plan, Prepared
from lethe_ray.deletion.out_folder import REPORT, STATEMENT, ForgottenFile, OutFolder, Receipt
from lethe_ray.deletion.preflight import Preflight
from lethe_ray.deletion.search import Search
from lethe_ray.deletion.verdict import Verdict
from lethe_ray.errors import BadValue, SweepError, counted, one_line, some_of
from lethe_ray.executors import executor_for
from lethe_ray.executors.resources import Node, ResourcePlan
from lethe_ray.methods.one_shot.masks import maskable_grid
from lethe_ray.models.spec import LEDGER
from lethe_ray.report.html import render_template
from lethe_ray.report.verdict import reference_warnings
from lethe_ray.run import run_plan
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.inventory import Inventory, classes_of
from lethe_ray.scenarios.deletion.scenario import Deletion
from lethe_ray.scenarios.deletion.spec import DeletionSpec, RequestSpec
from lethe_ray.tuning.export import Exports
from lethe_ray.tuning.session import Session

logger = logging.getLogger(__name__)
_START_SECONDS = 30
_SKIMMED = "a dry run opens only the listed images and a sample. The run checks every file, and looks for copies."


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    warnings: list[str]
    receipt: Receipt | None


@dataclass(frozen=True)
class DeletionRequest:
    search: Search
    cell: MatrixCell
    scenario: Deletion
    inputs: InputCache
    skimmed: bool = False

    @cached_property
    def out(self) -> OutFolder:
        return OutFolder(self.search.folder)

    @property
    def inventory(self) -> Inventory:
        assert isinstance(self.cell.spec, RequestSpec)
        return self.cell.spec.inventory(self.inputs)

    def carry_out(self, *, dry_run: bool = False, quiet: bool = False) -> Outcome | None:
        """Run the search and write its result. A dry run only logs the plan, and returns `None`."""
        scenario, inputs = self.scenario, self.inputs
        self.out.check_same_request(scenario.key)
        preflight = Preflight.run(scenario)
        try:
            patches = maskable_grid(scenario.factory.build_on_meta()).patches
        except BadValue:
            patches = None
        parameters = sum(array.size for array in scenario.factory.pretrained.values())
        raw = self.search.sweep(parameters, patches, preflight.cores_per_job(int(Node.here().cpus)))
        plan = Plan.of(raw, cells=[replace(self.cell, raw=raw)])
        notes = list(dict.fromkeys((plan.check_methods(inputs) or []) + inputs.notes + [_SKIMMED] * self.skimmed))
        if key := plan.own_metrics.key:
            scenario = scenario.with_metrics(plan.own_metrics, key)
        prepared = Prepared({} if self.skimmed else {self.cell.label: scenario}, notes)
        with raw.with_source_location():
            executor = executor_for(plan.settings.resources, None, dry_run=dry_run)
        self._log_estimate(plan, preflight)
        try:
            if not dry_run:
                self.out.write_sweep(raw)
            session, exports = run_plan(plan, prepared, executor, dry_run=dry_run, quiet=quiet)
            return None if dry_run else self._write_result(session, exports)
        except OSError as error:
            raise SweepError(
                f"cannot write the result ({one_line(error)}). Run it again to go on from here."
            ) from error

    def _log_estimate(self, plan: Plan, preflight: Preflight) -> None:
        """Log the image counts, the model's accuracy and the estimated duration of the search."""
        scenario, inventory = self.scenario, self.inventory
        resource_plan = ResourcePlan.of(plan.settings.resources, [Node.here()])
        counts = (f"{len(getattr(inventory, part)):,} {part}" for part in ("forget", "retain", "validation", "test"))
        logger.info(f"Images: {', '.join(counts)}, in {len(classes_of(inventory.trained)):,} classes")
        retained, by_class = classes_of(inventory.retain), Counter(file.class_name for file in inventory.forget)
        shares = [f"{'' if name in retained else 'all '}{count:,} of {name}" for name, count in by_class.most_common()]
        logger.info(f"To forget: {some_of(shares, 20)}.")
        accuracies = "{retain:.1f}% on retained, {forget:.1f}% on listed and {test:.1f}% on validation images"
        logger.info(f"The model scores {accuracies.format(**preflight.accuracy)} (up to 256 of each).")
        if isinstance(self.cell.spec, DeletionSpec):
            logger.info(
                "If your own figures differ from these, the model is not run as you run it: give the options above."
            )
        runs = [(spec.budget + 1, fmean(map(scenario.epochs, spec.space.samples()))) for spec in plan.method_specs]
        parallel_jobs = 1 if resource_plan.runner == "local" else max(1, resource_plan.max_workers([Node.here()]))
        workers = parallel_jobs * (1 if resource_plan.gpus else resource_plan.cpus)
        count, epochs = sum(count for count, _ in runs), sum(count * epochs for count, epochs in runs)
        start = _START_SECONDS * (1 + count / workers * (resource_plan.runner == "train"))
        minutes = (start + preflight.seconds(scenario, epochs, count + 2, workers)) / 60
        logger.info(
            f"The whole search should take about {counted(max(1, round(minutes)), 'minute')} on this machine.\n"
        )

    def _write_result(self, session: Session, exports: Exports) -> Outcome:
        out, scenario, inventory, results = self.out, self.scenario, self.inventory, session.scheduler.results
        verdict = Verdict.of(results)
        run, notes = verdict.run, dict.fromkeys(self.inputs.notes)
        warnings = [text[0].upper() + text[1:] for text in (*(run.caveats if run else ()), *notes)]
        warnings = reference_warnings(results, results.manifest.scenarios[0].key) + warnings
        forgotten = [
            ForgottenFile(path=file.path, sha256=inventory.sha256(file.path), copy_of=inventory.copies.get(file.path))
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
                verdict=verdict.word,
                assumed=scenario.assumed,
                weights_before=scenario.model.sha256,
                weights_after={
                    name: hashlib.sha256(content).hexdigest()
                    for name, content in files.items()
                    if name in scenario.model.sha256 or not name.endswith(".json")
                },
                forgotten=forgotten,
                never_trained_on=inventory.never_trained,
                forgotten_earlier=len(inventory.earlier.files),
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
        values |= {"statement": STATEMENT, "ledger": scenario.ledger and LEDGER, "assumed": scenario.assumed}
        out.root.write(REPORT, render_template("request.html.jinja", **values))
        logger.info("")
        for sentence in (verdict.headline, *verdict.sentences, *(f"Note: {text}" for text in warnings), STATEMENT):
            logger.info(sentence)
        return Outcome(verdict, warnings, out.receipt())
