"""SFT: train on each learn task in turn, with nothing to protect earlier ones (Replay-To-Suppress, section 5.1).

A suppress task trains nothing. The authors' code trains on the very classes that it is to suppress, which we take
for a mistake.
"""

from __future__ import annotations

from lethe_ray.methods.continual.base import Learner, Setting
from lethe_ray.methods.continual.network import NetworkLearner, NetworkMethod
from lethe_ray.methods.lazy import Batch, Context, Mixture
from lethe_ray.options import Positive, Share


class SequentialFineTune(NetworkMethod):
    dropout: Share = 0.3
    later_lr_factor: Positive = 0.1
    """The factor on `lr` in every task but the first."""

    def learner(self, setting: Setting, context: Context) -> Learner:
        return _Learner(self, setting, context)


class _Learner(NetworkLearner):
    options: SequentialFineTune

    def learn_task(self, task: Batch) -> None:
        if self.tasks_learned:
            self.recipe = self.recipe.model_copy(update={"lr": self.options.lr * self.options.later_lr_factor})
        self._fit(Mixture(task, self.recipe.batch_size))
