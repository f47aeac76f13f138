"""The base classes of DGR and Selective Amnesia, in which a conditional VAE replays retained classes to a solver."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import ClassVar

from lethe_ray.lazy import Tensor, torch
from lethe_ray.methods.continual.base import PaperDefaults, ReplayMethod, Setting
from lethe_ray.methods.continual.network import NetworkLearner, NetworkMethod, NetworkTraining
from lethe_ray.methods.lazy import Batch, ConditionalVAE, Context, Mixture, fit, fused_optimizer
from lethe_ray.models.spec import NetworkName
from lethe_ray.options import BatchSize, Count, Positive
from lethe_ray.training.recipe import OptimizerName, ScheduleName


class GenerativeMethod(ReplayMethod, NetworkMethod):
    """The options of generative replay. The training options apply to the solver, and the generator uses Adam."""

    optimizer: OptimizerName = "sgd"
    lr: Positive = 1e-3
    batch_size: BatchSize = 128
    samples_per_class: Count | None = None
    """The number generated for each retained class. By default it is the size of the learn task."""
    generator_lr: Positive = 1e-4
    generator_schedule: ScheduleName = "constant"
    generator_epochs: Count | None = None
    latent_size: Count | None = None

    def network_name(self, setting: Setting) -> NetworkName:
        return setting.solver

    def default_epochs(self, paper: PaperDefaults) -> int:
        return 100

    def epochs_of_task(self, paper: PaperDefaults, samples: int) -> int:
        return super().epochs_of_task(paper, samples) + (self.generator_epochs or paper.epochs)


class GenerativeLearner(NetworkLearner):
    """A learner that trains the VAE and then the solver, on batches that give every class the same share."""

    options: GenerativeMethod
    rehearsal_trains_vae: ClassVar[bool]

    def __init__(self, options: GenerativeMethod, setting: Setting, context: Context) -> None:
        super().__init__(options, setting, context)
        paper = setting.paper
        latent = options.latent_size or paper.vae_latent
        self.vae = ConditionalVAE(setting.shape, setting.classes, paper.vae_widths, latent).to(context.device)
        self.vae_recipe = NetworkTraining(
            lr=options.generator_lr, schedule=options.generator_schedule, epochs=options.generator_epochs
        ).recipe(paper.epochs)
        self.vae_optimizer = fused_optimizer(self.vae_recipe, self.vae.parameters())
        self.parts |= {"vae": self.vae, "vae_optimizer": self.vae_optimizer}

    def learn_task(self, task: Batch) -> None:
        replay = self._replay(default_per_class=len(task)) if self.retained else None
        share = len(self.retained) / (len(self.retained) + len(task.classes))
        stream = Mixture(task, self.recipe.batch_size, replay, share)
        self._fit_vae(stream)
        self._fit(stream)

    def rehearse(self, *, reset: bool) -> None:
        if reset:
            self._reset_readout()
        if classes := len(self.retained):
            replay = self._replay(default_per_class=math.ceil(self.options.rehearsal_samples(classes) / classes))
            stream = Mixture(replay, self.recipe.batch_size, steps=self.options.rehearsal_steps(classes))
            if self.rehearsal_trains_vae:
                self._fit_vae(stream)
            self._fit(stream)

    def _fit_vae(self, stream: Mixture) -> None:
        fit(self.vae, stream, self.vae_recipe, self.context, loss=elbo, curve="vae", optimizer=self.vae_optimizer)

    def _replay(self, default_per_class: int) -> Batch:
        self.replayed = len(self.retained) * (self.options.samples_per_class or default_per_class)
        return self._generate(self.retained, self.replayed)

    def _generate(self, classes: Collection[int], count: int) -> Batch:
        """Generate `count` samples, spread evenly over `classes` and labelled with the class that conditioned them."""
        self.context.reseed("generate")
        labels = torch.tensor(sorted(classes))[torch.arange(count) % len(classes)].to(self.context.device)
        return Batch(self.vae.generate(labels), labels)


def elbo(vae: ConditionalVAE, batch: Batch) -> Tensor:
    return vae.losses(batch.images, batch.labels).mean()
