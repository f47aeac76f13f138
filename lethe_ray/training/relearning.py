"""Fine-tuning on retain alone (Siddiqui et al., 2025). Accuracy on forget that returns was never forgotten."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from lethe_ray.data.images import ImageSet
from lethe_ray.errors import Diverged
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.context import Context
from lethe_ray.training.loop import accuracy, fit_images
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed

QUICK_LRS = 1e-4, 1e-3
_QUICK_IMAGES = 6400


def relearn(
    model: Classifier, retain: ImageSet, lr: float, epochs: int, seed: int, runtime: WorkerRuntime, *, augment: bool
) -> None:
    """Fine-tune in place, on this worker alone and without checkpoints."""
    alone = WorkerRuntime(runtime.device, speed=replace(runtime.speed, compile=False), cache=runtime.cache)
    recipe = Recipe(optimizer="adamw", schedule="cosine", lr=lr, epochs=epochs, batch_size=32)
    fit_images(model, retain, recipe, Context(derive_seed(seed, "relearning"), alone, augment=augment))


def quickly_relearned(
    copy: Callable[[], Classifier],
    forget: ImageSet,
    retain: ImageSet,
    seed: int,
    runtime: WorkerRuntime,
    *,
    augment: bool,
) -> float | None:
    """Return the higher accuracy on forget, in percent, after up to 200 steps at two rates. Both may diverge."""
    sample, found = retain[:: -(-len(retain) // _QUICK_IMAGES)], []
    for lr in QUICK_LRS:
        with suppress(Diverged):
            relearn(model := copy(), sample, lr, 1, seed, runtime, augment=augment)
            found.append(100 * accuracy(model, forget))
    return max(found, default=None)
