"""Runs a schedule as one Ray Tune experiment.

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

from lethe_ray.distributed.capacity import Capacity
from lethe_ray.distributed.layout import Layout
from lethe_ray.distributed.news import News
from lethe_ray.distributed.reach import Reach
from lethe_ray.distributed.runners import Runner
from lethe_ray.errors import StorageError, WorkerUnfit
from lethe_ray.search.jobs import Job
from lethe_ray.search.lease import Lease
from lethe_ray.search.progress import Progress
from lethe_ray.search.schedule import Schedule


@dataclass(eq=False)
class _Link:
    """The driver's own objects. Tune pickles and copies what it is given, and must get none of these."""

    schedule: Schedule
    progress: Progress
    layout: Layout
    capacity: Capacity
    lease: Lease
    runner: Runner
    groups: dict[str, str] = field(default_factory=dict)
    """By job, the placement groups of Ray Train. One outlives a controller that is killed."""
    notes: set[str] = field(default_factory=set)
    jobs: list[Job] = field(default_factory=list)

    def job_of(self, trial: Trial) -> Job:
        number: int = trial.config["number"]
        return self.jobs[number]

    def release(self, job: str) -> None:
        if group := self.groups.pop(job, None):
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group)))

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: object) -> "_Link":
        return self


class _JobSearcher(Searcher):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def suggest(self, trial_id: str) -> Any:
        link = self._link
        if not link.capacity.has_room:
            return None
        if link.schedule.done:
            return Searcher.FINISHED
        if (job := link.schedule.take()) is None:
            return None
        link.capacity.issued(job.id, link.layout.workers_of(job))
        link.jobs.append(job)
        return {
            "number": len(link.jobs) - 1,
            "job": job if link.layout.runner == "actor" else link.runner.for_train(job),
        }

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """`_Listener` tells the schedule, because only a callback is given the cause of a crash."""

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
        live: list[Trial] = sorted(tune_controller.get_live_trials(), key=lambda trial: trial.config["number"])
        pending = [trial for trial in live if trial.status == Trial.PENDING]
        starting = self._link.capacity.places - sum(trial.status == Trial.RUNNING for trial in live) - 1
        return pending[max(0, min(starting, len(pending) - 1))] if pending else None

    def save(self, checkpoint_path: str) -> None:
        """It has no state."""


class _Listener(tune.Callback):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._link.lease.check()
        self._link.capacity.look()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if self._link.layout.runner == "actor":
            self._begun(self._link.job_of(trial))

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        link, job, news = self._link, self._link.job_of(trial), result["news"]
        assert isinstance(news, News)
        if news.fault:
            raise StorageError(news.fault)
        if news.unfit:
            raise WorkerUnfit(news.unfit)
        if news.group:
            link.groups[job.id] = news.group
            self._begun(job)
        if news.note and news.note not in link.notes:
            link.notes.add(news.note)
            link.progress.say(news.note)
        if news.curves is not None:
            link.progress.advanced(job, news.epochs, news.curves)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._link.progress.finished(self._ended(trial), trial.last_result["news"].error)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._link.progress.lost(self._ended(trial), str(trial.get_error() or "the worker died"))

    def _begun(self, job: Job) -> None:
        self._link.capacity.begun(job.id)
        self._link.progress.started(job)

    def _ended(self, trial: Trial) -> Job:
        job = self._link.job_of(trial)
        self._link.capacity.ended(job.id)
        self._link.release(job.id)
        return job


def drive(schedule: Schedule, progress: Progress, layout: Layout, capacity: Capacity, lease: Lease) -> None:
    """Returns when the schedule is done, and raises `KeyboardInterrupt` if it was stopped before that."""
    # Tune would end by warning, for each trial, that it lacks the result files which we have turned off.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    runner = Runner(ray.put(schedule.workshop), layout, Reach.of(lease.claim))
    link = _Link(schedule, progress, layout, capacity, lease, runner)
    in_actor = layout.runner == "actor"
    resources = layout.bundle if in_actor else _beside_driver()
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
            tuner.fit()
        except tune.TuneError as error:
            raise error.__context__ or error from None  # Tune wraps what our callbacks raise, a full disk included
        finally:
            for job in list(link.groups):
                link.release(job)
    if not schedule.done:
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
