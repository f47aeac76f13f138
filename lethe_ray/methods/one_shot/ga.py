"""GA (Graves et al.; Thudi et al.): maximise the cross-entropy of the forget set, without using the retain set.

LetheViT's appendix A.1 has 5 epochs and an lr from 1e-7 to 1e-5. Momentum and weight decay stay on, as in SalUn's code.
"""

from __future__ import annotations

from collections.abc import Sequence

from lethe_ray.methods.lazy import Classifier, Context, ImageSet, fit_images
from lethe_ray.methods.one_shot.base import DataName, OneShotMethod, ascent, log_range
from lethe_ray.options import Count, Positive
from lethe_ray.training.recipe import Recipe


class GradientAscent(OneShotMethod, Recipe):
    data_parallel = True
    later_options = ("epochs",)
    default_search = {"batch_size": 64, "lr": log_range(1e-4, 1e-2)}

    lr: Positive = 1e-6
    epochs: Count = 5

    def data_needed(self) -> Sequence[DataName]:
        return ("forget",)

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        fit_images(model, forget, self, context, loss=ascent, curve="ascent")
