"""EU-k (Goel et al., 2022): start the last k blocks and the head afresh, and train only them, on retain.

They return to where the Original's training began, so a pretrained backbone keeps what is public. Where that is
unknown, they are drawn at random. Despite its name it is not exact, since the frozen layers learned from forget.
"""

from __future__ import annotations

from collections.abc import Sequence

from lethe_ray.methods.lazy import (
    Classifier,
    ImageSet,
    OneShotContext,
    last_blocks,
)
from lethe_ray.methods.one_shot.base import FINE_TUNING, DataName, OneShotMethod
from lethe_ray.methods.one_shot.cf_k import depth_warning, fit_last_blocks
from lethe_ray.options import Count
from lethe_ray.training.recipe import Recipe


class ExactUnlearningOfLastBlocks(OneShotMethod, Recipe):
    default_search = FINE_TUNING | {"k": {"min": 1, "max": 3}}

    k: Count = 1

    def data_needed(self) -> Sequence[DataName]:
        return ("retain",)

    def unlearn(self, model: Classifier, forget: ImageSet, retain: ImageSet, context: OneShotContext) -> None:
        fresh, names = context.starting_model() or context.random_model(), last_blocks(model, self.k)
        reset = {name: value for name, value in fresh.state_dict().items() if name.rpartition(".")[0] in names}
        model.load_state_dict(model.state_dict() | reset)
        fit_last_blocks(model, self.k, retain, self, context)

    def check(self, model: Classifier) -> str | None:
        return depth_warning(model, self.k)
