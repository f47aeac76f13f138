"""Proves on training images, before any training, that a model is run as its owner runs it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lethe_ray.data.catalog import ImageFile
from lethe_ray.data.decoding import Decoding
from lethe_ray.data.files import Examined
from lethe_ray.errors import some_of
from lethe_ray.models.trained import TrainedModel
from lethe_ray.scenarios.deletion.class_check import check_classes, check_order_is_clear, choose_order
from lethe_ray.scenarios.deletion.conventions import Candidates, Finding
from lethe_ray.scenarios.deletion.inventory import class_numbers
from lethe_ray.scenarios.deletion.labels import Orders, is_unused
from lethe_ray.scenarios.deletion.race import Convention, Prober, Race

_BEYOND_DOUBT, _CLEARER = 0.9, 0.2
_ADVICE = (
    "Give the classes in the model's order with --classes, or its preprocessing with --input-size, --resize, --mean "
    "and --std."
)


@dataclass(frozen=True)
class Proof:
    model: TrainedModel
    decoding: Decoding
    labels: list[str]
    assumed: dict[str, str]
    """What was assumed and why, by title."""
    options: dict[str, Any]
    doubts: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        candidates: Candidates,
        prober: Prober,
        files: list[ImageFile],
        examined: Mapping[str, Examined],
        orders: Orders,
        weak: Collection[str],
    ) -> "Proof":
        """Choose among the conventions and the orders of classes. Raise `InputError` unless one of each fits."""
        labels = {source: class_numbers(files, order) for source, order in orders.items()}
        rows = np.random.RandomState(0).permutation(len(files))
        race = Race(prober, rows, list(labels.values()), candidates.rarity, candidates.handicap)
        rotated = {path for path, file in examined.items() if file.header.rotated}
        turned = rows[[files[row].path in rotated for row in rows]] if rotated else rows[:0]
        finding = Finding.search(candidates, race, replace(race, rows=turned) if len(turned) else None)
        for convention in (*_blamed_on_labels(finding, race), finding.convention):
            predict = partial(prober.predict, convention)
            source = choose_order(predict, orders, labels)
            check_classes(predict, labels[source], orders[source], weak, _ADVICE)
        check_order_is_clear(predict, orders, labels, source)
        finding.check_is_clear()
        return replace(cls._with(finding, prober, orders, source), doubts=tuple(finding.doubts(race)))

    @classmethod
    def waived(cls, candidates: Candidates, prober: Prober, orders: Orders) -> "Proof":
        """Take every default unchecked, to reopen results that were made with them."""
        return cls._with(Finding(candidates, {}, candidates.default, {}), prober, orders, next(iter(orders)))

    @classmethod
    def _with(cls, finding: Finding, prober: Prober, orders: Orders, source: str) -> "Proof":
        labels, convention = orders[source], finding.convention
        used = [name for name in labels if not is_unused(name)]
        spare = f"; the other {len(labels) - len(used):,} outputs are unused" * (len(used) < len(labels))
        found = "; found on the training images" * (len(orders) > 1)
        classes = {"classes (--classes)": f"{some_of(used, 40)} ({source}{found}{spare})"}
        decoding = prober.decoding(convention)
        return cls(prober.model(convention), decoding, labels, finding.describe() | classes, finding.options())


def _blamed_on_labels(finding: Finding, race: Race) -> list[Convention]:
    """Return a convention that tells the classes apart far better than the winner, if there is one.

    Under labels in a wrong order the true convention is confidently wrong, so one that garbles the images can win.
    """
    if race.accuracy(finding.convention) >= _BEYOND_DOUBT:
        return []
    best = max(finding.candidates.first_round(finding.candidates.default), key=race.grouping)
    return [best] if race.grouping(best) > race.grouping(finding.convention) + _CLEARER else []
