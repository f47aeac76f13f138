"""Decides which job runs next, from the plan and the records alone. Starting, resuming and extending are the same."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from lethe_ray.config.plan import Plan
from lethe_ray.errors import counted, last_line
from lethe_ray.scenarios.base import Outcome
from lethe_ray.storage.records import Manifest, Metrics, Phase, Record, SweepFolder
from lethe_ray.tuning.history import History
from lethe_ray.tuning.jobs import AddMetrics, Job, JobContext, RunAhead, RunMethod, TrialConfig, record_id
from lethe_ray.tuning.method_search import MethodSearch
from lethe_ray.tuning.queue import JobQueue
from lethe_ray.tuning.reference_scheduler import ReferenceScheduler
from lethe_ray.tuning.results import SweepResults

logger = logging.getLogger(__name__)
_TRIALS_AHEAD = 3
"""How many trials of a search may train before it has a result. Every sampler draws at least these at random."""


@dataclass(frozen=True)
class Backlog:
    """The amount of unfinished work, including the jobs in progress."""

    references: int
    runs: int
    epochs: float

    def __str__(self) -> str:
        return f"{counted(self.references, 'reference model')} and {counted(self.runs, 'run')}"


class JobScheduler(JobQueue):
    """The queue of a sweep: reference models first, then each method's search, then its winner's final seeds."""

    def __init__(self, plan: Plan, manifest: Manifest, context: JobContext, history: History) -> None:
        super().__init__(context)
        self.manifest = manifest
        self.records = {record.id: record for record in history.adopted}
        self._references = ReferenceScheduler(manifest, context, self.records)
        self.broken = self._references.broken
        self.searches = {
            (key, spec.label): MethodSearch(scenario, spec, plan.settings.search.sampler, manifest, history)
            for key, scenario in context.scenarios.items()
            for spec in plan.method_specs
        }
        self._outdated = {job.id: job for job in self._measurable_again(history.adopted)}

    @property
    def results(self) -> SweepResults:
        return SweepResults(self.manifest, self.records.values())

    def title(self, job: Job) -> str:
        return self.manifest.in_scenario(job.scenario, job.title)

    def _collect(self, job: Job, error: str | None) -> Record | None:
        if isinstance(job, AddMetrics):
            self._add_metrics(job, error)
            return None
        if isinstance(job, RunAhead):  # if it failed, the trial's own job starts afresh and records the error
            return None
        if not isinstance(job, RunMethod):
            self._references.finish(job, error)
            return None
        if error is not None and self._metrics_of(job.id):
            logger.warning("%s was repeated for its weights and failed, so it is not exported.\n%s", job.title, error)
        elif error is not None:
            self.context.folder.save(job.record(Outcome("failed", error=error), self.context))
        record = self.records[job.id] = self.context.folder.load(job.id)
        search = self.searches[job.scenario, record.method]
        search.add(record)
        if job.keep_weights and job.phase == "search":
            self._drop_beaten_weights(search)
        return record

    def _measurable_again(self, records: list[Record]) -> Iterator[AddMetrics]:
        """Yield a job for each outdated record whose weights, and whose reference models, are still stored."""
        scenarios, weights = self.context.scenarios, set(self.context.folder.weights.files())
        for record in records:
            if record.status == "ok" and scenarios[record.scenario].is_outdated(record.metrics):
                kept = record.trial is None or SweepFolder.weights_name(record.id) in weights
                needed = scenarios[record.scenario].references(record.seed)
                if kept and all(self.context.cache.has(one.key) for one in needed):
                    yield AddMetrics(record.scenario, record.seed, record)

    def _add_metrics(self, job: AddMetrics, error: str | None) -> None:
        del self._outdated[job.id]
        if error is not None:
            logger.warning("%s failed, so they stay empty: %s", job.title, last_line(error))
            return
        record = self.records[job.record.id] = self.context.folder.with_added_metrics(self.records[job.record.id])
        if record.trial is not None:
            self.searches[job.scenario, record.method].add(record)

    def backlog(self) -> Backlog:
        references: dict[str, int] = {}
        measurements = len(self._outdated)
        for scenario, _, seed in self._references.unmeasured("search", "final"):
            references |= {one.key: one.epochs for one in self._references.untrained(scenario, seed)}
            measurements += 1
        runs, epochs = 0, 0.0
        for search in self._live_searches():
            count = search.unproposed * len(self.manifest.seeds["search"])
            count += sum(len(search.missing_seeds(config, "search")) for config in search.open.values())
            if not search.settled:
                count += len(self.manifest.seeds["final"])
            elif best := search.best:
                count += len(search.missing_seeds(search.configs[best.id], "final"))
            runs += count
            epochs += count * search.typical_epochs
        return Backlog(len(references), runs, epochs + measurements + sum(references.values()))

    def _pending(self) -> Iterator[Job]:
        """Yield the most urgent jobs first. The final seeds' references and trials run ahead fill idle workers."""
        yield from list(self._outdated.values())
        for unmeasured in self._references.unmeasured("search"):
            yield from self._references.jobs(*unmeasured)
        for search in sorted(self._live_searches(), key=lambda search: len(search.configs)):
            yield from self._final_jobs(search) if search.settled else self._search_jobs(search)
        for unmeasured in self._references.unmeasured("final"):
            yield from self._references.jobs(*unmeasured)
        for search in sorted(self._live_searches(), key=lambda search: len(search.configs)):
            yield from self._jobs_ahead(search)

    def _jobs_ahead(self, search: MethodSearch) -> Iterator[Job]:
        """Yield the first trials on the first search seed, if the Original is trained and a Retrain is not."""
        seed = self.manifest.seeds["search"][0]
        if self._references.lacks_only_retrains(search.scenario, seed):
            for config in list(search.open.values()):
                job = RunAhead(search.scenario, seed, "search", config)
                if seed in search.missing_seeds(config, "search") and not self._checkpoints.has(job.run_id):
                    yield job
            while search.unproposed and len(search.configs) < _TRIALS_AHEAD and (proposed := search.propose()):
                yield RunAhead(search.scenario, seed, "search", proposed)

    def _search_jobs(self, search: MethodSearch) -> Iterator[Job]:
        seeds = self.manifest.seeds["search"]
        for seed in seeds:
            yield from self._references.jobs(search.scenario, "search", seed)
        if not all(self._references.is_ready(search.scenario, "search", seed) for seed in seeds):
            return
        for config in list(search.open.values()):
            for seed in search.missing_seeds(config, "search"):
                yield from self._run_jobs(search, config, "search", seed)
        while search.unproposed and (proposed := search.propose()):
            for seed in seeds:
                yield from self._run_jobs(search, proposed, "search", seed)
        if search.settled:
            yield from self._final_jobs(search)

    def _final_jobs(self, search: MethodSearch) -> Iterator[Job]:
        if (winner := search.best) is None:
            return
        config = search.configs[winner.id]
        for seed in search.missing_seeds(config, "final"):
            yield from self._run_jobs(search, config, "final", seed)
        exported = search.trials[winner.id].exported_run(self.manifest)  # read again, as runs may just have been copied
        if exported and not self.context.folder.weights.exists(SweepFolder.weights_name(exported.id)):
            yield from self._run_jobs(search, config, exported.phase, exported.seed)

    def _run_jobs(self, search: MethodSearch, config: TrialConfig, phase: Phase, seed: int) -> list[Job]:
        """Return the seed's remaining reference jobs, and then the method's run unless it must wait for them."""
        reference_jobs = self._references.jobs(search.scenario, phase, seed)
        if not self._references.is_ready(search.scenario, phase, seed) or self._share_run(search, config, phase, seed):
            return reference_jobs
        if RunAhead(search.scenario, seed, phase, config).id in self._running:
            return reference_jobs
        measured = self._references.measured(search.scenario, phase, seed)
        seeds = self.manifest.seeds
        keep_weights = phase == "final" or (not seeds["final"] and seed == seeds["search"][0])
        earlier = self._metrics_of(record_id(search.scenario, config.label, config.id, phase, seed))
        costs = {name: value for name, value in earlier.items() if self.manifest.metrics[name].cost}
        return [*reference_jobs, RunMethod(search.scenario, seed, phase, config, measured, keep_weights, costs)]

    def _share_run(self, search: MethodSearch, config: TrialConfig, phase: Phase, seed: int) -> bool:
        """Return whether another label has finished or begun the same run. If finished, copy its record only."""
        own = record_id(search.scenario, config.label, config.id, phase, seed)
        if own in self._issued or seed not in search.missing_seeds(config, phase):
            return False
        for (scenario, label), other in self.searches.items():
            if scenario == search.scenario and other is not search and config.id in other.configs:
                twin = record_id(scenario, label, config.id, phase, seed)
                if twin in self._running:
                    return True
                if twin in self.records and self.records[twin].status != "failed":
                    stamp = {"id": own, "manifest": self.manifest.id, "finished_at": time.time()}
                    names = {"method": config.label, "number": config.number}
                    self.records[own] = self.records[twin].model_copy(update=stamp | names)
                    self.context.folder.save(self.records[own])
                    search.add(self.records[own])
                    return True
        return False

    def _metrics_of(self, run: str) -> Metrics:
        """Return a run's metrics, which are empty unless it has already succeeded."""
        return self.records[run].metrics if run in self.records else {}

    def _live_searches(self) -> list[MethodSearch]:
        return [search for search in self.searches.values() if search.scenario not in self.broken]

    def _drop_beaten_weights(self, search: MethodSearch) -> None:
        """Remove the weights of beaten trials. Without final seeds, any trial may be exported until it is beaten."""
        weights = self.context.folder.weights
        for name in weights.files():
            if (run := self.records.get(PurePosixPath(name).stem)) and search.is_beaten(run):
                weights.remove(name)
                if run.id not in self._running:  # it wins after all if the best trial is repeated and does worse
                    self._issued.discard(run.id)
