"""Adiabatic Replay (Krawczyk and Gepperth), as in Replay-To-Suppress, section 5.1.

Each new sample queries one variant: the mean of a component that the model finds similar. So a task replays as many
samples as it brings, however much was learned before. Variants that the model labels as suppressed are dropped.

Training at once has no new samples to query with. It replays every component of a retained class, where the authors'
code takes three for each class and so loses the rest.
"""

from __future__ import annotations

import math
from typing import Annotated

from pydantic import Field

from lethe_ray.data.tasks import Tasks
from lethe_ray.errors import Diverged
from lethe_ray.lazy import Tensor, nn, torch
from lethe_ray.methods.continual.base import Learner, PaperDefaults, ReplayMethod, Setting
from lethe_ray.methods.lazy import AnnealedMixture, Annealing, Batch, Context, GridMixture, Mixture, grid_of
from lethe_ray.options import Count, Integer, Number, Positive

_CANDIDATES = 3


class AdiabaticReplay(ReplayMethod):
    components: Annotated[Integer, Field(ge=4, le=4096)] | None = None
    sigma_reset: Positive | None = None
    """The initial sigma of later tasks, as a share of that of the first task."""
    stretch: bool = True
    """Whether a variant is scaled to a maximum of 1, as in the authors' code. That suits images, and not features."""
    lr: Positive = 0.011
    readout_lr: Positive = 0.05
    precision: Positive = 20.0
    sigma_decay: Annotated[Number, Field(gt=0, lt=1)] = 0.9
    window: Count = 100
    """The steps over which the loss is averaged for the annealing. An epoch is a whole number of windows."""
    epochs: Count = 1024
    """The most epochs of a task, which ends earlier once sigma has annealed."""

    def learner(self, setting: Setting, context: Context) -> Learner:
        return _Learner(self, setting, context)

    def first_sigma(self, paper: PaperDefaults) -> float:
        return math.sqrt(2 * (self.components or paper.components)) / 4

    def epochs_of_task(self, paper: PaperDefaults, samples: int) -> int:
        windows = 2 * Annealing(self.first_sigma(paper), self.sigma_decay).shrinks_left
        return min(self.epochs, math.ceil(windows / math.ceil(2 * samples / self.batch_size / self.window)))

    def warning(self, tasks: Tasks) -> str | None:
        rows, columns = grid_of(self.components or 4)
        if rows == columns:
            return super().warning(tasks)
        return f"{self.components} components make a grid of {rows} by {columns}. The paper's grids are square."


class _Learner(Learner):
    def __init__(self, options: AdiabaticReplay, setting: Setting, context: Context) -> None:
        super().__init__(setting, context)
        paper = setting.paper
        self.options = options
        size, components = math.prod(setting.shape), options.components or paper.components
        self.mixture = GridMixture(size, components, setting.classes, options.precision).to(context.device)
        self.map = AnnealedMixture(self.mixture, Annealing(options.first_sigma(paper), options.sigma_decay))
        self.later_sigma = (options.sigma_reset or paper.sigma_reset) * options.first_sigma(paper)
        self.parts = {"map": self.map}

    def network(self) -> nn.Sequential:
        return self.mixture.as_network()

    def learn_task(self, task: Batch) -> None:
        replay = None
        if self.tasks_learned:
            self.map.annealing.restart(self.later_sigma)
            replay = self.variants(task.images)
        self._anneal(Mixture(task, self.options.batch_size, replay))

    def variants(self, queries: Tensor) -> Batch | None:
        """Return one variant for each query, or `None` if all that were drawn are of suppressed classes."""
        self.context.reseed("variants")
        # The query goes through the read-out and back, so it finds components with similar classes.
        affinity = self.mixture(queries) @ self.mixture.readout.T
        weights, candidates = (affinity - affinity.amin(1, keepdim=True)).clamp(min=1e-6).topk(_CANDIDATES)
        if not weights.sum().isfinite():
            raise Diverged("the read-out is too large to draw variants from")
        drawn = self.mixture.near(candidates.gather(1, weights.multinomial(1))[:, 0], self.later_sigma)
        prototypes = self._prototypes()
        survivors = drawn[~prototypes.is_of(self.suppressed)[drawn]]
        self.replayed = len(survivors.unique())
        if not len(survivors):
            if self.retained:
                self.caveats.append("no variant survived the filter in one task, which therefore had no replay.")
            return None
        refill = survivors[torch.randint(len(survivors), (len(drawn) - len(survivors),))]
        return prototypes[torch.cat([survivors, refill])]

    def rehearse(self, *, reset: bool) -> None:
        prototypes = self._prototypes()
        replay = prototypes[prototypes.is_of(self.retained)]
        self.replayed = len(replay)
        if self.retained and not replay:
            self.caveats.append("no component held a retained class at a request, so it could not act on it.")
            return
        if reset:
            self.context.reseed("read-out")
            self.mixture.redraw(prototypes.is_of(self.suppressed))
            self.mixture.readout[:, sorted(self.suppressed)] = 0
        if replay:
            self.map.annealing.restart(self.later_sigma)
            steps = self.options.rehearsal_steps(len(self.retained))
            self._anneal(Mixture(replay, self.options.batch_size, steps=steps))

    def _prototypes(self) -> Batch:
        """Return each component's mean as a sample, labelled by the model."""
        images = self.mixture.means.clamp(0, 1)
        if self.options.stretch:
            images = images / images.amax(1, keepdim=True).clamp(min=1e-12)
        return Batch(images.view(-1, *self.setting.shape), self.mixture(images).argmax(1))

    def _anneal(self, stream: Mixture) -> None:
        options, context = self.options, self.context
        stream.steps = options.window * math.ceil(stream.steps / options.window)
        total = torch.zeros((), device=context.device)
        first = context.begin_stage(self.map)
        annealing = self.map.annealing
        self.mixture.smooth(annealing.sigma)
        for epoch in range(first, options.epochs):
            if epoch and annealing.finished:
                break
            annealing.idle_epochs += 1
            for step, batch in enumerate(stream.epoch(context.begin_epoch(epoch)), start=1):
                total += self.mixture.step(batch.images, batch.labels, options.lr, options.readout_lr)
                if step % options.window == 0:
                    loss = total.item() / options.window
                    total.zero_()
                    if not math.isfinite(loss):
                        raise Diverged(f"the mixture's loss became {loss} in epoch {epoch + 1}")
                    if annealing.observe(loss):
                        self.mixture.smooth(annealing.sigma)
            context.end_epoch(self.map, None, {"loss/mixture": loss, "annealing/sigma": annealing.sigma})
        if not self.mixture.readout.isfinite().all():
            raise Diverged("the read-out is not finite")
