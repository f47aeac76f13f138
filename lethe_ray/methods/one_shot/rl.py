"""RL (Golatkar et al.): train on all the data, with the forget set's labels drawn at random in each epoch."""

from __future__ import annotations

from lethe_ray.methods.lazy import Classifier, Context, ImageSet, fit_images
from lethe_ray.methods.one_shot.base import (
    FINE_TUNING,
    OneShotMethod,
    OrderName,
    in_order,
    with_random_labels,
)
from lethe_ray.training.recipe import Recipe


class RandomLabels(OneShotMethod, Recipe):
    data_parallel = True
    default_search = FINE_TUNING

    order: OrderName = "mixed"

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        fit_images(model, in_order(self.order, forget, retain), self, context, loss=with_random_labels(forget))
