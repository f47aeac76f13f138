"""Runs one model on a request's images, and on each of them at most once."""

from contextlib import suppress
from functools import cached_property

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from lethe_ray.deletion.case import Case, Group
from lethe_ray.errors import Diverged
from lethe_ray.evaluation.equivalence import Sample
from lethe_ray.evaluation.one_shot import ORIGINAL, ModelOutputs, Predictions
from lethe_ray.evaluation.registry import evaluate
from lethe_ray.models.classifier import Classifier
from lethe_ray.models.from_module import copy_of
from lethe_ray.storage.records import Metrics
from lethe_ray.training.loop import predict
from lethe_ray.training.losses import margins
from lethe_ray.training.relearning import QUICK_LRS, relearn

RELEARNING_IMAGES = 960


class Reading:
    def __init__(self, case: Case, model: Classifier) -> None:
        self.case, self.model = case, model
        self._logits: dict[str, Tensor] = {}

    @classmethod
    def of_weights(cls, case: Case, weights: bytes) -> "Reading":
        (model := case.scenario.model.build()).network.load_state_dict(safetensors.torch.load(weights))
        return cls(case, model.to(case.runtime.device))

    def logits(self, group: Group) -> Tensor:
        if new := group.without(self._logits):
            self._logits.update(zip(new.paths, predict(self.model, new.images), strict=True))
        return torch.stack([self._logits[path] for path in group.paths])

    def hits(self, group: Group) -> Sample:
        right = self.logits(group).argmax(dim=1).numpy() == group.labels
        return Sample(right.astype(float), group.labels, group.subjects)

    def margins(self, group: Group) -> Sample:
        return Sample(margins(self.logits(group).double(), group.images.labels).numpy(), group.labels, group.subjects)

    def accuracy(self, group: Group) -> float:
        return Predictions.of(self.logits(group), group.images.labels).accuracy

    @cached_property
    def relearned(self) -> list["Reading"]:
        """Copies of the model after a short fine-tuning on retained images alone, at each learning rate."""
        case, copies = self.case, []
        for lr in QUICK_LRS if case.retain else ():
            with suppress(Diverged):
                images, augment = case.retain.sample(RELEARNING_IMAGES).images, case.scenario.augment
                relearn(model := copy_of(self.model), images, lr, 1, 0, case.runtime, augment=augment)
                model.zero_grad()
                (copy := Reading(case, model)).logits(case.forget)
                copies.append(copy)
        return copies

    def drop_relearned(self) -> None:
        """Free the fine-tuned copies, each of which is as large as the model."""
        vars(self).pop("relearned", None)

    def metrics(self, held_out: Group, before: Metrics | None, seconds: float = 0) -> Metrics:
        """Return a deletion's metrics, or only the accuracies if some of the data is missing."""
        case = self.case
        groups = {"forget": case.forget, "retain": case.retained_sample, "test": held_out}
        if case.inventory.lacks or not (
            case.split(case.forget)[1] or np.isin(case.forget.labels, held_out.labels).any()
        ):
            found = {f"{part}_acc": self.accuracy(group) for part, group in groups.items() if group}
            lost = {"accuracy_drop": round((before or found)["test_acc"] - found["test_acc"], 9)} if held_out else {}
            return found | lost | {"seconds": seconds}
        logits = {part: self.logits(group) for part, group in groups.items()}
        labels = {part: group.images.labels for part, group in groups.items()}
        return evaluate("deletion", ModelOutputs(logits, labels, 0, seconds, {ORIGINAL: before} if before else {}, {}))
