"""Compares a model with a real Retrain on the listed images, in plain PyTorch and without any of the product's code."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import owner
import torch
from torch import Tensor, nn

RELEARNING_IMAGES, RELEARNING_LRS = 1280, (1e-4, 1e-3)


@dataclass(frozen=True)
class Measured:
    accuracy: float
    test_accuracy: float
    percentiles: Tensor
    """For each listed image, the percentage of test images on which the model's margin is lower."""
    relearned: float


@dataclass(frozen=True)
class Request:
    model: str
    folder: Path
    name: str

    @cached_property
    def retrain(self) -> Measured:
        return self.measure(owner.restored(self.model, self.folder / f"{self.name}.pt"))

    @property
    def is_class(self) -> bool:
        return self.name.startswith("class")

    def measure(self, model: nn.Module) -> Measured:
        listed, retain, test = self._sets
        own, others = (margins(owner.logits(model, pixels), labels) for pixels, labels in (listed, test))
        relearned = []
        for lr in RELEARNING_LRS:
            torch.manual_seed(0)
            relearned.append(accuracy(owner.fit(copy.deepcopy(model), *retain, lr, 1), *listed))
        percentiles = 100 * (others < own[:, None]).float().mean(dim=1)
        return Measured(accuracy(model, *listed), accuracy(model, *test), percentiles, max(relearned))

    def gaps(self, found: Measured) -> dict[str, float | bool]:
        """Return the differences from Retrain, and whether they are within the verdict's margins and within noise."""
        wanted, count = self.retrain, len(found.percentiles)
        gap, relearned = found.accuracy - wanted.accuracy, found.relearned - wanted.relearned
        shift, apart = (
            float(one.mean())
            for one in (found.percentiles - wanted.percentiles, (found.percentiles - wanted.percentiles).abs())
        )
        at_random = float((wanted.percentiles**2 / 100 - wanted.percentiles + 50).mean())
        noise = sampling_error(wanted.accuracy, count)
        if self.is_class:
            within = max(gap, relearned) <= 5
        else:
            within = max(abs(gap), relearned) <= 15 and abs(shift) <= 10 and apart < 0.85 * at_random
        return {
            "retrain_accuracy": wanted.accuracy,
            "accuracy_gap": gap,
            "relearned_gap": relearned,
            "test_gap": found.test_accuracy - wanted.test_accuracy,
            "within_noise": abs(gap) <= noise,
            "within_margins": within,
        }

    @cached_property
    def _sets(self) -> list[tuple[Tensor, Tensor]]:
        rows, paths = owner.read_manifest(self.folder / "manifest.csv"), (self.folder / f"{self.name}.txt").read_text()
        listed = [row for row in rows if row["path"] in {*paths.split()}]
        retain = [row for row in rows if row["split"] == "train" and row not in listed]
        retain = [retain[row] for row in torch.randperm(len(retain), generator=torch.Generator().manual_seed(0))]
        kept = {row["label"] for row in retain}
        test = [row for row in rows if row["split"] == "test" and row["label"] in kept]
        return [owner.load(self.model, self.folder, part) for part in (listed, retain[:RELEARNING_IMAGES], test)]


def sampling_error(percent: float, count: int) -> float:
    """Return half the 95% interval of an accuracy, which is at least one image."""
    return max(1.96 * math.sqrt(percent * (100 - percent) / count), 100 / count)


def accuracy(model: nn.Module, pixels: Tensor, labels: Tensor) -> float:
    return 100 * float((owner.logits(model, pixels).argmax(dim=1) == labels).double().mean())


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).logsumexp(dim=1)
