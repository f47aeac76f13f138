"""Q-MUL (Tong et al.): give each forget image a similar wrong label, and weight both sets to equal gradient norms.

Both are done anew before each epoch, in evaluation mode. The similar label is the other class whose probability is
nearest to the true one's. The published code seems to intend this, but compares logits with a probability and is off
by one above the true class. Nothing is quantised here, as in LetheViT's Table 9.
"""

from __future__ import annotations

from lethe_ray.lazy import F, Tensor, torch
from lethe_ray.methods.lazy import (
    ByEpoch,
    Classifier,
    Context,
    ImageBatch,
    ImageLoss,
    ImageSet,
    batch_gradients,
    fit_images,
    predict,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, OneShotMethod, OrderName, in_order
from lethe_ray.training.recipe import Recipe


class QMUL(OneShotMethod, Recipe):
    data_parallel = True
    default_search = FINE_TUNING

    order: OrderName = "mixed"

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        def loss_of(epoch: int) -> ImageLoss:
            relabelled = forget.relabelled(similar_labels(predict(model, forget), forget.labels.cpu()))
            norms = [self._gradient_norm(model, images) for images in (relabelled, retain)]
            forget_weight = norms[1] / sum(norms) if sum(norms) else 0.5

            def loss(model: Classifier, batch: ImageBatch) -> Tensor:
                losses = F.cross_entropy(model(batch.images), relabelled.pool_labels[batch.rows], reduction="none")
                return (losses * torch.where(forget.holds(batch), forget_weight, 1 - forget_weight)).mean()

            return loss

        fit_images(model, in_order(self.order, forget, retain), self, context, loss=ByEpoch(loss_of), curve="weighted")

    def _gradient_norm(self, model: Classifier, images: ImageSet) -> float:
        """Return the sum of each parameter's gradient norm, averaged over shuffled batches."""
        batches = batch_gradients(model, images.sample(len(images)), self.batch_size)
        return torch.stack([torch.stack([part.norm() for part in parts]).sum() for _, parts in batches]).mean().item()


def similar_labels(logits: Tensor, labels: Tensor) -> Tensor:
    probabilities = logits.double().softmax(dim=1)
    distances = (probabilities - probabilities.gather(1, labels[:, None])).abs().scatter(1, labels[:, None], torch.inf)
    # If the true class is near 1, tiny probabilities round to the same distance. The largest logit breaks the tie.
    return logits.masked_fill(distances > distances.amin(dim=1, keepdim=True), -torch.inf).argmax(dim=1)
