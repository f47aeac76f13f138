"""Picks the model to export from a finished deletion sweep, or says why there is none."""

from lethe_ray.evaluation.deletion import LOST_CLASSES
from lethe_ray.storage.records import Manifest, Metrics, Record
from lethe_ray.tuning.results import SweepResults

_REMEDY = "Raise --max-accuracy-drop if accuracy was lost, or else search further. Finished trials are kept."


def pick_run(results: SweepResults) -> tuple[Record | None, list[str]]:
    """Return the winner that is best on validation, and why better ones were rejected. Test never ranks a winner."""
    manifest = results.manifest
    key = manifest.scenarios[0].key
    winners = filter(None, (results.winner(key, method.label) for method in manifest.methods))
    rejections: list[str] = []
    for winner in sorted(winners, key=lambda trial: trial.metrics["holdout_gap"]):
        run = winner.exported_run(manifest)
        broken = _broken_limits(run.metrics, manifest) if run else []
        lost = [text for text in run.caveats if text.startswith(LOST_CLASSES)] if run else []
        if run and not broken and not lost:
            return run, rejections
        if lost:
            rejections.append(f"{winner.method} met the limits on validation, but {lost[0]}")
            continue
        cause = f"has {manifest.format_metrics(run.metrics, broken)}" if run else "diverged or failed"
        rejections.append(f"{winner.method} met the limits on validation, but on test it {cause}.")
    return None, [*rejections, _REMEDY] if rejections else [_failure(results, key)]


def _broken_limits(metrics: Metrics, manifest: Manifest) -> list[str]:
    return [name for name, limit in manifest.require.items() if limit.excess(metrics[name])]


def _failure(results: SweepResults, key: str) -> str:
    trials = results.usable(key)
    if not trials:
        return "Every trial diverged or failed. The search's report has the errors."
    improved = [trial for trial in trials if "improvement" not in _broken_limits(trial.metrics, results.manifest)]
    if not improved:
        best = max((trial.metrics for trial in trials), key=lambda metrics: metrics["improvement"])
        gap = best["holdout_gap"] + best["improvement"]  # on the images that judged this trial
        return (
            f"No trial improves on doing nothing, which has holdout_gap {gap:.2f} on validation. Either the listed "
            "images already look like unseen ones to this test, or they are few or unusual for their classes, or it "
            "takes a wider search."
        )
    least_drop = min(trial.metrics["accuracy_drop"] for trial in improved)
    return (
        f"No trial that improves on doing nothing meets the limits. The least loss of accuracy among them is "
        f"{least_drop:.2f} points. {_REMEDY}"
    )
