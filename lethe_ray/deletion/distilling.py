"""Forgetting with few retained images or none, by distilling the model's own answers.

A class that goes whole is masked out of the answers, as in masked distillation. A single image gets the margin that has
its rank among the unseen images. The images that are at hand besides keep their answers. The steps are small, since
nothing could restore what large ones destroy. So this changes what the model says more than what it knows.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lethe_ray.data.images import ImageBatch, ImageSet
from lethe_ray.models.classifier import Classifier
from lethe_ray.models.layers import freeze_statistics
from lethe_ray.training.context import Context
from lethe_ray.training.gradients import margin_slope
from lethe_ray.training.leave_out import levels
from lethe_ray.training.loop import fit_images, predict
from lethe_ray.training.losses import distillation, margins, with_margins
from lethe_ray.training.recipe import Recipe

BATCH_SIZE = 32
_HIGHEST_LR = 0.02


def distil(
    model: Classifier,
    forget: ImageSet,
    others: ImageSet,
    unseen: ImageSet,
    gone: Tensor,
    step_size: float,
    epochs: int,
    context: Context,
) -> None:
    """Make `model` forget, in place. `gone` are the classes to remove, and `step_size` is as in mimic."""
    images = forget + others
    wanted = predict(model, images).index_fill(1, gone, -1e4)
    single = torch.cat([~torch.isin(forget.labels.cpu(), gone), torch.zeros(len(others), dtype=torch.bool)])
    labels = images.labels.cpu()
    if single.any():
        own = margins(wanted[single], labels[single])
        aims = margins(predict(model, unseen), unseen.labels).quantile(levels(own, torch.arange(len(own))))
        wanted[single] = with_margins(wanted[single], labels[single], aims)
    wanted, single = wanted.to(context.device), single.to(context.device)

    def loss(model: Classifier, batch: ImageBatch) -> Tensor:
        freeze_statistics(model.modules())  # a batch of one class would spoil them
        rows, logits = images.indices_of(batch), model(batch.images)
        missed = F.huber_loss(margins(logits, batch.labels), margins(wanted[rows], batch.labels), reduction="none")
        return distillation(wanted[rows], logits) + missed.where(single[rows], 0).mean()

    state = {name: value.clone() for name, value in model.named_buffers()}
    slope = margin_slope(model, images.sample(BATCH_SIZE))
    for name, value in model.named_buffers():
        value.copy_(state[name])
    lr = step_size / max(slope, step_size / _HIGHEST_LR)
    recipe = Recipe(optimizer="adam", lr=lr, weight_decay=0, schedule="linear", epochs=epochs, batch_size=BATCH_SIZE)
    fit_images(model, images, recipe, context, loss=loss, curve="distillation")
