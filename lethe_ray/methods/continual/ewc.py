"""EWC (Kirkpatrick et al.), as in Replay-To-Suppress, section 5.1.

The loss is cross-entropy + lambda * Σ_c Σ_i F_ci (θ_i - θ*_ci)² over the retained classes c. Each class has a term of
its own, made when it was learned, so a request only has to drop that term and need not be known in advance.

There is no dropout, as in the paper. The authors' code gives the CNN 0.3.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Literal, Self

from lethe_ray.lazy import F, Tensor, nn, torch
from lethe_ray.methods.continual.base import Learner, PaperDefaults, Setting, grown
from lethe_ray.methods.continual.network import NetworkLearner, NetworkMethod
from lethe_ray.methods.lazy import Batch, Context, Mixture, Penalty, cross_entropy, fisher_diagonal, flat, shaped_like
from lethe_ray.options import NonNegative

_FISHER_BATCH = 128


class ElasticWeights(NetworkMethod):
    ewc_lambda: NonNegative = 100.0
    fisher: Literal["per_sample", "authors"] = "per_sample"
    """`per_sample` is the empirical Fisher, and `authors` is the far larger quantity that their code computes."""

    def default_epochs(self, paper: PaperDefaults) -> int:
        return 100

    def learner(self, setting: Setting, context: Context) -> Learner:
        return _Learner(self, setting, context)


class _Terms(dict[int, Penalty]):
    def state_dict(self) -> dict[str, Any]:
        return {str(number): (term.fisher, term.anchor) for number, term in self.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.clear()
        self.update({int(number): Penalty(*tensors) for number, tensors in state.items()})


class _Learner(NetworkLearner):
    options: ElasticWeights

    def __init__(self, options: ElasticWeights, setting: Setting, context: Context) -> None:
        super().__init__(options, setting, context)
        self.terms = _Terms()
        self.parts["terms"] = self.terms

    def learn_task(self, task: Batch) -> None:
        penalty = Penalty.sum_of(list(self.terms.values())) if self.terms else None

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            return cross_entropy(model, batch) + (self.options.ewc_lambda * penalty(model) if penalty else 0)

        self._fit(Mixture(task, self.recipe.batch_size), loss)
        estimate = empirical_fisher if self.options.fisher == "per_sample" else authors_fisher
        anchor = flat(list(self.model.parameters()))
        for number in task.classes:
            self.terms[number] = Penalty(estimate(self.model, task[task.labels == number]), anchor)

    def discard(self, classes: Collection[int]) -> None:
        for number in classes:
            self.terms.pop(number, None)

    def take_over(self, earlier: Self) -> None:
        super().take_over(earlier)

        def widened(values: Tensor) -> Tensor:
            parts = zip(shaped_like(earlier.model, values), self.model.parameters(), strict=True)
            return flat([grown(old, torch.zeros_like(new)) for old, new in parts])

        self.terms.update({key: Penalty(widened(one.fisher), widened(one.anchor)) for key, one in self.terms.items()})


def empirical_fisher(model: nn.Module, samples: Batch) -> Tensor:
    def losses(batch: Batch) -> Tensor:
        return F.cross_entropy(model(batch.images), batch.labels, reduction="none")

    return fisher_diagonal(model, samples.split(_FISHER_BATCH), losses)


def authors_fisher(model: nn.Module, samples: Batch) -> Tensor:
    """Return the squared gradient of each batch's summed log-probabilities of all classes, summed and per sample."""
    model.eval()
    parameters = list(model.parameters())
    total = torch.zeros_like(flat(parameters))
    for batch in samples.split(_FISHER_BATCH):
        gradients = torch.autograd.grad(model(batch.images).log_softmax(1).sum(), parameters)
        total += flat(gradients).square()
    return total / len(samples)
