"""Mimic, our own method: make each forget image look as an unseen image of the same difficulty does.

An image's margin m is its true logit less the log-sum-exp of the others.

1. Level. Estimate how easy each forget image x would be for a model that never saw it, as the share q(x) of training
   images that are harder. This takes one forward pass. Add noise, since retrained models differ from each other too.
2. Aim. The aim a(x) is the q(x)-quantile of the margins on unseen images. Those move as the model trains, so the aims
   are read again before each round. A class that is forgotten whole has no unseen images. Its aim is the median margin
   that the Original gives that class on images of other classes.
3. Loss. A retained image has its cross-entropy, and a forget image w Huber(m(x) - a(x)). Falling below the aim counts
   3/4, and not at all for a whole class. The Original is no teacher, as matching it would hold on to what it knows.
4. Batches. Each has the retained images whose errors were largest and longest ago, and forget images in turn.
5. Steps. Adam takes clipped steps, which must be large, or fine-tuning brings the images back. The peak rate is that at
   which one step could change a batch's mean margin by `step_size`, so it follows the network's size and scale. It is
   scaled by the accuracy on retain, since a model that does not fit its data is slow to recover from large steps.

docs/mimic.md has the ablations, the related work and the limits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lethe_ray.lazy import F, Tensor, torch
from lethe_ray.methods.lazy import (
    ByEpoch,
    Classifier,
    ImageBatch,
    ImageLoss,
    ImageSet,
    Neediest,
    OneShotContext,
    accuracy,
    clip_each_step,
    ease_levels,
    fit,
    fused_optimizer,
    margin_slope,
    margins,
    predict,
)
from lethe_ray.methods.one_shot.base import DataName, OneShotMethod, log_range
from lethe_ray.options import BatchSize, NonNegative, Positive
from lethe_ray.training.recipe import Recipe

_ASSUMED_EPOCHS = 20
_MOST_FOR_EACH, _LEAST_FOR_EACH, _SMALL_REQUEST, _LEAST_STEPS = 1250, 12, 100, 30
"""For each forget image, the most of retraining's images that count, and the least that it trains on."""
_ROUNDS, _LEAST_STEPS_IN_ROUND = 10, 8
_VISITS = 10
_UNSEEN = 512
_MOMENTUM, _CLIP, _HIGHEST_LR, _LEAST_FIT = 0.6, 0.1, 0.02, 0.2


class Mimic(OneShotMethod):
    default_search = {"step_size": log_range(2.5, 10), "forget_weight": log_range(0.2, 1)}

    effort: Positive = 0.16
    """The images that it trains on, as a share of those that retraining would."""
    step_size: Positive = 5.0
    forget_weight: Positive = 0.45
    noise: NonNegative = 0.5
    """The standard deviation that is added to each level's normal score."""
    batch_size: BatchSize = 64
    _below_aim: float = 0.75

    def data_needed(self) -> Sequence[DataName]:
        return "forget", "retain", "unseen"

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        rounds, steps, from_forget = self._schedule(len(forget), len(retain), context.training_epochs)
        unseen, stays = context.unseen.sample(_UNSEEN), torch.isin(forget.labels, retain.labels)
        levels = self._levels(model, forget[stays], retain)
        aims = torch.zeros(len(forget), device=context.device)
        aims[~stays] = _as_a_wrong_class(model, unseen, forget.labels[~stays]).to(context.device)

        lr = self._peak_lr(model, retain)
        recipe = Recipe(optimizer="adam", lr=lr, momentum=_MOMENTUM, weight_decay=0, schedule="linear", epochs=rounds)
        optimizer, from_retain = self._optimizer(model, recipe), self.batch_size - from_forget
        sets = [(retain.sample(rounds * steps * from_retain), from_retain), (forget, from_forget)]
        stream = Neediest(sets, steps, optimizer, model.input_shape, context.augment)

        def loss(model: Classifier, batch: ImageBatch) -> Tensor:
            found, rows = margins(model(batch.images), batch.labels), forget.indices_of(batch)
            retained, weights = rows < 0, torch.where(found > aims[rows], 1, stays[rows] * self._below_aim)
            missed = self.forget_weight * weights * F.huber_loss(found, aims[rows], reduction="none")
            stream.report(batch, self._errors(found, retained))
            return F.softplus(-found).where(retained, missed).mean()  # softplus(-m) is the cross-entropy

        def aim_again(round_: int) -> ImageLoss:
            if len(levels):
                aims[stays] = self._aims(model, unseen, levels).to(context.device)
            return loss

        fit(model, stream, recipe, context, loss=ByEpoch(aim_again), curve="mimic", optimizer=optimizer)

    def _schedule(self, forget: int, retain: int, epochs: int | None) -> tuple[int, int, int]:
        """Return the number of rounds, the steps in each, and the forget images in a batch, for sets of these sizes."""
        retraining = min(retain * (epochs or _ASSUMED_EPOCHS), _MOST_FOR_EACH * max(forget, _SMALL_REQUEST))
        steps = max(max(self.effort * retraining, _LEAST_FOR_EACH * forget) / self.batch_size, _LEAST_STEPS)
        rounds = min(_ROUNDS, int(steps / _LEAST_STEPS_IN_ROUND))
        return rounds, round(steps / rounds), min(math.ceil(_VISITS * forget / steps), self.batch_size // 2)

    def _levels(self, model: Classifier, forget: ImageSet, retain: ImageSet) -> Tensor:
        return self._blurred(torch.special.ndtri(ease_levels(model, forget, retain) if len(forget) else torch.empty(0)))

    def _blurred(self, scores: Tensor) -> Tensor:
        """Return the levels of these normal scores, with noise."""
        levels: Tensor = torch.special.ndtr(
            (scores + self.noise * torch.randn_like(scores)) / math.hypot(1, self.noise)
        )
        return levels

    def _aims(self, model: Classifier, unseen: ImageSet, levels: Tensor) -> Tensor:
        return margins(predict(model, unseen), unseen.labels).quantile(levels)

    def _errors(self, found: Tensor, retained: Tensor) -> Tensor:
        """Return 1 - p for retained images. Forget images all have 1, so they take turns."""
        return (-found).sigmoid().where(retained, 1)

    def _peak_lr(self, model: Classifier, retain: ImageSet) -> float:
        batch = retain.sample(self.batch_size)
        change = self.step_size * max(accuracy(model, batch), _LEAST_FIT)
        return change / max(margin_slope(model, batch), change / _HIGHEST_LR)

    def _optimizer(self, model: Classifier, recipe: Recipe) -> torch.optim.Optimizer:
        clip_each_step(optimizer := fused_optimizer(recipe, model.parameters()), _CLIP)
        return optimizer


def _as_a_wrong_class(model: Classifier, unseen: ImageSet, labels: Tensor) -> Tensor:
    """Return for each label its median margin on the unseen images, none of which has that label."""
    medians = torch.zeros(model.classes)
    if len(labels):
        logits = predict(model, unseen)
        for label in labels.unique().tolist():
            medians[label] = margins(logits, torch.full((len(unseen),), label)).median()
    return medians[labels.cpu()]
