"""Runs a job queue as one Ray Tune experiment.

Tune's `OptunaSearch` and `Tuner.restore` forget trials that finished after their last snapshot, and cannot extend a
sweep. So Tune gets its jobs from our own searcher, and its state is thrown away.
"""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
from ray import cloudpickle, tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.widgets.util import in_notebook

from lethe_ray.executors.ray import compat
from lethe_ray.executors.ray.capacity import Capacity
from lethe_ray.executors.ray.dispatcher import Order
from lethe_ray.executors.ray.runner import Runner
from lethe_ray.executors.ray.storage_access import StorageAccess
from lethe_ray.executors.ray.worker_report import WorkerReport
from lethe_ray.executors.resources import ResourcePlan
from lethe_ray.storage.lease import Lease
from lethe_ray.tuning.jobs import Job
from lethe_ray.tuning.queue import JobQueue

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _DriverState(compat.DriverOnly):
    """The driver's objects, which the searcher, the trial scheduler and the callback share."""

    queue: JobQueue
    resource_plan: ResourcePlan
    capacity: Capacity
    lease: Lease
    dispatcher: Any
    """The handle of the actor that hands jobs to Ray Train, or `None` if Tune's own actors run them."""
    logged: set[tuple[int, str]] = field(default_factory=set)
    jobs: list[Job] = field(default_factory=list)

    def job_of(self, trial: Trial) -> Job:
        return self.jobs[int(trial.config["number"])]


class _JobSearcher(Searcher):
    def __init__(self, state: _DriverState) -> None:
        super().__init__()
        self._state = state

    def suggest(self, trial_id: str) -> Any:
        state = self._state
        if not state.capacity.has_room:
            return None
        if state.queue.done:
            return Searcher.FINISHED
        if (job := state.queue.take()) is None:
            return None
        number, workers = len(state.jobs), job.workers(state.resource_plan.workers)
        state.capacity.issued(job.id, workers)
        state.jobs.append(job)
        return {"number": number, "job": Order(number, cloudpickle.dumps(job), workers) if state.dispatcher else job}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """Do nothing. `_Listener` updates the queue, because only a callback is given the cause of a crash."""

    def save(self, checkpoint_path: str) -> None:
        """Save nothing, since the records are the only state."""


class _SparesStartingActors(FIFOScheduler):
    """A trial scheduler that keeps idle actors, and chooses which pending trial gets one that has become free.

    Tune would give it to the oldest, and kill the actor that is starting for that one. With jobs shorter than an
    actor's start, no second actor would ever come up.
    """

    def __init__(self, state: _DriverState) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._state = state
        self._kept = 0

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        live: list[Trial] = sorted(compat.live_trials(tune_controller), key=lambda trial: trial.config["number"])
        # On a cluster, an idle actor that holds a core would keep its node from being released.
        if len(live) > self._kept and (self._state.dispatcher or not self._state.capacity.elastic):
            compat.keep_idle_actors(tune_controller, live[0].placement_group_factory, len(live) - self._kept)
            self._kept = len(live)
        pending = [trial for trial in live if trial.status == Trial.PENDING]
        starting = self._state.capacity.max_workers - sum(trial.status == Trial.RUNNING for trial in live) - 1
        return pending[max(0, min(starting, len(pending) - 1))] if pending else None

    def save(self, checkpoint_path: str) -> None:
        """Save nothing, since this scheduler has no state."""


class _Listener(tune.Callback):
    def __init__(self, state: _DriverState) -> None:
        self._state = state

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._state.lease.check()
        self._state.capacity.refresh()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if self._state.resource_plan.runner == "actor":
            self._begun(self._state.job_of(trial))

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        state, job, report = self._state, self._state.job_of(trial), result["report"]
        assert isinstance(report, WorkerReport)
        for message in report.messages:
            if message not in state.logged:  # every worker would log the same message
                state.logged.add(message)
                logger.log(*message)
        if report.fatal:
            raise report.fatal
        if report.begun:
            self._begun(job)
        if report.curves is not None:
            state.queue.running(job, report.epochs, report.curves)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._state.queue.finish(self._ended(trial), trial.last_result["report"].error)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        cause = str(trial.get_error() or "the worker died")
        if self._state.dispatcher:
            self._state.dispatcher.cancel.remote(trial.config["number"])
        self._state.queue.lost(self._ended(trial), cause, out_of_memory=compat.was_killed_for_memory(cause))

    def _begun(self, job: Job) -> None:
        self._state.capacity.begun(job.id)
        self._state.queue.running(job)

    def _ended(self, trial: Trial) -> Job:
        job = self._state.job_of(trial)
        self._state.capacity.ended(job.id)
        return job


def run_experiment(queue: JobQueue, resource_plan: ResourcePlan, capacity: Capacity, lease: Lease) -> None:
    """Return when the queue is done, and raise `KeyboardInterrupt` if it was stopped before that."""
    # Tune would end by warning, for each trial, that it lacks the result files which we have turned off.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    runner = Runner(ray.put(queue.context), resource_plan, StorageAccess.of(lease.claim))
    with tempfile.TemporaryDirectory(prefix="lethe-tune-") as scratch:
        if resource_plan.runner == "actor":
            state = _DriverState(queue, resource_plan, capacity, lease, None)
            _tune(state, runner.in_actor, resource_plan.bundle, scratch)
        else:
            from lethe_ray.executors.ray.train import dispatching, relay  # an actor never needs Ray Train

            with dispatching(runner, scratch) as dispatcher:
                state = _DriverState(queue, resource_plan, capacity, lease, dispatcher)
                _tune(state, partial(relay, dispatcher), _beside_driver(), scratch)
    if not queue.done:
        raise KeyboardInterrupt  # Tune catches Ctrl-C, stops its trials and returns


def _tune(state: _DriverState, run: Callable[[Any], None], bundle: dict[str, float], scratch: str) -> None:
    def job(config: dict[str, Any]) -> None:
        run(config["job"])

    tune_config = tune.TuneConfig(
        search_alg=_JobSearcher(state),
        scheduler=_SparesStartingActors(state),
        num_samples=-1,
        reuse_actors=True,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    run_config = tune.RunConfig(name="sweep", storage_path=scratch, callbacks=[_Listener(state)], verbose=0)
    if in_notebook():
        run_config.progress_reporter = _Silent()
    trainable = tune.with_resources(job, tune.PlacementGroupFactory([bundle]))
    compat.fit_unwrapped(tune.Tuner(trainable, tune_config=tune_config, run_config=run_config))


class _Silent(tune.ProgressReporter):
    """Stands in for Tune's notebook reporter, which clears the cell's output even with `verbose=0`."""

    def should_report(self, trials: list[Trial], done: bool = False) -> bool:
        return False


def _beside_driver() -> dict[str, float]:
    """Return the resources of a trial that only waits for Train: no core, and the driver's node.

    Two trials that held cores could deadlock. On a pre-emptible node, a trial would take other nodes' jobs down too.
    """
    here = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    return {"CPU": 0, f"node:{here['NodeManagerAddress']}": 0.001}
