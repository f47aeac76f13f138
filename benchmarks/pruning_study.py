"""What median pruning would have done to the searches of finished one-shot sweeps, replayed from their curves.

    python benchmarks/pruning_study.py runs/baselines ...

AG needs the finished model, so after each epoch a trial is scored by its distance from Retrain in FA and TA.
"""

import sys
from collections.abc import Iterable, Iterator
from statistics import fmean

import optuna

from lethe_ray.storage import Folder
from lethe_ray.storage.records import Record, SweepFolder
from lethe_ray.tuning.results import SweepResults

CURVES = {"accuracy/forget": "forget_acc", "accuracy/validation": "test_acc"}


def searches(location: str) -> Iterator[tuple[Record, list[Record]]]:
    """Retrain, and one method's runs in their order, on the first search seed."""
    folder = SweepFolder(Folder.at(location))
    if (manifest := folder.load_manifest()) is None:
        raise SystemExit(f"{location} is not a sweep's folder")
    results = SweepResults(manifest, *folder.load_all())
    for scenario in manifest.scenarios:
        for method in manifest.methods:
            trials = [trial for trial in results.trials(scenario.key, method.label) if trial.status == "ok"]
            yield results.reference(scenario.key, "retrain", "search")[0], [trial.runs[0] for trial in trials]


def replay(retrain: Record, runs: list[Record], share: float) -> tuple[float, float]:
    """The AG that is lost and the share of epochs that is saved, if pruning starts after this share of a trial."""
    study, kept, saved, total = optuna.create_study(pruner=optuna.pruners.MedianPruner()), [], 0, 0
    for run in runs:
        trial, epochs = study.ask(), len(run.curves["accuracy/forget"])
        total += epochs
        for done in range(1, epochs):
            gaps = (abs(run.curves[curve][done - 1][1] - retrain.metrics[name]) for curve, name in CURVES.items())
            trial.report(fmean(gaps), done)
            if done > int(run.params.get("cl_epochs") or 0) and done >= share * epochs and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                saved += epochs - done
                break
        else:
            study.tell(trial, run.metrics["avg_gap"])
            kept.append(run.metrics["avg_gap"])
    return min(kept) - min(run.metrics["avg_gap"] for run in runs), saved / total


def report(locations: Iterable[str]) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    found = [search for location in locations for search in searches(location)]
    for share in (0, 0.5, 0.8):
        lost, saved = zip(*(replay(*search, share) for search in found), strict=True)
        print(
            f"pruning from {share:.0%} of the epochs saves {fmean(saved):.0%} of them, and keeps the winner in "
            f"{lost.count(0)} of {len(found)} searches; AG is worse by {fmean(lost):.2f} on average"
        )


if __name__ == "__main__":
    report(sys.argv[1:])
