"""The jobs of an audit that are still to do, and the results of those that are done."""

import hashlib
import itertools
import logging
from collections.abc import Iterator

from lethe_ray.audit.jobs import RELEARNING_LRS, AuditContext, Relearning, Shadow, Winner, load_measurement
from lethe_ray.errors import SweepError, last_line
from lethe_ray.evaluation.one_shot import ORIGINAL
from lethe_ray.scenarios.one_shot.spec import ReferenceRecipe
from lethe_ray.storage import digest
from lethe_ray.tuning.jobs import Job
from lethe_ray.tuning.queue import JobQueue

logger = logging.getLogger(__name__)


class AuditQueue(JobQueue):
    def __init__(
        self, context: AuditContext, recipe: ReferenceRecipe | None, methods: dict[str, Winner], count: int, epochs: int
    ) -> None:
        """Queue the jobs for `count` shadow models and for relearning over `epochs`, unless they are stored."""
        super().__init__(context)
        self.inputs, self.methods, self.shadows, self._epochs = context.inputs, methods, count, epochs
        self.has_retrain = recipe is not None
        self._lrs = RELEARNING_LRS if epochs else ()
        self._weights = {name: hashlib.sha256(weights).hexdigest() for name, weights in self.inputs.weights.items()}
        self._finished = 0
        self.jobs: list[Job] = []
        key, seed = self.inputs.key, self.inputs.seed
        for number in range(count):
            files = {name: self._shadow_file(number, name) for name in (ORIGINAL, *methods)}
            if recipe and (files := {name: file for name, file in files.items() if self._load(file) is None}):
                missing = {name: methods[name] for name in files if name != ORIGINAL}
                self.jobs.append(Shadow(key, seed, files, number, recipe, missing))
        for name, lr in itertools.product(self._weights, self._lrs):
            if self._load(file := self._relearning_file(name, lr)) is None:
                self.jobs.append(Relearning(key, seed, {name: file}, name, lr, epochs))

    def shadow_margins(self, name: str) -> dict[int, list[float]]:
        """Return the margins by shadow number. If a shadow diverged, omit its pair too, so membership stays even."""
        found = [self._load(self._shadow_file(number, name)) or [] for number in range(self.shadows)]
        return {number: values for number, values in enumerate(found) if values and found[number ^ 1]}

    def relearned(self, name: str) -> dict[float, list[float]]:
        return {lr: values for lr in self._lrs if (values := self._load(self._relearning_file(name, lr)))}

    def _pending(self) -> Iterator[Job]:
        return iter(self.jobs)

    def _collect(self, job: Job, error: str | None) -> None:
        if error is not None:
            raise SweepError(f"{job.title} failed ({last_line(error)}). The jobs that have finished are kept.")
        self._finished += 1
        logger.info("%s: done  [%d of %d]", job.title, self._finished, len(self.jobs))

    def _shadow_file(self, number: int, name: str) -> str:
        method = [self.methods[name][0].key, self.methods[name][1]] if name in self.methods else None
        return f"{digest([self.inputs.key, number, method])}.json"

    def _relearning_file(self, name: str, lr: float) -> str:
        return f"{digest([self.inputs.key, self._weights[name], lr, self._epochs])}.json"

    def _load(self, file: str) -> list[float] | None:
        return load_measurement(self.context.folder, file)
