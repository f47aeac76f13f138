"""Runs mimic with one part changed at a time, on a finished one-shot sweep's final seeds, and prints the means.

python benchmarks/mimic_ablations.py runs/leaderboard [VARIANT ...]
"""

import sys
from statistics import mean

import torch
from torch import Tensor

from lethe_ray.data.images import ImageSet
from lethe_ray.methods.one_shot.mimic import Mimic
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.leave_out import levels
from lethe_ray.training.loop import predict
from lethe_ray.training.losses import margins
from lethe_ray.training.optimizers import fused_optimizer
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.tuning.reopen import Reopened
from lethe_ray.tuning.results import open_sweep


class OwnOrder(Mimic):
    def _levels(self, model: Classifier, forget: ImageSet, retain: ImageSet) -> Tensor:
        images = forget + retain
        return levels(margins(predict(model, images), images.labels), torch.arange(len(images)))[: len(forget)]


class FixedAims(Mimic):
    _kept: Tensor | None = None

    def _aims(self, model: Classifier, unseen: ImageSet, levels: Tensor) -> Tensor:
        self._kept = super()._aims(model, unseen, levels) if self._kept is None else self._kept
        return self._kept


class Symmetric(Mimic):
    _below_aim: float = 1


class RetainInTurn(Mimic):
    def _errors(self, found: Tensor, retained: Tensor) -> Tensor:
        return torch.ones_like(found)


class NoClipping(Mimic):
    def _optimizer(self, model: Classifier, recipe: Recipe) -> torch.optim.Optimizer:
        return fused_optimizer(recipe, model.parameters())


def oracle(aims: Tensor) -> Mimic:
    method = FixedAims()
    method._kept = aims
    return method


VARIANTS = {
    "whole": lambda aims: Mimic(),
    "own_order": lambda aims: OwnOrder(),
    "no_noise": lambda aims: Mimic(noise=0),
    "fixed_aims": lambda aims: FixedAims(),
    "symmetric": lambda aims: Symmetric(),
    "retain_in_turn": lambda aims: RetainInTurn(),
    "no_clipping": lambda aims: NoClipping(),
    "small_steps": lambda aims: Mimic(step_size=1),
    "oracle": oracle,
}


def main(location: str, names: list[str]) -> None:
    torch.set_num_threads(1)
    folder, results = open_sweep(location)
    for entry in results.manifest.scenarios:
        opened = Reopened(folder, results, entry, runtime := WorkerRuntime())
        scenario, found = opened.scenario, {name: [] for name in names or VARIANTS}
        for seed in opened.seeds:
            references = scenario.measure_references(seed, "test", opened.cache, runtime, ("original", "retrain"))
            measured = {name: outcome.metrics for name, outcome in references.items()}
            forget = scenario.parts(seed, "test", runtime)["forget"]
            aims = margins(predict(opened.model("retrain", seed), forget), forget.labels)
            for name, rows in found.items():
                metrics = scenario.run(VARIANTS[name](aims), seed, "test", measured, opened.cache, runtime).metrics
                relearned = metrics["relearned_acc"] - measured["retrain"]["relearned_acc"]
                rows.append((metrics["avg_gap"], metrics["image_gap"], relearned))
        print(f"{entry.label}: AG, image_gap, and relearned_acc less Retrain's")
        for name, rows in found.items():
            print("  {:15} {:.1f} / {:.1f} / {:+.1f}".format(name, *map(mean, zip(*rows, strict=True))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
