"""The two ways in which a Tune trial runs a job: in its own reused actor, or in Ray Train workers."""

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import ray
import torch
from ray import cloudpickle, tune

from lethe_ray.distributed.fitness import check_worker
from lethe_ray.distributed.layout import Layout
from lethe_ray.distributed.news import News
from lethe_ray.distributed.reach import Reach
from lethe_ray.errors import StorageError, WorkerUnfit
from lethe_ray.records import Curves
from lethe_ray.search.checkpoints import Checkpoints
from lethe_ray.search.jobs import Job, Workshop, execute
from lethe_ray.training.context import Host
from lethe_ray.training.team import Team

_ACTOR_REPORTS_EVERY_SECONDS = 3
_ACTOR_REPORT_SHARE = 0.1

_fetched: dict[str, Workshop] = {}


@dataclass(frozen=True)
class Runner:
    shared: "ray.ObjectRef[Workshop]"
    layout: Layout
    reach: Reach

    def in_actor(self, job: Job) -> None:
        def tell(news: News) -> None:
            tune.report({"news": news})

        tell(self._execute(job, Team(), tell))

    def for_train(self, job: Job) -> Callable[[], None]:
        from lethe_ray.distributed.trainer import TrainJob

        work = cloudpickle.dumps(partial(self._in_train_worker, job))
        return TrainJob(work, self.layout.workers_of(job), self.layout.bundle)

    def _in_train_worker(self, job: Job, rank: int, tell: Callable[[News], None]) -> News:
        from lethe_ray.distributed.rendezvous import join

        team = Team(rank, self.layout.workers_of(job))
        if team.size > 1:
            join(team, whole_gpus=self.layout.gpus == 1 and torch.cuda.is_available())
        return self._execute(job, team, tell)

    def _execute(self, job: Job, team: Team, tell: Callable[[News], None]) -> News:
        """Every worker of a team must call `tell` equally often."""
        try:
            self.reach.enter()
            workshop = self._workshop()
            checkpoints, notes = Checkpoints(workshop.folder.checkpoints), list[str]()
            start = team.leaders(checkpoints.load(job.id, notes.append) if team.leads else None)
            use_gpu = self.layout.gpus > 0 and torch.cuda.is_available()
            if self.layout.gpus > 0 and not use_gpu:
                notes.append(
                    f"Ray counts a GPU on {socket.gethostname()}, but PyTorch finds none. Jobs there use the CPU."
                )

            def note(text: str) -> None:
                tell(News(note=text))

            for text in team.leaders(notes):
                note(text)
            if self.layout.tests_workers:
                self._check_worker(workshop, job, team, use_gpu=use_gpu)
            on_epoch = self._on_epoch(job, checkpoints, team, tell)
            host = Host(on_epoch=on_epoch, checkpoint=start, team=team, speed=self.layout.speed, note=note)
            return News(error=execute(job, workshop, host, threads=self.layout.cpus, use_gpu=use_gpu))
        except StorageError as error:
            return News(fault=str(error))
        except WorkerUnfit as error:
            return News(unfit=str(error))

    def _check_worker(self, workshop: Workshop, job: Job, team: Team, *, use_gpu: bool) -> None:
        torch.set_num_threads(self.layout.cpus)
        scenario = workshop.scenarios[job.scenario]
        speed = self.layout.speed.fixed_to(scenario.precision)
        speed = speed if team.size == 1 else replace(speed, compile=False)  # several workers never compile
        check_worker(scenario, speed, workshop.folder.root, use_gpu=use_gpu)

    def _on_epoch(
        self, job: Job, checkpoints: Checkpoints, team: Team, tell: Callable[[News], None]
    ) -> Callable[[int, Curves, Callable[[], bytes]], None]:
        """An actor's epochs can be far shorter than a checkpoint and a report, so it skips some."""
        due = time.monotonic() + _ACTOR_REPORTS_EVERY_SECONDS

        def on_epoch(epochs: int, curves: Curves, checkpoint: Callable[[], bytes]) -> None:
            nonlocal due
            if (began := time.monotonic()) >= due or self.layout.runner == "train":
                if team.leads:
                    checkpoints.save(job.id, checkpoint())
                due = began + max(_ACTOR_REPORTS_EVERY_SECONDS, (time.monotonic() - began) / _ACTOR_REPORT_SHARE)
                tell(News(epochs, curves))

        return on_epoch

    def _workshop(self) -> Workshop:
        """The workers of a machine share one copy of its pixels: the driver's, or that in Ray's object store."""
        if self.shared.hex() not in _fetched:
            _fetched.clear()
            _fetched[self.shared.hex()] = ray.get(self.shared)
        return _fetched[self.shared.hex()]
