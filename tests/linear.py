"""A model whose updates can be worked without autograd: its gradient is (p - y) times the input."""

import numpy as np
import torch
from support import random_images

from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.one_shot.context import Extras, OneShotContext
from lethe_ray.methods.registry import built_in_methods
from lethe_ray.models.classifier import Classifier, ModelFactory

METHODS = built_in_methods(OneShotMethod)
PLAIN = {"optimizer": "sgd", "momentum": 0, "weight_decay": 0, "batch_size": 1000}
START = np.random.RandomState(0).randn(3, 5) * 2  # for each class, four weights and the bias
FRESH = np.random.RandomState(1).randn(3, 5)  # the untrained model
BEGAN = np.random.RandomState(2).randn(3, 5)  # where training began


def model_of(w):
    layer = torch.nn.Linear(4, 3)
    layer.load_state_dict({"weight": torch.tensor(w[:, :4]), "bias": torch.tensor(w[:, 4])})
    factory = ModelFactory("linear", {}, 3, (1, 2, 2), (0.0,), (1.0,))
    return Classifier(torch.nn.Sequential(torch.nn.Flatten(), layer), factory)


class Linear:
    """Softmax regression on 2 x 2 pixels, as the model under test and as arrays."""

    def __init__(self, forget=3, retain=5):
        images = random_images(forget + retain, shape=(1, 2, 2))
        self.forget, self.retain = images[:forget], images[forget:]
        self.x = np.c_[images.pixels.flatten(1).numpy() / 255, np.ones(len(images))]
        self.y = np.eye(3)[images.labels]
        self.f, self.r = slice(0, forget), slice(forget, None)
        self.model = model_of(START)

    def p(self, w, rows=slice(None)):
        odds = np.exp(self.x[rows] @ w.T)
        return odds / odds.sum(axis=1, keepdims=True)

    def gradient(self, w, rows, y=None):
        return (self.p(w, rows) - (self.y[rows] if y is None else y)).T @ self.x[rows] / len(self.x[rows])

    def after(self, name, unseen=None, seed=0, whole_classes=False, **options):
        extras = Extras(unseen, lambda: model_of(FRESH), lambda: model_of(BEGAN))
        self.context = OneShotContext(seed, unseen=unseen, whole_classes=whole_classes, extras=extras)
        METHODS[name].parse(options).unlearn(self.model, self.forget, self.retain, self.context)
        layer = self.model.network[1]
        return np.c_[layer.weight.detach().numpy(), layer.bias.detach().numpy()]


def close(found, expected):
    assert np.abs(expected - START).max() > 0.005
    np.testing.assert_allclose(found, expected, atol=1e-5)
