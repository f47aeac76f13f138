"""Runs a request as a sweep, where the user asks for a search."""

from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from lethe_ray.config.matrix import MatrixCell
from lethe_ray.config.plan import Plan, Prepared
from lethe_ray.deletion.case import Case
from lethe_ray.deletion.out_folder import OutFolder
from lethe_ray.deletion.preflight import Preflight
from lethe_ray.deletion.proposal import NoModel, Proposal
from lethe_ray.deletion.reading import Reading
from lethe_ray.deletion.search import Search
from lethe_ray.deletion.winner import pick_run
from lethe_ray.errors import BadValue, CorruptFileError
from lethe_ray.evaluation.deletion import TOO_LITTLE, TOO_MUCH
from lethe_ray.evaluation.one_shot import ORIGINAL
from lethe_ray.executors import Executor, executor_for
from lethe_ray.executors.resources import Node, ResourcePlan
from lethe_ray.methods.one_shot.masks import maskable_grid
from lethe_ray.report.verdict import reference_warnings
from lethe_ray.run import run_plan
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.scenario import Deletion
from lethe_ray.storage.records import SweepFolder

_START_SECONDS = 30


@dataclass(frozen=True)
class Searching:
    plan: Plan
    scenario: Deletion
    executor: Executor
    notes: list[str]

    @classmethod
    def of(
        cls,
        search: Search,
        cell: MatrixCell,
        case: Case,
        inputs: InputCache,
        preflight: Preflight,
        address: str | None,
        *,
        dry_run: bool,
    ) -> Self:
        scenario, patches, stored = case.scenario, None, None
        with suppress(BadValue):
            patches = maskable_grid(scenario.factory.build_on_meta()).patches
        with suppress(CorruptFileError):  # the session reports it
            stored = OutFolder(search.folder).search.load_manifest()
        parameters = sum(array.size for array in scenario.factory.pretrained.values())
        begun_with = [method.label for method in stored.methods] if stored else []
        raw = search.sweep(parameters, patches, preflight.cores_per_job(int(Node.here().cpus)), begun_with)
        plan = Plan.of(raw, cells=[replace(cell, raw=raw)])
        with raw.with_source_location():
            cell.spec.check(inputs)
            executor = executor_for(plan.settings.resources, address, dry_run=dry_run)
        notes = (plan.check_methods(inputs) or []) + inputs.notes
        if key := plan.own_metrics.key:
            scenario = scenario.with_metrics(plan.own_metrics, key)
        return cls(plan, scenario, executor, list(dict.fromkeys(notes)))

    @property
    def key(self) -> object:
        """What decides the result, besides the request itself."""
        manifest = self.plan.manifest({self.plan.cells[0].label: self.scenario})
        return [
            manifest.id,
            manifest.rules,
            self.plan.settings.search.model_dump(),
            self.plan.settings.resources.precision,
        ]

    def seconds(self, preflight: Preflight) -> float:
        """Estimate the duration on this machine."""
        plan, scenario = self.plan, self.scenario
        resource_plan = ResourcePlan.of(plan.settings.resources, [Node.here()])
        runs = [(spec.budget + 1, fmean(map(scenario.epochs, spec.space.samples()))) for spec in plan.method_specs]
        parallel_jobs = 1 if resource_plan.runner == "local" else max(1, resource_plan.max_workers([Node.here()]))
        workers = parallel_jobs * (1 if resource_plan.gpus else resource_plan.cpus)
        count, epochs = sum(count for count, _ in runs), sum(count * epochs for count, epochs in runs)
        start = _START_SECONDS * (1 + count / workers * (resource_plan.runner == "train"))
        return start + preflight.seconds(scenario, epochs, count + 2, workers)

    def preview(self, *, skimmed: bool) -> None:
        scenarios = {} if skimmed else {self.plan.cells[0].label: self.scenario}
        run_plan(self.plan, Prepared(dict(scenarios), self.notes), self.executor, dry_run=True)

    def run(self, case: Case, *, quiet: bool) -> Proposal | NoModel:
        prepared = Prepared({self.plan.cells[0].label: self.scenario}, self.notes)
        results = run_plan(self.plan, prepared, self.executor, dry_run=False, quiet=quiet)[0].scheduler.results
        key, (run, rejections) = results.manifest.scenarios[0].key, pick_run(results)
        before = next((record.metrics for record in results.reference(key, ORIGINAL, "final")), {})
        if run is None:
            return NoModel(before, rejections)
        weights = self.plan.folder.weights.read(SweepFolder.weights_name(run.id))
        caveats = [text for text in run.caveats if not text.startswith((TOO_LITTLE, TOO_MUCH))]  # the verdict says so
        warnings = reference_warnings(results, key) + rejections + caveats
        described = run.method, run.params, run.id, before, run.metrics, [file.path for file in case.inventory.test]
        return Proposal(Reading.of_weights(case, weights), weights, *described, warnings)
