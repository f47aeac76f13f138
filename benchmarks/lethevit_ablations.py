"""Takes LetheViT apart on the models of a finished sweep that has it, such as sweeps/deit_cpu.yaml.

    python benchmarks/lethevit_ablations.py runs/deit_cpu phase
    python benchmarks/lethevit_ablations.py runs/deit_cpu search ga_ft=0.01 ga_ft=0.1
    python benchmarks/lethevit_ablations.py runs/deit_cpu final random features no_phase ga_ft=0.01

`phase` shows what the first phase does alone, with the paper's SGD. `search` and `final` change one thing in the
winner's settings, and give its AG on validation or on test. Unlike a sweep, this measures no curves, and so is quicker.
"""

import argparse

import torch

from lethe_ray.evaluation.one_shot import ORIGINAL, RETRAIN, ModelOutputs, gaps_to_retrain
from lethe_ray.methods.one_shot.base import OneShotMethod
from lethe_ray.methods.one_shot.context import OneShotContext
from lethe_ray.methods.one_shot.ft import FineTune
from lethe_ray.methods.one_shot.ga_ft import AscentThenFineTune
from lethe_ray.methods.one_shot.lethevit import LetheViT
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.one_shot.spec import OneShotSpec
from lethe_ray.scenarios.unlearning import labels_of
from lethe_ray.storage import Folder
from lethe_ray.storage.records import SPLITS, Phase
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.loop import accuracy, predict
from lethe_ray.training.recipe import Recipe
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed
from lethe_ray.training.speed import SpeedSettings
from lethe_ray.tuning.results import open_sweep

ALONE = {"epochs": 2, "batch_size": 32}
FIRST_PHASES = [
    *(LetheViT(**ALONE, lr=lr, mask_ratio=ratio) for ratio in (0.05, 0.2) for lr in (1e-4, 1e-3, 1e-2)),
    *(LetheViT(**ALONE, lr=lr, mask_ratio=0.2, mask="random") for lr in (1e-3, 1e-2)),
    *(LetheViT(**ALONE, lr=lr, mask_ratio=0.2, contrast="features") for lr in (1e-3, 1e-2)),
    *(AscentThenFineTune(**ALONE, lr=lr) for lr in (1e-3, 1e-2)),
]


class Study:
    def __init__(self, location: str) -> None:
        folder, self.results = open_sweep(location, print)
        self.entry = self.results.manifest.scenarios[0]
        scenario = OneShotSpec.parse(self.entry.settings).prepare(InputCache(download=True))
        self.scenario = scenario.in_precision(self.entry.precision) if self.entry.precision else scenario
        self.cache = ReferenceCache(Folder(folder.root.location.rpartition("/")[0]))
        self.runtime = WorkerRuntime(speed=SpeedSettings().fixed_to(self.entry.precision))

    def unlearned(self, method: OneShotMethod, seed: int) -> torch.nn.Module:
        parts = self.scenario.parts(seed, "validation", self.runtime)
        model = self.scenario.reference_model(ORIGINAL, seed, self.cache, self.runtime)
        context = OneShotContext(derive_seed(seed, "method"), self.runtime, augment=self.scenario.augment)
        method.unlearn(model, parts["forget"], parts["retain"], context)
        return model

    def first_phases(self) -> None:
        """Retain is measured on as many images as forget has."""
        seed = self.results.manifest.seeds["search"][0]
        parts = self.scenario.parts(seed, "validation", self.runtime)
        torch.manual_seed(0)
        parts["retain"] = parts["retain"].sample(len(parts["forget"]))
        for method in FIRST_PHASES:
            model = self.unlearned(method, seed)
            figures = {part: round(100 * accuracy(model, images), 1) for part, images in parts.items()}
            print(type(method).__name__, method.model_dump(exclude_unset=True), figures, flush=True)

    def variant(self, name: str) -> OneShotMethod:
        winner = LetheViT.parse(self.results.winner(self.entry.key, "lethevit").runs[0].params)
        recipe = winner.model_dump(include=set(Recipe.model_fields))
        if name.startswith("ga_ft="):
            first = {"ga_epochs": winner.cl_epochs, "ga_optimizer": winner.cl_optimizer}
            return AscentThenFineTune(**recipe, **first, ga_lr=float(name.partition("=")[2]))
        return {
            "winner": winner,
            "random": winner.model_copy(update={"mask": "random"}),
            "features": winner.model_copy(update={"contrast": "features"}),
            "no_phase": FineTune(**recipe | {"epochs": winner.epochs - winner.cl_epochs}),
        }[name]

    def judge(self, name: str, phase: Phase) -> None:
        for retrain in self.results.reference(self.entry.key, RETRAIN, phase):
            model = self.unlearned(self.variant(name), retrain.seed)
            parts = self.scenario.parts(retrain.seed, SPLITS[phase], self.runtime)
            logits = {part: predict(model, images) for part, images in parts.items()}
            metrics = ModelOutputs(logits, labels_of(parts), retrain.seed, 0, {}, {}).measurement.metrics
            metrics |= gaps_to_retrain(metrics, retrain.metrics)
            print(name, f"seed {retrain.seed}", {key: round(value, 2) for key, value in metrics.items()}, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("part", choices=["phase", "search", "final"])
    parser.add_argument("variants", nargs="*", help="winner, random, features, no_phase or ga_ft=LR")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    study = Study(arguments.folder)
    if arguments.part == "phase":
        study.first_phases()
    for name in arguments.variants:
        study.judge(name, arguments.part)


if __name__ == "__main__":
    main()
