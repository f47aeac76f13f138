"""Runs a job queue as one Ray Tune experiment.

Tune's `OptunaSearch` and `Tuner.restore` forget trials that finished after their last snapshot, and cannot extend a
sweep. So Tune gets its jobs from our own searcher, and its state is thrown away.
"""

import logging
import operator
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup

from lethe_ray.executors.ray import compat
from lethe_ray.executors.ray.capacity import Capacity
from lethe_ray.executors.ray.runner import Runner
from lethe_ray.executors.ray.storage_access import StorageAccess
from lethe_ray.executors.ray.worker_report import WorkerReport
from lethe_ray.executors.resources import ResourcePlan
from lethe_ray.storage.lease import Lease
from lethe_ray.tuning.jobs import Job
from lethe_ray.tuning.queue import JobQueue

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Link(compat.DriverOnly):
    """The driver's objects, which the searcher, the trial scheduler and the callback share."""

    queue: JobQueue
    resource_plan: ResourcePlan
    capacity: Capacity
    lease: Lease
    runner: Runner
    groups: dict[str, str] = field(default_factory=dict)
    """By job, the placement groups of Ray Train. One outlives a controller that is killed."""
    logged: set[tuple[int, str]] = field(default_factory=set)
    jobs: list[Job] = field(default_factory=list)

    def job_of(self, trial: Trial) -> Job:
        number: int = trial.config["number"]
        return self.jobs[number]

    def release(self, job: str) -> None:
        if group := self.groups.pop(job, None):
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group)))


class _JobSearcher(Searcher):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def suggest(self, trial_id: str) -> Any:
        link = self._link
        if not link.capacity.has_room:
            return None
        if link.queue.done:
            return Searcher.FINISHED
        if (job := link.queue.take()) is None:
            return None
        link.capacity.issued(job.id, job.workers(link.resource_plan.workers))
        link.jobs.append(job)
        return {
            "number": len(link.jobs) - 1,
            "job": job if link.resource_plan.runner == "actor" else link.runner.for_train(job),
        }

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """`_Listener` tells the queue, because only a callback is given the cause of a crash."""

    def save(self, checkpoint_path: str) -> None:
        """The records are the only state."""


class _SparesStartingActors(FIFOScheduler):
    """Says which trial gets an actor that has come free.

    Tune would give it to the oldest, and kill the actor that is starting for that one. With jobs shorter than an
    actor's start, no second actor would ever come up.
    """

    def __init__(self, link: _Link) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._link = link

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        live: list[Trial] = sorted(compat.live_trials(tune_controller), key=lambda trial: trial.config["number"])
        pending = [trial for trial in live if trial.status == Trial.PENDING]
        starting = self._link.capacity.max_workers - sum(trial.status == Trial.RUNNING for trial in live) - 1
        return pending[max(0, min(starting, len(pending) - 1))] if pending else None

    def save(self, checkpoint_path: str) -> None:
        """It has no state."""


class _Listener(tune.Callback):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._link.lease.check()
        self._link.capacity.refresh()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if self._link.resource_plan.runner == "actor":
            self._begun(self._link.job_of(trial))

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        link, job, report = self._link, self._link.job_of(trial), result["report"]
        assert isinstance(report, WorkerReport)
        for message in report.messages:
            if message not in link.logged:  # every worker would say the same
                link.logged.add(message)
                logger.log(*message)
        if report.fatal:
            raise report.fatal
        if report.group:
            link.groups[job.id] = report.group
            self._begun(job)
        if report.curves is not None:
            link.queue.running(job, report.epochs, report.curves)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._link.queue.finish(self._ended(trial), trial.last_result["report"].error)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        cause = str(trial.get_error() or "the worker died")
        self._link.queue.lost(self._ended(trial), cause, out_of_memory=compat.was_killed_for_memory(cause))

    def _begun(self, job: Job) -> None:
        self._link.capacity.begun(job.id)
        self._link.queue.running(job)

    def _ended(self, trial: Trial) -> Job:
        job = self._link.job_of(trial)
        self._link.capacity.ended(job.id)
        self._link.release(job.id)
        return job


def run_experiment(queue: JobQueue, resource_plan: ResourcePlan, capacity: Capacity, lease: Lease) -> None:
    """Return when the queue is done, and raise `KeyboardInterrupt` if it was stopped before that."""
    # Tune would end by warning, for each trial, that it lacks the result files which we have turned off.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    runner = Runner(ray.put(queue.context), resource_plan, StorageAccess.of(lease.claim))
    link = _Link(queue, resource_plan, capacity, lease, runner)
    in_actor = resource_plan.runner == "actor"
    resources = resource_plan.bundle if in_actor else _beside_driver()
    with tempfile.TemporaryDirectory(prefix="lethe-tune-") as scratch:
        tuner = tune.Tuner(
            tune.with_resources(
                _trainable(runner.in_actor if in_actor else operator.call), tune.PlacementGroupFactory([resources])
            ),
            tune_config=tune.TuneConfig(
                search_alg=_JobSearcher(link),
                scheduler=_SparesStartingActors(link) if in_actor else None,
                num_samples=-1,
                reuse_actors=in_actor,  # an actor reused around Train can leave its worker behind and hang the sweep
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                callbacks=[_Listener(link)],
                verbose=0,
            ),
        )
        try:
            compat.fit_unwrapped(tuner)
        finally:
            for job in list(link.groups):
                link.release(job)
    if not queue.done:
        raise KeyboardInterrupt  # Tune catches Ctrl-C, stops its trials and returns


def _beside_driver() -> dict[str, float]:
    """Where a trial waits for Train, which reserves its workers itself. If it held a core, two could deadlock.

    On a node that can be pre-empted, it would take the jobs of other nodes down with it.
    """
    here = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    return {"CPU": 0, f"node:{here['NodeManagerAddress']}": 0.001}


def _trainable(run: Callable[[Any], None]) -> Callable[[dict[str, Any]], None]:
    def job(config: dict[str, Any]) -> None:
        run(config["job"])

    return job
