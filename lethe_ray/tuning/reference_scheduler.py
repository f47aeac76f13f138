"""Schedules the training and measuring of the reference models, which methods must wait for."""

import logging

from lethe_ray.errors import CorruptFileError, last_line
from lethe_ray.scenarios.base import Reference
from lethe_ray.storage.records import Manifest, Metrics, Phase, Record
from lethe_ray.tuning.jobs import Job, JobContext, MeasureReferences, TrainReference, record_id

logger = logging.getLogger(__name__)


class ReferenceScheduler:
    """Tracks which reference models are trained and measured. It adds their records to the shared `records`."""

    def __init__(self, manifest: Manifest, context: JobContext, records: dict[str, Record]) -> None:
        self.broken: dict[str, str] = {}
        """For each scenario that cannot get its reference models, the reason."""
        self._manifest, self._context, self._records = manifest, context, records
        self._references = {
            (key, seed): scenario.references(seed)
            for key, scenario in context.scenarios.items()
            for seeds in manifest.seeds.values()
            for seed in seeds
        }
        self._trained: dict[str, bool] = {}
        self._warned: set[str] = set()

    def jobs(self, scenario: str, phase: Phase, seed: int) -> list[Job]:
        """Return the seed's reference jobs whose dependencies are met."""
        untrained = self.untrained(scenario, seed)
        keys = {one.key for one in untrained}
        jobs: list[Job] = [TrainReference(scenario, seed, one) for one in untrained if keys.isdisjoint(one.needs)]
        missing = tuple(self._missing(scenario, phase, seed))
        if missing and not untrained and scenario not in self.broken:
            jobs.append(MeasureReferences(scenario, seed, phase, missing))
        return jobs

    def is_ready(self, scenario: str, phase: Phase, seed: int) -> bool:
        """Return whether methods can run."""
        return not (self.untrained(scenario, seed) or self._missing(scenario, phase, seed) or scenario in self.broken)

    def lacks_only_retrains(self, scenario: str, seed: int) -> bool:
        """Return whether methods could train already, while models that only their evaluation needs are untrained."""
        untrained = self.untrained(scenario, seed)
        starts = [one for one in self._references[scenario, seed] if one.is_start]
        return bool(untrained and starts) and not any(one.is_start for one in untrained)

    def measured(self, scenario: str, phase: Phase, seed: int) -> dict[str, Metrics]:
        """Return the reference models' metrics, against which methods are evaluated. The seed must be ready."""
        ids = self._record_ids(scenario, phase, seed)
        return {name: self._records[run].metrics for name, run in ids.items()}

    def unmeasured(self, *phases: Phase) -> list[tuple[str, Phase, int]]:
        return [
            (scenario, phase, seed)
            for scenario in self._context.scenarios
            for phase in phases
            for seed in self._manifest.seeds[phase]
            if scenario not in self.broken and self._missing(scenario, phase, seed)
        ]

    def untrained(self, scenario: str, seed: int) -> list[Reference]:
        untrained = [one for one in self._references[scenario, seed] if not self._is_trained(scenario, one)]
        return [] if scenario in self.broken else untrained

    def finish(self, job: Job, error: str | None) -> None:
        if error is not None:
            logger.warning(error)
            self._give_up(job, f"{job.title} failed: {last_line(error)}")
        elif isinstance(job, TrainReference):
            del self._trained[job.id]
            if not self._is_trained(job.scenario, job.reference):
                self._give_up(job, self.broken.get(job.scenario, f"{job.title} left no usable model in the storage"))
        elif isinstance(job, MeasureReferences):
            ids = self._record_ids(job.scenario, job.phase, job.seed)
            self._records.update({ids[name]: self._context.folder.load(ids[name]) for name in job.names})
            caveats = [text for name in job.names for text in self._records[ids[name]].caveats]
            if caveats and job.scenario not in self._warned:  # warn now, while the user can still stop the sweep
                self._warned.add(job.scenario)
                logger.warning("Warning: %s", self._manifest.in_scenario(job.scenario, " ".join(caveats)))

    def _give_up(self, job: Job, reason: str) -> None:
        """Mark the job's scenario as broken, and every other scenario that shares the model it was to train."""
        sharing = {key for (key, _), needed in self._references.items() if any(one.key == job.id for one in needed)}
        self.broken |= dict.fromkeys(sharing | {job.scenario}, reason)

    def _is_trained(self, scenario: str, reference: Reference) -> bool:
        if reference.key not in self._trained:
            try:
                entry = self._context.cache.entry(reference.key)
                if entry is not None and entry.diverged:
                    # This is not cached, because every scenario that shares the model must be marked as broken.
                    self.broken[scenario] = f"{reference.name} diverged: {entry.diverged}"
                    return False
                self._trained[reference.key] = entry is not None and bool(self._context.cache.load(reference.key))
            except CorruptFileError as error:
                logger.warning("%s. It will be trained again.", error)
                self._trained[reference.key] = False
        return self._trained[reference.key]

    def _missing(self, scenario: str, phase: Phase, seed: int) -> list[str]:
        """Return the names of the reference models that have no record yet."""
        return [name for name, run in self._record_ids(scenario, phase, seed).items() if run not in self._records]

    def _record_ids(self, scenario: str, phase: Phase, seed: int) -> dict[str, str]:
        return {name: record_id(scenario, name, None, phase, seed) for name in self._manifest.roles.names}
