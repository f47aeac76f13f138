"""SCRUB (Kurmanji et al., 2023): move away from the Original on forget, and back toward it on retain.

Each of the first `forget_epochs` (the paper's max-steps) begins with a pass over forget that descends on -KD. Every
epoch then has a pass over retain that descends on gamma CE + alpha KD. With `rewind` this is SCRUB+R: it returns the
epoch whose accuracy on forget is nearest to the last model's on unseen images of the same classes.

The schedule moves once an epoch, as in the authors' code, whose smoothing term we leave out. A network without dropout
or batch norm equals its teacher at first, so its first pass over forget has no gradient.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from lethe_ray.lazy import F, Tensor, torch
from lethe_ray.methods.lazy import (
    Classifier,
    ImageBatch,
    ImageSet,
    OneShotContext,
    Shuffled,
    accuracy,
    distillation,
    fit,
    fused_optimizer,
    predict,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, DataName, OneShotMethod, check_first_phase
from lethe_ray.options import Count, NonNegative, Positive, Whole
from lethe_ray.training.recipe import Recipe


class Scrub(OneShotMethod, Recipe):
    default_search = FINE_TUNING | {
        "forget_epochs": {"min": 2, "max": 8},
        "forget_batch_size": 512,  # more steps away from the teacher wreck the model
        "rewind": {"values": [False, True]},
    }

    forget_epochs: Whole = Field(default_factory=lambda given: min(3, given.get("epochs", 3)))
    forget_batch_size: Count = 32
    """It sets the number of steps away from the teacher."""
    temperature: Positive = 4.0
    alpha: NonNegative = 0.001
    gamma: NonNegative = 0.99
    rewind: bool = True

    def data_needed(self) -> Sequence[DataName]:
        return ("forget", "retain", "unseen") if self.rewind else ("forget", "retain")

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        teacher, optimizer = copy.deepcopy(model).eval(), fused_optimizer(self, model.parameters())

        def loss(model: Classifier, batch: ImageBatch) -> Tensor:
            with torch.no_grad():
                wanted = teacher(batch.images)
            logits = model(batch.images)
            divergence = distillation(wanted, logits, self.temperature)
            retained = self.gamma * F.cross_entropy(logits, batch.labels) + self.alpha * divergence
            return torch.where(forget.holds(batch).all(), -divergence, retained)

        history = []
        for epoch in range(self.epochs):
            passes = [(forget, self.forget_batch_size)] * (epoch < self.forget_epochs) + [(retain, self.batch_size)]
            recipe = self.model_copy(update={"epochs": 1, "schedule": "constant", "lr": self.rate(epoch, self.epochs)})
            stream = Shuffled(passes, model.input_shape, context.augment)
            fit(model, stream, recipe, context, loss=loss, curve="scrub", optimizer=optimizer)
            if self.rewind:
                weights = {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}
                history.append((accuracy(model, forget), weights))
        if self.rewind:
            target = 0.0 if context.whole_classes else accuracy_like(model, context.unseen, forget)
            model.load_state_dict(min(reversed(history), key=lambda entry: abs(entry[0] - target))[1])

    @model_validator(mode="after")
    def _forgetting_fits(self) -> Self:
        check_first_phase("forget_epochs", self.forget_epochs, self.epochs)
        return self


def accuracy_like(model: Classifier, unseen: ImageSet, forget: ImageSet) -> float:
    """Return the accuracy on `unseen`, weighted to the class mix of `forget` if the two share a class."""
    labels = unseen.labels.cpu()
    right = (predict(model, unseen).argmax(dim=1) == labels).double()
    weights = forget.labels.cpu().bincount(minlength=model.classes)[labels] / labels.bincount()[labels].double()
    return float(right @ weights / weights.sum() if weights.any() else right.mean())
