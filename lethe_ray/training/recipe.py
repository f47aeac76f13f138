"""The options of one `fit`. The defaults are the LetheViT paper's, or SalUn's where it is silent."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal

from lethe_ray.lazy import torch
from lethe_ray.options import Count, NonNegative, Options, Positive, Share

INFERENCE_BATCH = 256
OptimizerName = Literal["sgd", "adam", "adamw"]
ScheduleName = Literal["constant", "cosine", "one_cycle", "linear"]
_WARM_UP, _LINEAR_WARM_UP = 0.3, 0.1


class Recipe(Options):
    """The options of one `fit`. Add it to a method's bases to make them keys of that method in a sweep file."""

    optimizer: OptimizerName = "sgd"
    lr: Positive = 1e-3
    momentum: Share = 0.9
    """For Adam and AdamW this is beta 1."""
    weight_decay: NonNegative = 5e-4
    schedule: ScheduleName = "constant"
    epochs: Count = 10
    batch_size: Count = 128

    def make_optimizer(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        """Return an optimizer with these options, which you can add hooks to and pass to `fit`.

        Args:
            parameters: The parameters to train, or parameter groups as `torch.optim` takes them.
        """
        from lethe_ray.training.optimizers import build_optimizer  # imports torch

        return build_optimizer(self, parameters, fused=None)

    def rate(self, step: int, steps: int) -> float:
        """Return the learning rate of a step, counted from 0. `one_cycle` and `linear` begin with a linear warm-up."""
        if self.schedule == "constant":
            return self.lr
        if self.schedule == "linear":
            return self.lr * min((step + 1) / (_LINEAR_WARM_UP * steps + 1), (1 - step / steps) / (1 - _LINEAR_WARM_UP))
        rising = int(_WARM_UP * steps) if self.schedule == "one_cycle" else 0
        if step < rising:
            return self.lr * (step + 1) / (rising + 1)
        return self.lr * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2
