"""Flags the winners whose averages hide something: broken images, too much forgotten, or knowledge that returns."""

from collections.abc import Mapping, Sequence

from lethe_ray.evaluation.by_image import IMAGE_GAP, IMAGE_SHIFT, SHUFFLE_GAP
from lethe_ray.evaluation.one_shot import RELEARNED, RETRAIN, RETRAIN_AGAIN
from lethe_ray.report.ranking import Difference, controls
from lethe_ray.report.tables import SummaryRow
from lethe_ray.storage.records import Manifest

_NEAR_CONTROL = 0.9
"""A method is no better than the control once it is this far along the way from the floor to it."""
_CAUGHT = 1.1
_AT_ONE_END = 47.0
"""`shuffle_gap` reaches 50 when every percentile is 0 or 1."""
_LEAST_POINTS = 5.0


def flags(summary: Sequence[SummaryRow], manifest: Manifest) -> list[str]:
    """Return a sentence for each check that some winner fails, and one on the floor and the control."""
    rows = {row.method: row for row in summary if row.status == "ok"}
    if not {RETRAIN, RETRAIN_AGAIN} <= rows.keys() or manifest.roles.target != RETRAIN:
        return []
    control = min(
        (rows[name] for name in controls(manifest) if name in rows and IMAGE_GAP in rows[name].means),
        key=lambda row: -row.means[IMAGE_GAP],
        default=None,
    )
    methods = [row for row in rows.values() if row.trials is not None and row.method not in controls(manifest)]
    sentences = _by_image(methods, rows[RETRAIN], control) if IMAGE_GAP in rows[RETRAIN].means else []
    too_low = _beyond_retrain(methods, rows, IMAGE_SHIFT, -1) | _beyond_retrain(methods, rows, "forget_acc", -1)
    if too_low:
        sentences.append(f"Flagged for forgetting too much, which can give the images away too: {_listed(too_low)}.")
    if too_high := _beyond_retrain(methods, rows, RELEARNED, 1):
        sentences.append(f"Flagged for knowing more than {RETRAIN} after relearning on retain: {_listed(too_high)}.")
    return sentences


def edge_warnings(summary: Sequence[SummaryRow], manifest: Manifest) -> list[str]:
    """Return a sentence if winners lie at the edge of a searched range, beyond which better settings may lie."""
    inner, found = {method.label: method.inner for method in manifest.methods}, {}
    for row in summary:
        if row.winner and len(row.trials or ()) > 1:
            params = row.winner.runs[0].params
            values = ((name, params.get(name), limit) for name, limit in inner[row.method].items())
            edges = [f"{name} {x:.3g}" for name, x, limit in values if isinstance(x, int | float) and limit.excess(x)]
            found[row.method] = ", ".join(edges)
    found = {name: edges for name, edges in found.items() if edges}
    return [f"These winners lie at the edge of a range, so try a wider one: {_listed(found)}."] if found else []


def _by_image(methods: Sequence[SummaryRow], retrain: SummaryRow, control: SummaryRow | None) -> list[str]:
    floor, bar = retrain.means[IMAGE_GAP], control.means[IMAGE_GAP] if control else retrain.means[SHUFFLE_GAP]
    sentences = [f"The floor of {IMAGE_GAP} is {floor:.2f}."]
    if retrain.means[SHUFFLE_GAP] > _AT_ONE_END:
        sentences.append(
            f"{RETRAIN} puts nearly all forget images at one end, as with whole classes, so {IMAGE_GAP} cannot tell "
            "hidden from forgotten. `lethe-ray audit` looks further."
        )
    if control:
        caught = (
            f"is caught by its {IMAGE_GAP}" if bar > _CAUGHT * floor else f"is not caught here, with an {IMAGE_GAP}"
        )
        sentences.append(f"{control.method}, which only games the averages, {caught} of {bar:.2f}.")
    elif bar <= _CAUGHT * floor:
        sentences.append(f"Breaking images at random scores {bar:.2f}, so {IMAGE_GAP} tells little here.")
    limit = min(bar, floor + _NEAR_CONTROL * (bar - floor))
    gaps = {row.method: row.means[IMAGE_GAP] for row in methods if IMAGE_GAP in row.means}
    if flagged := {name: f"{gap:.2f}" for name, gap in gaps.items() if gap >= limit}:
        what = control.method if control else f"breaking images at random ({IMAGE_GAP} {bar:.2f})"
        sentences.append(f"Flagged as little or no better than {what}, image by image: {_listed(flagged)}.")
    return sentences


def _beyond_retrain(
    methods: Sequence[SummaryRow], rows: Mapping[str, SummaryRow], metric: str, sign: int
) -> dict[str, str]:
    """Return the methods that lie to one side of Retrain by over 5 points, and by twice what two Retrains differ."""
    if not all(metric in rows[name].means for name in (RETRAIN, RETRAIN_AGAIN)):
        return {}
    target, noise = rows[RETRAIN].means[metric], Difference.of(rows[RETRAIN], rows[RETRAIN_AGAIN], metric).distance
    if metric == IMAGE_SHIFT:  # it is measured from a Retrain already, and each Retrain's is the other's negated
        target, noise = 0, noise / 2
    return {
        row.method: f"{metric} {row.means[metric]:.1f} against {target:.1f}"
        for row in methods
        if metric in row.means and sign * (row.means[metric] - target) > max(_LEAST_POINTS, 2 * noise)
    }


def _listed(details: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({detail})" for name, detail in details.items())
