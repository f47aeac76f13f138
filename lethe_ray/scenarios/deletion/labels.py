"""Which class folder goes with which of a model's outputs."""

import re
import unicodedata
from collections.abc import Collection, Sequence

_GENERIC = re.compile(r"LABEL_\d+")


def label_order(
    folders: Collection[str], named: Sequence[str] | None, classes: int, excused: Collection[str], problems: list[str]
) -> list[str]:
    """A name for each output, spelt as its folder is. `excused` classes need no folder."""
    if named is None or all(map(_GENERIC.fullmatch, named)):
        if len(folders) != classes:
            problems.append(
                f"the model has {classes} classes and no names for them, but train/ has {len(folders)}: "
                + ", ".join(sorted(folders))
            )
        return sorted(folders)
    if len(named) != classes:
        problems.append(f"the model has {classes} classes, but {len(named)} labels")
    order = [spelt_as_in(folders, name) for name in named]
    problems += [
        f"the class {name} is in train/, but not in the model" for name in sorted(folders) if name not in order
    ]
    problems += [
        f"the model's class {name} has no images in train/" for name in order if name not in {*folders, *excused}
    ]
    problems += [
        f"the model has several classes named {name}" for name in dict.fromkeys(order) if order.count(name) > 1
    ]
    return order


def spelt_as_in(known: Collection[str], name: str) -> str:
    """The known name that differs only in Unicode form, or else only in letter case too."""
    if name in known:
        return name
    for fold in (str, str.casefold):
        wanted = fold(unicodedata.normalize("NFC", name))
        if len(alike := [one for one in known if fold(unicodedata.normalize("NFC", one)) == wanted]) == 1:
            return alike[0]
    return name
