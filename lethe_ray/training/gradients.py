"""Gradients of the cross-entropy on a set of images, in evaluation mode and without augmentation."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from lethe_ray.data.images import ImageSet
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.loop import cross_entropy
from lethe_ray.training.losses import margins


def batch_gradients(model: Classifier, images: ImageSet, batch_size: int) -> Iterator[tuple[int, Sequence[Tensor]]]:
    """Yield each batch's size, and the gradient of its mean loss as a tensor for each parameter."""
    model.eval()
    for part in images.batches(batch_size):
        loss = cross_entropy(model, part.inputs(model.input_shape))
        yield len(part), torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


def mean_gradient(model: Classifier, images: ImageSet, batch_size: int) -> Tensor:
    """Return the gradient of the mean loss over all the images, as one vector."""
    total = torch.zeros_like(flat(list(model.parameters())))
    for count, gradients in batch_gradients(model, images, batch_size):
        total.add_(flat(gradients), alpha=count / len(images))
    return total


def flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def shaped_like(model: nn.Module, vector: Tensor) -> list[Tensor]:
    """Split a vector into views with the shapes of the model's parameters. This reverses `flat`."""
    parameters = list(model.parameters())
    parts = vector.split([parameter.numel() for parameter in parameters])
    return [part.view(parameter.shape) for part, parameter in zip(parts, parameters, strict=True)]


def margin_slope(model: Classifier, images: ImageSet) -> float:
    """Return the L1 norm of the gradient of the images' mean margin, as one batch in training mode.

    Adam moves every weight by about its learning rate, so a step changes that margin by up to the rate times this.
    """
    batch, trained = images.inputs(model.input_shape), [one for one in model.parameters() if one.requires_grad]
    margin = margins(model.train(len(batch) > 1)(batch.images), batch.labels).mean()
    return float(sum(one.abs().sum() for one in torch.autograd.grad(margin, trained, materialize_grads=True)))
