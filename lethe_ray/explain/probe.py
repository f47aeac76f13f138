"""The masking probe of LetheViT's Tables 1, 6 and 7, on the unmasked test and forget sets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

import torch
from torch import Tensor

from lethe_ray.data.images import ImageSet
from lethe_ray.evaluation.mia import Attack
from lethe_ray.evaluation.one_shot import Predictions, percent
from lethe_ray.methods.one_shot.masks import FillName, choose_patches, hide_patches
from lethe_ray.models.attention import outputs_and_patch_scores
from lethe_ray.models.classifier import Classifier
from lethe_ray.options import share_of
from lethe_ray.training.loop import outputs, predict
from lethe_ray.training.recipe import INFERENCE_BATCH
from lethe_ray.training.seeds import derive_seed

Row = dict[str, object]


def probe(model: Classifier, parts: Mapping[str, ImageSet], ratios: Sequence[float], seed: int) -> Iterator[Row]:
    """Yield a row without a mask, then one for each fill and ratio. The model's own attention chooses the patches.

    The paper does not say whether its attacker learns from masked test images, so `mia` is that of the sweep's attacker
    and `mia_refitted` that of one which does. `mia_test` is the control: what the mask does to images of the test set.
    """
    unmasked = {part: Predictions.of(predict(model, images), images.labels) for part, images in parts.items()}
    attack = Attack(unmasked["retain"].confidence, unmasked["test"].confidence, derive_seed(seed, "attack"))

    def metrics(forget: Predictions, test: Predictions, refitted: Attack) -> Row:
        return {
            "test_acc": test.accuracy,
            "forget_acc": forget.accuracy,
            "mia": percent(attack.calls_unseen(forget.confidence)),
            "mia_test": percent(attack.calls_unseen(test.confidence)),
            "mia_refitted": percent(refitted.calls_unseen(forget.confidence)),
        }

    yield {"fill": "none", "ratio": 0.0, "patches": 0} | metrics(unmasked["forget"], unmasked["test"], attack)
    scores = {part: patch_scores(model, parts[part]) for part in ("forget", "test")}
    for fill in get_args(FillName):
        for ratio in ratios:
            count = share_of(ratio, scores["test"].shape[1])
            torch.manual_seed(derive_seed(seed, "probe", count))
            forget, test = (_masked(model, parts[part], choose_patches(scores[part], count), fill) for part in scores)
            refitted = Attack(unmasked["retain"].confidence, test.confidence, derive_seed(seed, "attack"))
            yield {"fill": fill, "ratio": ratio, "patches": count} | metrics(forget, test, refitted)


@torch.no_grad()
def patch_scores(model: Classifier, images: ImageSet) -> Tensor:
    model.eval()
    batches = (part.inputs(model.input_shape).images for part in images.batches(INFERENCE_BATCH))
    return torch.cat([outputs_and_patch_scores(model, batch)[1] for batch in batches])


def _masked(model: Classifier, images: ImageSet, patches: Tensor, fill: FillName) -> Predictions:
    pairs = zip(images.batches(INFERENCE_BATCH), patches.split(INFERENCE_BATCH), strict=True)
    inputs = (hide_patches(model, part.inputs(model.input_shape).images, chosen, fill) for part, chosen in pairs)
    return Predictions.of(outputs(model, inputs), images.labels)
