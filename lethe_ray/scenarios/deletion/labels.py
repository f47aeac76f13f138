"""Matches the classes of a data set to a model's outputs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from lethe_ray.errors import some_of

Orders = dict[str, list[str]]
"""Lists of the class of each output, each by where it comes from. The first is the most usual."""
_GENERIC = re.compile(r"LABEL_\d+")
_UNUSED = "(unused output {})"
_PRETRAINED_OUTPUTS = 1000
"""A head this wide is commonly left as it is for a few classes. A narrower surplus suggests missing folders."""


def are_names(labels: Sequence[str] | None) -> bool:
    return bool(labels) and not all(map(_GENERIC.fullmatch, labels or ()))


def is_unused(label: str) -> bool:
    return label.startswith(_UNUSED.partition("{")[0])


def usual_orders(classes: Collection[str], outputs: int, problems: list[str]) -> Orders:
    """Return the distinct orders in which training code commonly numbers these classes."""
    if len(classes) != outputs and not (outputs >= _PRETRAINED_OUTPUTS and 2 * len(classes) <= outputs):
        found = f"the data has {len(classes)} in train: {some_of(sorted(classes), 30)}"
        fix = "Add the missing images, or name the classes of the outputs that it uses with --classes"
        problems.append(
            f"the model has {outputs} classes and no names for them, but {found}"
            + f". {fix}" * (len(classes) < outputs)
        )
    orders = {
        "sorted, as torchvision does": sorted(classes),
        "in natural order, as timm does": sorted(sorted(classes), key=natural_key),
        "sorted without regard to case": sorted(sorted(classes), key=str.casefold),
    }
    by_number = {int(name): name for name in classes if name.isdecimal() and int(name) < outputs}
    if len(by_number) == len(classes):
        orders["by their numbers"] = [by_number.get(number, _UNUSED.format(number)) for number in range(outputs)]
    distinct: Orders = {}
    for source, order in orders.items():
        if (padded := _padded(order, outputs)) not in distinct.values():
            distinct[source] = padded
    return distinct


def named_order(
    classes: Collection[str], named: Sequence[str], outputs: int, excused: Collection[str], problems: list[str]
) -> list[str]:
    """Return the names as the data spells them. `excused` classes need no images."""
    if len(named) > outputs:
        problems.append(f"the model has {outputs} classes, but {len(named)} labels")
    order = spelt_as_in(classes, named)
    missing = [name for name in order if name not in classes and name not in excused]
    problems += [f"the class {name} is in train/, but not in the model" for name in sorted({*classes} - {*order})]
    problems += [f"the model's class {name} has no images in train/" for name in missing]
    problems += [f"the model has several classes named {name}" for name, count in Counter(order).items() if count > 1]
    return _padded(order, outputs)


def spelt_as_in(known: Collection[str], names: Sequence[str]) -> list[str]:
    """Replace each name with the one known name that equals it up to Unicode form or letter case, if there is one."""
    spellings: dict[tuple[int, str], list[str]] = {}
    for one in known:
        for form in _forms(one):
            spellings.setdefault(form, []).append(one)
    matches = ((spellings.get(form, []) for form in _forms(name)) for name in names)
    return [next((one[0] for one in alike if len(one) == 1), name) for name, alike in zip(names, matches, strict=True)]


def _forms(name: str) -> list[tuple[int, str]]:
    composed = unicodedata.normalize("NFC", name)
    return list(enumerate([name, composed, composed.casefold()]))


def natural_key(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]


def _padded(order: list[str], outputs: int) -> list[str]:
    return order + [_UNUSED.format(number) for number in range(len(order), outputs)]
