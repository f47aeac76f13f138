"""Finds a network's weights in a checkpoint, whatever wrapped, averaged, pruned or renamed them."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lethe_ray.errors import BadValue, some_of
from lethe_ray.models.weight_file import Keys, Layout, Slot, Tensors, WeightFile

_USUAL_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict")
"""These are in timm's order of preference."""
_WRAPPERS = re.compile(r"(?:^|(?<=\.))(module|_orig_mod)\.")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|average|averaged)(?![a-z])")
_HARMLESS = re.compile(
    r"(\w*(criterion|loss|metric|normali[sz])\w*|(\w+_)?(acc|accuracy|f1)(_\w+)?)\..*|(\w+_)?(mean|std)|class_weights?"
    r"|n_averaged|(.*\.)?(total_ops|total_params|num_batches_tracked|relative_position_index|attn_mask)"
)
_MEAN = re.compile(r"(\w*normali[sz]\w*\.)mean")


class Misfit(Exception):
    """No set of weights in the file suits the network. The message gives the first few differences."""

    def __init__(self, differences: Sequence[str]) -> None:
        more = f", and {len(differences) - 3} more" if len(differences) > 3 else ""
        super().__init__("; ".join(differences[:3]) + more)
        self.differences = differences


@dataclass(frozen=True)
class WeightSet:
    """One complete set of weights, by the network's own names."""

    keys: Keys
    prefix: str
    tensors: Tensors
    masks: Tensors
    slots: dict[str, Slot | Tensor]
    """By stored name, what an export has in place of each entry under the prefix."""

    @property
    def name(self) -> str:
        return ".".join([*self.keys, self.prefix]).strip(".")

    @property
    def is_averaged(self) -> bool:
        return is_averaged(self.name)


@dataclass(frozen=True)
class Checkpoint:
    chosen: WeightSet
    sets: list[str]
    """The names of all the sets that fit, the preferred one first. An export has the new weights in each."""
    layout: Layout
    extras: Tensors
    """The tensors that are no part of the network. An export has them unchanged."""

    @classmethod
    def fit(
        cls,
        file: WeightFile,
        template: nn.Module,
        build: Callable[[Tensors], nn.Module],
        wanted: str | None = None,
        ignore: Sequence[str] = (),
    ) -> "Checkpoint":
        """Take the `wanted` set, or raise `Misfit`. `build` gives the `template` a head as wide as some tensors'."""
        state_dicts, names = file.state_dicts(), {_unwrapped(name): name for name in template.state_dict()}
        places, fitting, misfits = _places(state_dicts, names), list[WeightSet](), []
        for keys, prefix in places:
            inner = tuple(other for at, other in places if at == keys and len(other) > len(prefix))
            own = {
                name: short.removeprefix(prefix)
                for name in state_dicts[keys]
                if (short := _unwrapped(name)).startswith(prefix) and not short.startswith(inner)
            }
            try:
                stored = {name: names.get(short, short) for name, short in own.items()}
                fitting.append(WeightSet(keys, prefix, *_fitted(state_dicts[keys], stored, template, build, ignore)))
            except Misfit as error:
                misfits.append(error)
        if not fitting:
            raise min(misfits, key=lambda error: len(error.differences))
        slots: dict[Keys, dict[str, Slot | Tensor]] = {}
        for one in fitting:
            slots.setdefault(one.keys, {}).update(one.slots)
        for keys, own_slots in slots.items():
            outside = {name: value for name, value in state_dicts[keys].items() if name not in own_slots}
            if spare := [name for name, value in outside.items() if value.ndim > 1 and not _is_harmless(name, ignore)]:
                raise Misfit([_spare(name) for name in spare])
            own_slots |= outside
        chosen = _chosen(fitting, wanted)
        masks = tuple(f"{name}_mask" for name in chosen.masks)
        extras = {name: one for name, one in slots[chosen.keys].items() if isinstance(one, Tensor)}
        extras = {name: one for name, one in extras.items() if not _unwrapped(name).endswith(masks)}
        return cls(chosen, [one.name for one in fitting], file.layout(slots), extras)

    def normalisation(self) -> dict[str, tuple[float, ...]]:
        """Return the `mean` and `std` of a normalising layer that the network lacks, if the file has one."""
        for name, mean in self.extras.items():
            if _MEAN.search(name) and (std := self.extras.get(f"{name.removesuffix('mean')}std")) is not None:
                rounded = (tuple(round(value, 6) for value in one.flatten().tolist()) for one in (mean, std))
                return dict(zip(("mean", "std"), rounded, strict=True))
        return {}


def is_averaged(set_name: str) -> bool:
    return bool(_AVERAGED.search(set_name.lower()))


def _unwrapped(name: str) -> str:
    """Remove what `DataParallel` and `torch.compile` put into a name."""
    return _WRAPPERS.sub("", name)


def _places(state_dicts: dict[Keys, Tensors], names: Collection[str]) -> list[tuple[Keys, str]]:
    """Return each state dict and prefix under which most of the network's names occur, in order of preference."""
    votes: Counter[tuple[Keys, str]] = Counter()
    for keys, tensors in state_dicts.items():
        for name in (_unwrapped(name).removesuffix("_orig") for name in tensors):
            starts = [0, *(at + 1 for at, letter in enumerate(name) if letter == ".")]
            votes.update((keys, name[:start]) for start in starts if name[start:] in names)
    most = max(votes.values(), default=0)
    places = [place for place, count in votes.items() if count >= 0.9 * most]
    if most < len(names) / 4:  # another layout may share next to no name
        keys = max(state_dicts, key=lambda keys: len(state_dicts[keys]))
        shared = os.path.commonprefix([_unwrapped(name) for name in state_dicts[keys]])  # noqa: RUF071 (no paths)
        places = [(keys, shared[: shared.rfind(".") + 1])]
    usual: dict[Keys, int] = {(key,): rank for rank, key in enumerate(_USUAL_KEYS)}
    return sorted(
        places, key=lambda place: (usual.get(place[0], len(usual)), not is_averaged(" ".join((*place[0], place[1]))))
    )


def _fitted(
    stored: Tensors,
    names: dict[str, str],
    template: nn.Module,
    build: Callable[[Tensors], nn.Module],
    ignore: Sequence[str],
) -> tuple[Tensors, Tensors, dict[str, Slot | Tensor]]:
    """Return the weights, the pruning masks and the slots. `names` has the network's name for each stored one."""
    tensors, masks, source = dict[str, Tensor](), dict[str, Tensor](), dict[str, str]()
    own = template.state_dict()
    for full, name in names.items():
        mask = stored.get(f"{full.removesuffix('_orig')}_mask") if full.endswith("_orig") and name not in own else None
        if mask is not None and mask.shape == stored[full].shape:
            name = name.removesuffix("_orig")
            masks[name] = mask != 0
        elif name not in own and full.endswith("_mask") and f"{full.removesuffix('_mask')}_orig" in stored:
            continue
        tensors[name], source[name] = stored[full] * masks[name] if name in masks else stored[full], full
    wanted = build(tensors).state_dict()
    differences = list(_differences(wanted, tensors, ignore))
    if differences and (converted := _in_current_layout(tensors, template)):
        renamed = {name: value for name, (_, value) in converted.items()}
        if any(_differences(wanted := build(renamed).state_dict(), renamed, ignore)):
            raise Misfit(differences)
        masks = {name: masks[old].reshape(value.shape) for name, (old, value) in converted.items() if old in masks}
        tensors, source = renamed, {name: source[old] for name, (old, _) in converted.items()}
    elif differences:
        raise Misfit(differences)
    used = {
        full: Slot(name, tuple(stored[full].shape), stored[full].dtype)
        for name, full in source.items()
        if name in wanted
    }
    complete = {name: tensors.get(name, torch.tensor(0)) for name in wanted}  # old files count no batches
    return complete, masks, {full: used.get(full, stored[full]) for full in names}


def _in_current_layout(tensors: Tensors, template: nn.Module) -> dict[str, tuple[str, Tensor]]:
    """Return each tensor as timm converts it, with its old name. One that timm resizes or joins has no way back."""
    module = type(template).__module__
    functions = vars(sys.modules[module]) if module.startswith("timm.") else {}
    with suppress(Exception):  # most architectures have no converter, and those that do expect known files
        convert = functions.get("checkpoint_filter_fn") or functions["_filter_fn"]
        old = {(value.data_ptr(), value.numel()): name for name, value in tensors.items()}
        converted = convert(dict(tensors), template)
        if all(value.is_contiguous() for value in converted.values()):
            return {name: (old[value.data_ptr(), value.numel()], value) for name, value in converted.items()}
    return {}


def _differences(wanted: Tensors, given: Tensors, ignore: Sequence[str]) -> Iterator[str]:
    for name, value in wanted.items():
        if name in given and given[name].shape != value.shape:
            yield f"{name} is {list(given[name].shape)}, not {list(value.shape)}"
    yield from (f"they lack {name}" for name in wanted if name not in given and not name.endswith("batches_tracked"))
    yield from (_spare(name) for name in given if name not in wanted and not _is_harmless(name, ignore))


def _spare(name: str) -> str:
    return f"they have a spare {name!a}"


def _is_harmless(name: str, ignore: Sequence[str]) -> bool:
    return bool(_HARMLESS.fullmatch(name)) or any(f".{one.strip('.')}." in f".{name}." for one in ignore)


def _chosen(sets: list[WeightSet], wanted: str | None) -> WeightSet:
    kinds = {"plain": False, "averaged": True, "ema": True}
    found = [one for one in sets if wanted in (None, one.name)] or [
        one for one in sets if one.is_averaged == kinds.get(wanted or "")
    ]
    if not found:
        has = some_of([one.name for one in sets]) if len(sets) > 1 else "only one set"
        raise BadValue(("weights",), f"the file has no such weights. It has {has}.")
    return found[0]
