"""Builds the optimizer that a recipe names."""

from collections.abc import Iterable

import torch

from lethe_ray.training.recipe import Recipe


def build_optimizer(
    recipe: Recipe, parameters: Iterable[torch.nn.Parameter], fused: bool | None
) -> torch.optim.Optimizer:
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(parameters, recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay, fused=fused)
    adam = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    return adam(parameters, recipe.lr, (recipe.momentum, 0.999), weight_decay=recipe.weight_decay, fused=fused)


def fused_optimizer(recipe: Recipe, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
    """Return the faster, internal optimizer. Its hooks see fp16's scaled gradients, so users do not get it."""
    optimizer = build_optimizer(recipe, parameters, fused=True)
    if recipe.optimizer == "sgd" and recipe.momentum:
        # torch leaves these uninitialised if fp16 skips the first step, and fails if some gradients come later.
        for parameter in optimizer.param_groups[0]["params"]:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def clip_each_step(optimizer: torch.optim.Optimizer, norm: float) -> None:
    """Make the optimizer scale its whole gradient down to at most this Euclidean norm before each step."""

    def clip(optimizer: torch.optim.Optimizer, *_: object) -> None:
        scale = getattr(optimizer, "grad_scale", None)  # in fp16, a fused optimizer unscales within its step
        parameters = [one for group in optimizer.param_groups for one in group["params"]]
        torch.nn.utils.clip_grad_norm_(parameters, norm if scale is None else norm * float(scale), foreach=True)

    optimizer.register_step_pre_hook(clip)
