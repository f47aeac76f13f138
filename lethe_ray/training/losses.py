"""Losses and margins that compare a model's logits with a teacher's."""

import torch
import torch.nn.functional as F
from torch import Tensor


def distillation(teacher: Tensor, student: Tensor, temperature: float = 1.0) -> Tensor:
    """Return T² KL(softmax(teacher / T) ‖ softmax(student / T)), averaged over the images."""
    wanted, found = (teacher / temperature).softmax(dim=1), (student / temperature).log_softmax(dim=1)
    return temperature**2 * F.kl_div(found, wanted, reduction="batchmean")


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each true logit less the log-sum-exp of the others, which is log p - log(1 - p) of the true class."""
    labels = labels.to(logits.device)[:, None]
    return logits.gather(1, labels)[:, 0] - logits.scatter(1, labels, -torch.inf).logsumexp(dim=1)


def with_margins(logits: Tensor, labels: Tensor, wanted: Tensor) -> Tensor:
    """Return logits with these margins, in which the other classes keep their proportions."""
    return logits.scatter_add(1, labels.to(logits.device)[:, None], (wanted - margins(logits, labels))[:, None])
