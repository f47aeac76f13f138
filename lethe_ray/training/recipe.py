"""The options of one stretch of training. The defaults are the LetheViT paper's, or SalUn's where it is silent."""

import math
from collections.abc import Iterable
from typing import Literal

import torch

from lethe_ray.options import Count, NonNegative, Options, Positive, Share

OptimizerName = Literal["sgd", "adam", "adamw"]
ScheduleName = Literal["constant", "cosine", "one_cycle"]
_WARM_UP = 0.3


class Recipe(Options):
    optimizer: OptimizerName = "sgd"
    lr: Positive = 1e-3
    momentum: Share = 0.9
    """For Adam and AdamW this is beta 1."""
    weight_decay: NonNegative = 5e-4
    schedule: ScheduleName = "constant"
    epochs: Count = 10
    batch_size: Count = 128

    def make_optimizer(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        if self.optimizer == "sgd":
            return torch.optim.SGD(parameters, self.lr, self.momentum, weight_decay=self.weight_decay, fused=True)
        adam = torch.optim.Adam if self.optimizer == "adam" else torch.optim.AdamW
        return adam(parameters, self.lr, (self.momentum, 0.999), weight_decay=self.weight_decay, fused=True)

    def rate(self, step: int, steps: int) -> float:
        """The learning rate of a step, counted from 0. `one_cycle` rises linearly, then falls as `cosine` does."""
        if self.schedule == "constant":
            return self.lr
        rising = int(_WARM_UP * steps) if self.schedule == "one_cycle" else 0
        if step < rising:
            return self.lr * (step + 1) / (rising + 1)
        return self.lr * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2
