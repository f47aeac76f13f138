"""The audit's training: shadow models, and relearning. Each task returns figures, and stores nothing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from lethe_ray.audit.lira import margins, memberships
from lethe_ray.data import cache
from lethe_ray.data.arrays import Images, Integers
from lethe_ray.data.images import ImageSet
from lethe_ray.models.classifier import Blueprint, Classifier
from lethe_ray.one_shot.forgetting import ORIGINAL, Forgetting, apply, on_device
from lethe_ray.one_shot.methods.base import Method, OneShotContext
from lethe_ray.one_shot.scenario import Training
from lethe_ray.records import Value
from lethe_ray.search.method_type import MethodType
from lethe_ray.storage import digest
from lethe_ray.training.context import Context, Host, derive_seed
from lethe_ray.training.loop import Diverged, accuracy, fit_images, predict
from lethe_ray.training.recipe import Recipe

RELEARNING_RATES = 1e-5, 1e-4, 1e-3
Figures = dict[str, list[float]]
"""By the name of a model. The list is empty if the training diverged."""


@dataclass(frozen=True)
class Bench:
    """What every task needs: one pool, with the scenario's training images and then the unseen ones."""

    key: str
    seed: int
    images: Images
    forget: Integers
    unseen: Integers
    """Test images of the forget set's classes, and as many of each class as it has, as far as there are."""
    retain: Integers
    validation: Integers | None
    blueprint: Blueprint
    augment: bool
    weights: dict[str, bytes]

    @classmethod
    def of(cls, scenario: Forgetting, seed: int, weights: dict[str, bytes]) -> "Bench":
        train, test, partition = scenario.dataset.train, scenario.dataset.test, scenario.partition
        forget, draw = partition.forget(seed), np.random.RandomState(derive_seed(seed, "audit"))
        classes = zip(*np.unique(train.labels[forget], return_counts=True), strict=True)
        alike = np.concatenate([draw.permutation(np.flatnonzero(test.labels == one))[:count] for one, count in classes])
        pixels = cache.allocate((len(train.labels) + len(alike), *train.pixels.shape[1:]))
        np.concatenate([train.pixels, test.pixels[alike]], out=pixels)
        ids = train.ids + [test.ids[row] for row in alike]
        images = Images(pixels, np.concatenate([train.labels, test.labels[alike]]), ids)
        unseen = np.arange(len(train.labels), len(pixels))
        validation = None if partition.whole_classes else partition.judged_validation
        key, retain = digest([scenario.key, seed, "audit"]), partition.retain(seed)
        return cls(key, seed, images, forget, unseen, retain, validation, scenario.blueprint, scenario.augment, weights)

    @property
    def candidates(self) -> Integers:
        return np.concatenate([self.forget, self.unseen])

    def pool(self, device: torch.device) -> ImageSet:
        return on_device(self.key, self.images, device)

    def sample_models(self) -> list[tuple[nn.Module, tuple[int, ...]]]:
        return [(self.blueprint.build(), self.blueprint.input_shape)]


class Task(ABC):
    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def __call__(self, bench: Bench, host: Host) -> Figures: ...


@dataclass(frozen=True)
class Shadow(Task):
    """Learns the retain set and half of the candidates. Each method then makes a copy of it forget that half."""

    number: int
    training: Training
    methods: dict[str, tuple[MethodType, dict[str, Value]]]

    @property
    def title(self) -> str:
        return f"shadow model {self.number + 1}"

    def __call__(self, bench: Bench, host: Host) -> Figures:
        device = host.device
        pool, seed = bench.pool(device), derive_seed(bench.seed, "shadow", self.number)
        candidates, retain = pool[bench.candidates], pool[bench.retain]
        forget = candidates[np.flatnonzero(memberships(self.number, len(candidates), bench.seed))]
        figures: Figures = {name: [] for name in (ORIGINAL, *self.methods)}

        def observe(name: str, model: Classifier) -> None:
            figures[name] = margins(predict(model, candidates), candidates.labels).tolist()

        torch.manual_seed(seed)
        base = bench.blueprint.build().to(device)
        try:
            fit_images(base, retain + forget, self.training, Context(seed, host, augment=bench.augment))
            observe(ORIGINAL, base)
        except Diverged:
            return figures
        for name, (kind, params) in self.methods.items():
            method, model = kind.load().parse(params), bench.blueprint.restore(base.serialise()).to(device)
            assert isinstance(method, Method)
            unseen = None if bench.validation is None else pool[bench.validation]
            context = OneShotContext(derive_seed(seed, "method"), host, augment=bench.augment, unseen=unseen)
            try:
                apply(method, model, forget, retain, context)
                observe(name, bench.blueprint.restore(model.serialise()).to(device))
            except Diverged:
                continue
        return figures


@dataclass(frozen=True)
class Relearning(Task):
    """Fine-tunes on the retain set alone (Siddiqui et al., 2025). What comes back was hidden, and not forgotten."""

    model: str
    rate: float
    epochs: int

    @property
    def title(self) -> str:
        return f"relearning from {self.model} at {self.rate:g}"

    def __call__(self, bench: Bench, host: Host) -> Figures:
        """The accuracy on the forget set, and on the unseen images if there are any."""
        pool, model = bench.pool(host.device), bench.blueprint.restore(bench.weights[self.model]).to(host.device)
        recipe = Recipe(optimizer="adamw", schedule="cosine", lr=self.rate, epochs=self.epochs, batch_size=32)
        context = Context(derive_seed(bench.seed, "relearning"), host, augment=bench.augment)
        try:
            fit_images(model, pool[bench.retain], recipe, context)
            sets = [pool[rows] for rows in (bench.forget, bench.unseen) if len(rows)]
            return {self.model: [100 * accuracy(model, images) for images in sets]}
        except Diverged:
            return {self.model: []}
