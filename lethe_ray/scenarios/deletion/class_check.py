"""Checks on training images that a model knows each class by its label. Training on wrong labels passes for a gain."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from lethe_ray.data.arrays import Integers
from lethe_ray.errors import InputError, some_of
from lethe_ray.scenarios.deletion.labels import Orders

Predict = Callable[[Integers], Integers]
"""Returns the output that the model ranks first, for each of these training rows."""
_PER_CLASS = 2, 8, 32
"""Only a class that is still in doubt gets the next number of images."""
_SAMPLE = 256


def choose_order(predict: Predict, orders: Orders, labels: dict[str, Integers]) -> str:
    """Return the order that is clearly right most often, on images whose `labels` differ between the orders."""
    best, *others = orders
    for other in others:
        rows = _shuffled(np.flatnonzero(labels[best] != labels[other]))[:_SAMPLE]
        if len(rows) and (predict(rows) == labels[other][rows]).sum() > (predict(rows) == labels[best][rows]).sum():
            best = other
    return best


def check_order_is_clear(predict: Predict, orders: Orders, labels: dict[str, Integers], best: str) -> None:
    for other in orders.keys() - {best}:
        rows = _shuffled(np.flatnonzero(labels[best] != labels[other]))[:_SAMPLE]
        wins, losses = ((predict(rows) == labels[one][rows]).sum() if len(rows) else 0 for one in (best, other))
        if (wins - losses) ** 2 < 4 * (wins + losses):
            both = " or ".join(f"{one} ({some_of(orders[one], 12)})" for one in (best, other))
            raise InputError(f"the images do not show whether the classes are {both}. Give the order with --classes.")


def check_classes(predict: Predict, labels: Integers, names: Sequence[str], weak: Collection[str], advice: str) -> None:
    """Raise `InputError` if the model swaps classes, is at chance, or is never right on a class not called `weak`."""
    shuffled = _shuffled(np.arange(len(labels)))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    present, starts = np.unique(labels[by_class], return_index=True)
    doubtful, guesses = dict(zip(present.tolist(), np.split(by_class, starts[1:]), strict=True)), {}
    sample, chance = shuffled[:_SAMPLE], 1 / len(present)
    right = float((predict(sample) == labels[sample]).mean())
    margin = max(2 * math.sqrt(chance * (1 - chance) / len(sample)), min(chance / 2, 0.15 * (1 - chance)))
    at_chance = chance < 1 and right < chance + margin
    for count in _PER_CLASS[: 2 if at_chance and len(present) > 100 else None]:
        if parts := [rows[:count] for rows in doubtful.values()]:
            found = np.split(predict(np.concatenate(parts)), np.cumsum([len(part) for part in parts[:-1]], dtype=int))
            guesses = {label: one for label, one in zip(doubtful, found, strict=True) if (one == label).mean() <= 0.5}
            doubtful = {label: doubtful[label] for label in guesses}
    guesses = {label: one for label, one in guesses.items() if names[label] not in weak}
    _check_no_cycle(guesses, names, advice)
    if at_chance:
        raise InputError(f"the model gets {right:.0%} of its training images right, about as chance would. {advice}")
    if never := [label for label, one in guesses.items() if not (one == label).any()]:
        called = [
            f"{names[label]!a} (0 of {len(guesses[label])}, mostly called {names[_mode(guesses[label])]!a})"
            for label in never
        ]
        raise InputError(
            f"the model never gets the training images of these classes right: {some_of(called)}. {advice} If it truly "
            "never learned them, list them in scenario.weak_classes."
        )


def _check_no_cycle(guesses: dict[int, Integers], names: Sequence[str], advice: str) -> None:
    """Refuse classes that are mostly taken for one another, in a ring."""
    called = {label: _mode(one) for label, one in guesses.items() if (one == _mode(one)).mean() >= 0.6}
    while len(ring := {label: other for label, other in called.items() if other in called}) < len(called):
        called = ring
    if called := {label: other for label, other in called.items() if label in called.values()}:
        label, order = min(called), {other: names[label] for label, other in called.items()}
        whole = f" Its order seems to be {', '.join(ascii(order.get(*one)) for one in enumerate(names))}." * (
            len(names) <= 30
        )
        raise InputError(
            f"the model's classes seem to be in another order: it calls the images of {names[label]!a} "
            f"{names[called[label]]!a}.{whole * (len(order) == len(called))} {advice}"
        )


def _mode(values: Integers) -> int:
    return int(np.bincount(values).argmax())


def _shuffled(rows: Integers) -> Integers:
    return rows[np.random.RandomState(0).permutation(len(rows))]
