"""Reads what a sweep has stored already, and schedules what is left."""

import logging
from itertools import chain

from lethe_ray.config.plan import Plan, Prepared
from lethe_ray.errors import InputError
from lethe_ray.storage import display_path
from lethe_ray.storage.records import SweepFolder
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.tuning.export import Exports, export_winners
from lethe_ray.tuning.history import History, archive
from lethe_ray.tuning.jobs import JobContext
from lethe_ray.tuning.precision import fix_precisions
from lethe_ray.tuning.scheduler import JobScheduler
from lethe_ray.tuning.warm_start import WarmStart

logger = logging.getLogger(__name__)


class Session:
    """One start of a sweep. Creating it only reads the storage. `on_this_cpu` says that its jobs will run here."""

    def __init__(self, plan: Plan, prepared: Prepared, *, on_this_cpu: bool = False) -> None:
        self.plan = plan
        records, unreadable = plan.folder.load_all()
        for error in unreadable:
            logger.warning("%s. It is ignored, and its work is done again.", error)
        scenarios, precision_notes = fix_precisions(plan, prepared.scenarios, records, on_this_cpu=on_this_cpu)
        self.notes = prepared.notes + precision_notes
        self.absent = [cell.label for cell in plan.cells if cell.label not in scenarios]
        """The scenarios whose inputs a dry run did not find."""
        manifest = plan.manifest(scenarios)
        self.history = History.read(plan, manifest, records)
        adopted = {record.id for record in self.history.adopted}
        self.warm_start, tried = WarmStart.of(plan), {record.trial for record in records}
        new = {one.trial: one.sweep for one in chain(*self.warm_start.points.values()) if one.trial not in tried}
        self.manifest = manifest.model_copy(update={"adopted": adopted, "borrowed": new | self.history.borrowed})
        by_key = {scenario.key: scenario for scenario in scenarios.values()}
        context = JobContext(by_key, plan.folder, ReferenceCache(plan.storage), manifest.id)
        self.scheduler = JobScheduler(plan, self.manifest, context, self.history)
        for (_, label), search in self.scheduler.searches.items():
            search.try_first([one.point for one in self.warm_start.points[label]])

    def missing_sources(self) -> list[str]:
        """Return an error for each sweep of `search.start_from` that is absent, and from which nothing was taken."""
        searching = any(search.unproposed for search in self.scheduler.searches.values())
        absent = self.warm_start.absent if searching else {}
        return [error for name, error in absent.items() if name not in self.history.borrowed.values()]

    def begin(self) -> None:
        """Archive the tables that this start outdates, and store the manifest."""
        if errors := self.missing_sources():
            raise InputError(errors[0])
        folder = self.plan.folder
        if self.history.supersedes:
            logger.info("The earlier tables and exports are now in %s", display_path(archive(folder)))
        folder.root.remove_partial_files()
        self.scheduler.context.cache.tidy()
        self.manifest.save(folder.root, SweepFolder.MANIFEST)

    def export(self) -> Exports:
        exports = export_winners(self.plan, self.scheduler.results, self.scheduler.context)
        if self.scheduler.done:
            self.scheduler.remove_checkpoints()
        return exports

    def problems(self) -> list[str]:
        """Return why a scenario could not run."""
        problems = [f"the inputs of the scenario {label} are not there yet, or were not read." for label in self.absent]
        for entry in self.manifest.scenarios:
            if entry.key in self.scheduler.broken:
                problems.append(self.manifest.in_scenario(entry.key, f"{self.scheduler.broken[entry.key]}."))
        return problems
