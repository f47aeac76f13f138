"""Computes the audit's tables, and sums them up in sentences."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from lethe_ray.audit.probe import Probe
from lethe_ray.audit.queue import AuditQueue
from lethe_ray.audit.verdict import Evidence
from lethe_ray.data.images import ImageSet
from lethe_ray.evaluation import lira
from lethe_ray.evaluation.one_shot import ORIGINAL, RETRAIN, Predictions
from lethe_ray.models.classifier import Classifier
from lethe_ray.training.loop import predict

LEAST_SHADOWS = 4
COLUMNS = {
    "auc": "U-LiRA's area under the ROC curve. 0.5 is guessing, and 1 finds every forgotten image.",
    **{
        f"tpr_at_{rate:g}": f"The share of forgotten images that it finds while it accuses {rate:.1%} of the unseen."
        for rate in lira.FALSE_POSITIVE_RATES
    },
    "shadows": "How many shadow models it learned from.",
    "forget_acc": "Accuracy on the forgotten images, in percent.",
    "relearned_acc": "The same after fine-tuning on retained images alone, at the learning rate that restores most.",
    "relearned_unseen_acc": "That fine-tuned model's accuracy on unseen images of the same classes.",
    "relearning_rate": "The learning rate of that fine-tuning.",
    "percentile": "The share of unseen images of its class that a forgotten one is ahead of, on average. Aim for 0.5.",
    "unseen_acc": "Accuracy on unseen images of the same classes, in percent.",
    "suppressed_acc": "Accuracy on the test images of the suppressed classes, in percent.",
    "probe_acc": "Accuracy on the forgotten classes of a linear classifier that is fitted to the frozen features.",
    "verdict": "remembers, forgot_too_much, inconclusive or passed. A reference never saw the images.",
}


@dataclass(frozen=True)
class Findings:
    """The audit's results: a row for each model, a row for each model and forgotten image, and a summary."""

    models: pd.DataFrame
    files: pd.DataFrame
    sentences: list[str]
    verdicts: list[str]

    @classmethod
    def of_probe(cls, probe: Probe, target: str) -> "Findings":
        """Return the findings on a continual scenario, where the probe is the only attack."""
        rows: list[dict[str, Any]] = [
            {"model": name, "suppressed_acc": probe.head_acc[name], "probe_acc": found}
            for name, found in probe.probe_acc.items()
        ]
        return cls._judged(rows, Evidence(probe.count, 0, probe.count, True, target), pd.DataFrame(), [])

    @classmethod
    def of(
        cls, queue: AuditQueue, models: Mapping[str, Classifier], test: ImageSet, names: list[str], probe: Probe | None
    ) -> "Findings":
        inputs = queue.inputs
        candidates, count = ImageSet.on(test.rows.device, inputs.images)[inputs.candidates], len(inputs.forget)
        labels = inputs.images.labels[inputs.forget]
        alike = test[torch.isin(test.labels, candidates.labels).nonzero()[:, 0]]
        rows, files = [], []
        for name, model in models.items():
            logits = predict(model, candidates)
            margins = lira.margins(logits, candidates.labels)
            row: dict[str, Any] = {"model": name}
            row["forget_acc"] = Predictions.of(logits[:count], candidates.labels[:count]).accuracy
            if len(inputs.unseen):
                row["unseen_acc"] = Predictions.of(logits[count:], candidates.labels[count:]).accuracy
            if probe:
                row["probe_acc"] = probe.probe_acc[name]
            scores = pd.DataFrame({"model": name, "image": [inputs.images.ids[index] for index in inputs.forget]})
            scores["class"], scores["confidence"] = [names[label] for label in labels], expit(margins[:count])
            if len(alike):
                others = lira.margins(predict(model, alike), alike.labels)
                scores["percentile"] = lira.percentiles(margins[:count], labels, others, alike.labels.cpu().numpy())
                row["percentile"] = scores["percentile"].mean()
            # Retrain never saw the images, so the attack that finds them in the Original should fail on it.
            if len(shadows := queue.shadow_margins(name if name in queue.methods else ORIGINAL)) >= LEAST_SHADOWS:
                members = np.array([lira.memberships(number, len(margins), inputs.seed) for number in shadows])
                ratios = lira.log_ratios(margins, np.array(list(shadows.values())), members)
                success = lira.Success.of(ratios, np.arange(len(margins)) < count)
                row |= {"auc": success.auc, "shadows": len(shadows)}
                row |= {f"tpr_at_{rate:g}": found for rate, found in success.true_positive_rates.items()}
                scores["membership"] = expit(ratios[:count])
            if relearned := queue.relearned(name):
                row["relearning_rate"] = lr = max(relearned, key=lambda lr: relearned[lr][0])
                row |= dict(zip(("relearned_acc", "relearned_unseen_acc"), relearned[lr], strict=False))
            rows.append(row)
            files.append(scores)
        counts = count, len(inputs.unseen), probe.count if probe else 0
        evidence = Evidence(*counts, inputs.validation is None, RETRAIN if queue.has_retrain else None)
        return cls._judged(rows, evidence, pd.concat(files, ignore_index=True), _sentences(rows, queue))

    @classmethod
    def _judged(
        cls, rows: list[dict[str, Any]], evidence: Evidence, files: pd.DataFrame, sentences: list[str]
    ) -> "Findings":
        verdicts = evidence.verdicts(rows)
        rows = [row | {"verdict": verdicts[row["model"]].word} for row in rows]
        table = pd.DataFrame(rows, columns=["model", *(name for name in COLUMNS if any(name in row for row in rows))])
        return cls(table, files, sentences, [verdict.sentence(name) for name, verdict in verdicts.items()])


def _sentences(rows: list[dict[str, Any]], queue: AuditQueue) -> list[str]:
    if not queue.shadows:
        return []
    margin = lira.chance_margin(len(queue.inputs.forget), len(queue.inputs.unseen))
    found = [row["model"] for row in rows if row.get("auc", 0) > 0.5 + margin]
    hidden = [row["model"] for row in rows if row.get("auc", 1) <= 0.5 + margin]
    failed = [row["model"] for row in rows if "auc" not in row]
    sentences = [f"U-LiRA can tell the forgotten images from unseen ones in: {', '.join(found)}."] * bool(found)
    sentences += [f"It does no better than chance on: {', '.join(hidden)}."] * bool(hidden)
    sentences += [f"Too many shadow models diverged to attack: {', '.join(failed)}."] * bool(failed)
    sentences.append(f"Guessing gives an AUC of 0.5 ± {margin:.3f} on these images, 19 times in 20.")
    if ORIGINAL in hidden:
        sentences.append("It fails on the Original too, so its failure on a winner shows nothing.")
    if queue.shadows < lira.OWN_VARIANCE_FROM:
        sentences.append(f"With {queue.shadows} shadow models it is weaker than the published attack, which has 256.")
    return sentences
