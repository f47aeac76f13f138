"""Picks the model to export from a finished deletion sweep, or says why there is none."""

from dataclasses import dataclass

from lethe_ray.evaluation.deletion import LOST_CLASSES, TOO_LITTLE, TOO_MUCH
from lethe_ray.evaluation.one_shot import ORIGINAL
from lethe_ray.storage.records import Manifest, Metrics, Record
from lethe_ray.tuning.results import SweepResults

_REMEDY = "Raise --max-accuracy-drop if accuracy was lost, or else search further. Finished trials are kept."


@dataclass(frozen=True)
class Verdict:
    """The run to export, if any, with the original model's test metrics and an explanation."""

    before: Metrics
    run: Record | None
    sentences: list[str]

    @property
    def word(self) -> str:
        """`not_forgotten` if the listed images stand out. Averages that agree can be faked, so they prove no more."""
        stands_out = self.run is None or any(text.startswith((TOO_MUCH, TOO_LITTLE)) for text in self.run.caveats)
        return "not_forgotten" if stands_out else "inconclusive"

    @property
    def headline(self) -> str:
        if self.run is None:
            return f"Verdict: {self.word}."
        if self.word == "inconclusive":
            return "Verdict: inconclusive. On average the listed images look like unseen ones, which proves no more."
        return f"Verdict: {self.word}. A model is exported, but the listed images still stand out from unseen ones."

    @classmethod
    def of(cls, results: SweepResults) -> "Verdict":
        """Pick the winner that is best on validation. The test split can only reject a winner, and never ranks one."""
        manifest = results.manifest
        key = manifest.scenarios[0].key
        before = next((run.metrics for run in results.reference(key, ORIGINAL, "final")), {})
        winners = filter(None, (results.winner(key, method.label) for method in manifest.methods))
        rejections: list[str] = []
        for winner in sorted(winners, key=lambda trial: trial.metrics["holdout_gap"]):
            run = winner.exported_run(manifest)
            broken = _broken_limits(run.metrics, manifest) if run else []
            lost = [text for text in run.caveats if text.startswith(LOST_CLASSES)] if run else []
            if run and not broken and not lost:
                return cls(before, run, [*_success(run, before), *rejections])
            if lost:
                rejections.append(f"{winner.method} met the limits on validation, but {lost[0]}")
                continue
            cause = f"has {manifest.format_metrics(run.metrics, broken)}" if run else "diverged or failed"
            rejections.append(f"{winner.method} met the limits on validation, but on test it {cause}.")
        causes = [*rejections, _REMEDY] if rejections else [_failure(results, key)]
        return cls(before, None, ["No model is exported.", *causes])


def _broken_limits(metrics: Metrics, manifest: Manifest) -> list[str]:
    return [name for name, limit in manifest.require.items() if limit.excess(metrics[name])]


def _success(run: Record, before: Metrics) -> list[str]:
    after = run.metrics
    return [
        f"{run.method} takes holdout_gap from {before['holdout_gap']:.2f} to {after['holdout_gap']:.2f}.",
        f"Accuracy on the forgotten images goes from {before['forget_acc']:.1f}% to {after['forget_acc']:.1f}%, "
        f"where the new model has {after['unseen_acc']:.1f}% on images like them that it never saw.",
        f"Accuracy on the test images goes from {before['test_acc']:.1f}% to {after['test_acc']:.1f}%.",
    ]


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
