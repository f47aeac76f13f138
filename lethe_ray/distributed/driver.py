"""Runs a schedule as one Ray Tune experiment.

Tune's `OptunaSearch` and `Tuner.restore` forget trials that finished after their last snapshot, and cannot extend a
sweep. So Tune gets its jobs from our own searcher, and its state is thrown away.
"""

import logging
import tempfile
from collections.abc import Callable
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from lethe_ray.distributed.layout import RETRIES, Layout
from lethe_ray.distributed.news import News
from lethe_ray.distributed.runners import Runner
from lethe_ray.search.jobs import Job
from lethe_ray.search.progress import Progress
from lethe_ray.search.schedule import Schedule


class _Link:
    """The driver's own objects. Tune pickles and copies what it is given, and must get none of these."""

    def __init__(self, schedule: Schedule, progress: Progress) -> None:
        self.schedule = schedule
        self.progress = progress

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: object) -> "_Link":
        return self


class _JobSearcher(Searcher):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def suggest(self, trial_id: str) -> Any:
        if self._link.schedule.done:
            return Searcher.FINISHED
        job = self._link.schedule.take()
        return None if job is None else {"job": job}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """`_Listener` tells the schedule, because only a callback is given the cause of a crash."""

    def save(self, checkpoint_path: str) -> None:
        """The records are the only state."""


class _Listener(tune.Callback):
    def __init__(self, link: _Link) -> None:
        self._link = link

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._link.progress.started(trial.config["job"])

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        news: News = result["news"]
        if news.curves is not None:
            self._link.progress.advanced(trial.config["job"], news.epochs, news.curves)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._link.progress.finished(trial.config["job"], trial.last_result["news"].error)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._link.progress.finished(trial.config["job"], str(trial.get_error() or "the worker died"))


def drive(schedule: Schedule, progress: Progress, layout: Layout) -> None:
    """Returns when the schedule is done, and raises `KeyboardInterrupt` if it was stopped before that."""
    # Tune would end by warning, for each trial, that it lacks the result files which we have turned off.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    link = _Link(schedule, progress)
    runner = Runner(ray.put(schedule.workshop), layout)
    in_actor = layout.runner == "actor"
    # Train reserves its worker's resources itself. If the trial around it held a core as well, two could deadlock.
    resources: dict[str, float] = {"CPU": layout.cpus, "GPU": layout.gpus} if in_actor else {"CPU": 0, "memory": 2**20}
    with tempfile.TemporaryDirectory(prefix="lethe-tune-") as scratch:
        tuner = tune.Tuner(
            tune.with_resources(
                _trainable(runner.in_actor if in_actor else runner.in_train), tune.PlacementGroupFactory([resources])
            ),
            tune_config=tune.TuneConfig(
                search_alg=_JobSearcher(link),
                num_samples=-1,
                max_concurrent_trials=layout.slots,
                reuse_actors=in_actor,  # an actor reused around Train can leave its worker behind and hang the sweep
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                callbacks=[_Listener(link)],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                verbose=0,
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            raise error.__context__ or error from None  # Tune wraps what our callbacks raise, a full disk included
    if not schedule.done:
        raise KeyboardInterrupt  # Tune catches Ctrl-C, stops its trials and returns


def _trainable(run: Callable[[Job], None]) -> Callable[[dict[str, Any]], None]:
    def job(config: dict[str, Any]) -> None:
        run(config["job"])

    return job
