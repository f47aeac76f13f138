"""FT: continue training on the retain set alone (LetheViT, section 5.1 and appendix A.1)."""

from __future__ import annotations

from collections.abc import Sequence

from lethe_ray.methods.lazy import Classifier, Context, ImageSet, fit_images
from lethe_ray.methods.one_shot.base import FINE_TUNING, DataName, OneShotMethod
from lethe_ray.training.recipe import Recipe


class FineTune(OneShotMethod, Recipe):
    data_parallel = True
    later_options = ("epochs",)
    default_search = FINE_TUNING

    def data_needed(self) -> Sequence[DataName]:
        return ("retain",)

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: Context) -> None:
        fit_images(model, retain, self, context)
