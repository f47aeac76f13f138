"""Damage the weights of the linear and convolutional layers, then fine-tune on retain. With `strength` s:

- noise (Siddiqui et al., 2025) adds Gaussian noise of s times each layer's standard deviation.
- shrink (the same) multiplies by 1 - s.
- negate (NoT, Khalil et al., 2025) flips the sign in the first share s of the layers, and always in the first one.
- small_weights (PRMQ) redraws the share s of each layer that is smallest.
- small_gradients (MSG) redraws the share s of each layer where the gradients on retain and forget differ least.
- rewind moves every parameter the share s of the way back to where training began.

PRMQ and MSG are entries of the NeurIPS 2023 competition. We keep their damage but not their repair, and apply it layer
by layer to a transformer's linear layers too. Redrawn weights come from the model's own initialiser.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from lethe_ray.lazy import Tensor, torch
from lethe_ray.methods.lazy import (
    Classifier,
    ImageSet,
    OneShotContext,
    fit_images,
    mean_gradient,
    shaped_like,
    weight_layers,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, DataName, OneShotMethod
from lethe_ray.options import Portion, share_of
from lethe_ray.training.recipe import Recipe

Damage = Literal["noise", "shrink", "negate", "small_weights", "small_gradients", "rewind"]


class Perturb(OneShotMethod, Recipe):
    default_search = FINE_TUNING | {
        "kind": {"values": ["noise", "shrink", "negate", "small_weights", "small_gradients"]},
        "strength": {"min": 0.1, "max": 0.9},
    }

    kind: Damage = "noise"
    strength: Portion = 0.3

    def data_needed(self) -> Sequence[DataName]:
        more: dict[Damage, list[DataName]] = {"small_gradients": ["forget"], "rewind": ["start"]}
        return "retain", *more.get(self.kind, [])

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        for name, value in self._damaged(model, forget, retain, context).items():
            model.get_parameter(name).detach().copy_(value)
        fit_images(model, retain, self, context)

    def _damaged(
        self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext
    ) -> dict[str, Tensor]:
        parameters = {name: value.detach() for name, value in model.named_parameters()}
        if self.kind == "rewind":
            start = context.starting_model()
            assert start is not None
            return {name: parameters[name].lerp(one.detach(), self.strength) for name, one in start.named_parameters()}
        layers = weight_layers(model)
        weights = {name: one for name, one in parameters.items() if one.ndim > 1 and name.rpartition(".")[0] in layers}
        if self.kind == "noise":
            return {name: one + self.strength * one.std() * torch.randn_like(one) for name, one in weights.items()}
        if self.kind == "shrink":
            return {name: (1 - self.strength) * one for name, one in weights.items()}
        if self.kind == "negate":
            return {name: -weights[name] for name in list(weights)[: max(1, share_of(self.strength, len(weights)))]}
        scores, fresh = weights, context.random_model().state_dict()
        if self.kind == "small_gradients":
            sets = retain.sample(len(forget)), forget
            retained, forgotten = (mean_gradient(model, images, self.batch_size) for images in sets)
            scores = dict(zip(parameters, shaped_like(model, retained - forgotten), strict=True))
        return {name: fresh[name].where(self._smallest(scores[name]), one) for name, one in weights.items()}

    def _smallest(self, scores: Tensor) -> Tensor:
        ranks = scores.abs().flatten().argsort(stable=True).argsort()
        return ranks.view_as(scores) < share_of(self.strength, scores.numel())
