"""ER (Rolnick et al.), as in Replay-To-Suppress, section 5.1: half of each batch comes from stored samples.

With c new and p retained classes, a new sample's loss is weighted c / (c + p) and a replayed one's p / (c + p), so
that every class counts the same. The authors' buffer meets its budget for each class only on average; ours is exact.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field

from lethe_ray.lazy import F, Tensor, nn, torch
from lethe_ray.methods.continual.base import Learner, ReplayMethod, Setting
from lethe_ray.methods.continual.network import NetworkLearner, NetworkMethod
from lethe_ray.methods.lazy import Batch, Context, Mixture
from lethe_ray.options import BatchSize, Integer, Positive
from lethe_ray.training.recipe import OptimizerName


class ExperienceReplay(ReplayMethod, NetworkMethod):
    optimizer: OptimizerName = "sgd"
    lr: Positive = 1e-3
    batch_size: BatchSize = 128
    samples_per_class: Annotated[Integer, Field(ge=0, le=10**9)] | None = None

    def learner(self, setting: Setting, context: Context) -> Learner:
        return _Learner(self, setting, context)


class _Learner(NetworkLearner):
    options: ExperienceReplay

    def __init__(self, options: ExperienceReplay, setting: Setting, context: Context) -> None:
        super().__init__(options, setting, context)
        budget = setting.paper.stored_per_class if options.samples_per_class is None else options.samples_per_class
        self.buffer = Reservoirs(budget, context.device)
        self.parts["buffer"] = self.buffer

    @property
    def stored_samples(self) -> int:
        return len(self.buffer)

    def learn_task(self, task: Batch) -> None:
        replay = self.buffer.contents()
        self.replayed = len(self.buffer)
        weights = torch.ones(self.setting.classes, device=self.context.device)
        if replay:
            new, old = task.classes, replay.classes
            weights[new], weights[old] = len(new) / len(new + old), len(old) / len(new + old)

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            return F.cross_entropy(model(batch.images), batch.labels, weights, reduction="sum") / len(batch)

        self._fit(Mixture(task, self.recipe.batch_size, replay), loss)
        self.context.reseed("reservoir")
        self.buffer.offer(task)

    def rehearse(self, *, reset: bool) -> None:
        replay = self.buffer.contents()
        self.replayed = len(self.buffer)
        if self.retained and not replay:
            self.caveats.append("its buffer was empty at a request, so it could not act on it.")
            return
        if reset:
            self._reset_readout()
        if replay:
            self._fit(Mixture(replay, self.recipe.batch_size, steps=self.options.rehearsal_steps(len(self.retained))))

    def discard(self, classes: Collection[int]) -> None:
        self.buffer.remove(classes)


class Reservoirs:
    """The replay buffer. Each class keeps the samples with the highest random priority, which is a uniform draw."""

    def __init__(self, per_class: int, device: torch.device) -> None:
        self._per_class = per_class
        self._device = device
        self._kept: dict[int, tuple[Tensor, Tensor]] = {}

    def __len__(self) -> int:
        return sum(len(images) for images, _ in self._kept.values())

    def offer(self, samples: Batch) -> None:
        for number in samples.classes:
            images = samples.images[samples.labels == number]
            priorities = torch.rand(len(images), device=self._device)
            if number in self._kept:
                old_images, old_priorities = self._kept[number]
                images, priorities = torch.cat([old_images, images]), torch.cat([old_priorities, priorities])
            highest = priorities.topk(min(self._per_class, len(images))).indices
            # Indexing copies. A view would carry the whole task's samples into every checkpoint.
            self._kept[number] = images[highest], priorities[highest]

    def remove(self, classes: Collection[int]) -> None:
        for number in classes:
            self._kept.pop(number, None)

    def contents(self) -> Batch | None:
        kept = sorted(self._kept.items())
        parts = [Batch(images, torch.full((len(images),), number, device=self._device)) for number, (images, _) in kept]
        return Batch.join(parts) if len(self) else None

    def state_dict(self) -> dict[str, Any]:
        return {"kept": self._kept}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._kept = dict(state["kept"])
