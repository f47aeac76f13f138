"""Selective Amnesia (Heng and Soh), as in Replay-To-Suppress, section 5.1.

Learn tasks are those of DGR. At a request the VAE is edited to minimise, with E the mean negative ELBO,

    E(uniform noise, suppressed labels) + gamma * E(its own former samples, retained labels)
        + lambda * Σ_i F_i (θ_i - θ*_i)²

and the solver then trains on what the edited VAE generates of the retained classes. F is computed at the request,
from those same former samples, so the request need not be known in advance.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Literal

from lethe_ray.data.tasks import Tasks
from lethe_ray.lazy import Tensor, torch
from lethe_ray.methods.continual.base import Learner, Setting
from lethe_ray.methods.continual.generative import GenerativeLearner, GenerativeMethod, elbo
from lethe_ray.methods.lazy import Batch, ConditionalVAE, Context, Mixture, Penalty, fisher_diagonal, fit
from lethe_ray.options import Count, NonNegative
from lethe_ray.training.recipe import INFERENCE_BATCH

_MAX_STEPS_PER_EPOCH = 100


class SelectiveAmnesia(GenerativeMethod):
    about_requests = (*GenerativeMethod.about_requests, "forget_steps", "forget_samples", "ewc_lambda", "gamma")

    suppress: Literal["fade", "at_once"] = "at_once"
    """When the solver acts on a request. The VAE is edited at each request either way."""
    reset: Literal["always", "if_last", "never"] = "if_last"
    forget_steps: Count = 10_000
    forget_samples: Count = 5000
    ewc_lambda: NonNegative = 100.0
    gamma: NonNegative = 1.0

    def learner(self, setting: Setting, context: Context) -> Learner:
        return _Learner(self, setting, context)

    def rehearsal_samples(self, classes: int) -> int:
        return self.rehearsal_size or 5000 * classes

    def after_request(self, learner: Learner, tasks: Tasks, place: int) -> None:
        assert isinstance(learner, _Learner)
        if self.rts_filter:
            learner.edit_generator()
        super().after_request(learner, tasks, place)

    def loss(self, vae: ConditionalVAE, kept: Batch, suppressed: Tensor, penalty: Penalty | None) -> Tensor:
        """Return the loss above. If no class is retained, `penalty` is `None` and `kept` only gives the shape."""
        labels = suppressed[torch.randint(len(suppressed), (len(kept),), device=suppressed.device)]
        corrupted = elbo(vae, Batch(torch.rand_like(kept.images), labels))
        if penalty is None:
            return corrupted
        return corrupted + self.gamma * elbo(vae, kept) + self.ewc_lambda * penalty(vae)


class _Learner(GenerativeLearner):
    options: SelectiveAmnesia
    rehearsal_trains_vae = False  # `edit_generator` has already changed it

    def edit_generator(self) -> None:
        options = self.options
        kept = self._generate(self.retained or self.suppressed, options.forget_samples)
        penalty = None
        if self.retained:
            parts = kept.split(INFERENCE_BATCH)
            fisher = fisher_diagonal(self.vae, parts, lambda batch: self.vae.losses(batch.images, batch.labels))
            penalty = Penalty.at(self.vae, fisher)
        suppressed = torch.tensor(sorted(self.suppressed), device=self.context.device)
        epochs = math.ceil(options.forget_steps / _MAX_STEPS_PER_EPOCH)
        stream = Mixture(kept, options.batch_size, steps=math.ceil(options.forget_steps / epochs))
        recipe = self.vae_recipe.model_copy(update={"epochs": epochs})
        loss = partial(options.loss, suppressed=suppressed, penalty=penalty)
        fit(self.vae, stream, recipe, self.context, loss=loss, curve="amnesia")
