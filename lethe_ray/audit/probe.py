"""Runs the linear probe on a scenario's models."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from lethe_ray.data.arrays import places_in_class
from lethe_ray.evaluation.linear_probe import Features, probe_accuracy
from lethe_ray.models.classifier import Classifier
from lethe_ray.scenarios.base import Rows
from lethe_ray.tuning.reopen import Reopened

_MOST_IMAGES = 10_000


@dataclass(frozen=True)
class Probe:
    """Each model's figures on the `count` test images of the classes that were forgotten whole."""

    count: int
    probe_acc: dict[str, float]
    head_acc: dict[str, float]

    @classmethod
    def of(cls, opened: Reopened, models: Mapping[str, nn.Module]) -> "Probe | None":
        """Fit on training images of all classes. Return `None` if no forgotten class has a test image."""
        scenario = opened.scenario
        parts, dataset = scenario.rows(opened.seeds[0], opened.split), scenario.dataset
        forget, retain, labels = parts["forget"].indices, parts["retain"].indices, dataset.train.labels
        test = np.flatnonzero(np.isin(dataset.test.labels, np.setdiff1d(labels[forget], labels[retain])))
        if not len(test):
            return None
        shuffled = np.random.RandomState(0).permutation(np.concatenate([forget, retain]))
        train = shuffled[np.argsort(places_in_class(labels[shuffled]), kind="stable")[:_MOST_IMAGES]]
        probe_acc, head_acc, truth = {}, {}, dataset.test.labels[test]
        for name, model in models.items():
            fitted_on, _ = _outputs(opened, model, Rows("train", train))
            features, logits = _outputs(opened, model, Rows("test", test))
            probe_acc[name] = probe_accuracy(fitted_on, labels[train], features, truth)
            head_acc[name] = 100 * float((logits.argmax(axis=1) == truth).mean())
        return cls(len(test), probe_acc, head_acc)


@torch.no_grad()
def _outputs(opened: Reopened, model: nn.Module, rows: Rows) -> tuple[Features, Features]:
    batches = opened.scenario.model_inputs(rows, opened.cache, opened.runtime)
    features, logits = zip(*((_features(model, batch).cpu(), model(batch).cpu()) for batch in batches), strict=True)
    return torch.cat(features).flatten(1).numpy(), torch.cat(logits).numpy()


def _features(model: nn.Module, inputs: Tensor) -> Tensor:
    """Return the input of the head, which in a continual method's network is its last linear layer."""
    if isinstance(model, Classifier):
        return model.features(inputs)
    assert isinstance(model, nn.Sequential)
    head = max((index for index, layer in enumerate(model) if isinstance(layer, nn.Linear)), default=len(model))
    features: Tensor = model[:head](inputs)
    return features
