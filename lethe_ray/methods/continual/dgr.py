"""DGR (Shin et al.), as in Replay-To-Suppress, section 5.1: a conditional VAE generates only the retained classes.

The KL term is in closed form, where the authors' code draws one sample of it.
"""

from __future__ import annotations

from lethe_ray.methods.continual.base import Learner, Setting
from lethe_ray.methods.continual.generative import GenerativeLearner, GenerativeMethod
from lethe_ray.methods.lazy import Context


class GenerativeReplay(GenerativeMethod):
    def learner(self, setting: Setting, context: Context) -> Learner:
        return _Learner(self, setting, context)


class _Learner(GenerativeLearner):
    rehearsal_trains_vae = True
