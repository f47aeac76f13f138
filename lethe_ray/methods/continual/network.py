"""The options and the learner that all continual methods with a neural network share."""

from __future__ import annotations

from collections.abc import Callable

from lethe_ray.lazy import Tensor, nn
from lethe_ray.methods.continual.base import ContinualMethod, Learner, PaperDefaults, Setting
from lethe_ray.methods.lazy import (
    Batch,
    Context,
    Mixture,
    build_network,
    cross_entropy,
    fit,
    fused_optimizer,
    initialise,
)
from lethe_ray.models.spec import NetworkName
from lethe_ray.options import Count, NonNegative, Options, Positive, Share
from lethe_ray.training.recipe import OptimizerName, Recipe, ScheduleName


class NetworkTraining(Options):
    """The training options of a network, with the defaults of Replay-To-Suppress, section 5.1."""

    optimizer: OptimizerName = "adam"
    lr: Positive = 1e-4
    momentum: Share | None = None
    """The default is 0 for SGD, and 0.9 for Adam's beta 1."""
    weight_decay: NonNegative = 0.0
    schedule: ScheduleName = "constant"
    epochs: Count | None = None
    batch_size: Count = 128

    def recipe(self, default_epochs: int) -> Recipe:
        momentum = (0.0 if self.optimizer == "sgd" else 0.9) if self.momentum is None else self.momentum
        given = self.model_dump(include=set(Recipe.model_fields))
        return Recipe.parse(given | {"epochs": self.epochs or default_epochs, "momentum": momentum})


class NetworkMethod(ContinualMethod, NetworkTraining):
    data_parallel = True

    dropout: Share = 0.0
    """The dropout probability after each hidden dense layer."""

    def network_name(self, setting: Setting) -> NetworkName:
        return setting.network

    def default_epochs(self, paper: PaperDefaults) -> int:
        return paper.epochs

    def epochs_of_task(self, paper: PaperDefaults, samples: int) -> int:
        return self.epochs or self.default_epochs(paper)


class NetworkLearner(Learner):
    """A learner with one output for each class. Weights and optimizer state carry over from task to task."""

    def __init__(self, options: NetworkMethod, setting: Setting, context: Context) -> None:
        super().__init__(setting, context)
        self.options = options
        self.recipe = options.recipe(options.default_epochs(setting.paper))
        name = options.network_name(setting)
        self.model = build_network(name, setting.shape, setting.classes, options.dropout).to(context.device)
        self.optimizer = fused_optimizer(self.recipe, self.model.parameters())
        self.parts = {"model": self.model, "optimizer": self.optimizer}

    def network(self) -> nn.Sequential:
        return self.model

    def _fit(self, stream: Mixture, loss: Callable[[nn.Module, Batch], Tensor] = cross_entropy) -> None:
        fit(self.model, stream, self.recipe, self.context, loss=loss, curve="classifier", optimizer=self.optimizer)

    def _reset_readout(self) -> None:
        self.context.reseed("read-out")
        initialise(self.model[-1])
        self.optimizer.state.clear()
