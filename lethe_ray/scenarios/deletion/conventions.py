"""Finds out how a model's owner runs it, by trying the usual conventions wherever no option says."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lethe_ray.data.arrays import Size
from lethe_ray.errors import BadValue, InputError
from lethe_ray.models.checkpoint import is_averaged
from lethe_ray.models.framing import TORCHVISION, Framing
from lethe_ray.models.spec import IMAGENET
from lethe_ray.models.trained import TrainedModel
from lethe_ray.models.trained_spec import TrainedSpec
from lethe_ray.scenarios.deletion.race import CannotRun, Convention, Normalisation, Race

_SIDES = 32, 48, 64, 96, 128, 160, 224
_NORMALISATIONS: dict[int, list[Normalisation]] = {
    1: [((0.5,), (0.5,)), ((0.0,), (1.0,)), ((0.1307,), (0.3081,)), ((0.0,), (1 / 255,))],
    3: [
        IMAGENET,
        ((0.5,) * 3, (0.5,) * 3),
        ((0.0,) * 3, (1.0,) * 3),
        ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)),
        ((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),
        ((0.0,) * 3, (1 / 255,) * 3),
    ],
}
"""By number of channels. They are ImageNet's, -1 to 1, 0 to 1, MNIST's or CIFAR-10's two, and 0 to 255."""
_HANDICAP = 0.1
"""What it takes to overrule a configuration file, or averaged weights, which fit training images less closely."""
_FITS_ITS_CONFIG = 0.9
_MOST_DISAGREEMENT = 0.1
_FAR_BETTER = 0.15
_UNSET = dict.fromkeys(("input_size", "mean", "std", "bgr"))
_PASSES = 3
TITLES = {
    "weights": "weights (--weights)",
    "size": "input size (--input-size)",
    "framing": "resize and crop (--resize, --crop)",
    "normalisation": "normalisation (--mean, --std)",
    "exif": "EXIF rotation (--exif)",
    "bgr": "channels (--bgr)",
}


@dataclass(frozen=True)
class Candidates:
    """The conventions that one model may follow."""

    spec: TrainedSpec
    model: TrainedModel
    image_size: Size | None

    @cached_property
    def default(self) -> Convention:
        spec, factory = self.spec, self.model.factory
        size = factory.input_shape[1:]
        if spec.shorter_side and spec.shorter_side < max(size):
            raise BadValue(("model", "resize"), f"is less than the input size, {max(size)}. Give that too.")
        normalisation = factory.mean, factory.std
        return Convention(
            self.model.weights, size, self._usual_framing(size), normalisation, spec.exif is not False, bool(spec.bgr)
        )

    def is_given(self, field: str) -> bool:
        return any(getattr(self.spec, key) is not None for key in _options(self.default, field))

    def rarity(self, one: Convention) -> int:
        default = self.default
        size = 0 if one.size == default.size else 1 if one.size == self.image_size else 2
        others = sum(
            getattr(one, name) != getattr(default, name) for name in ("weights", "normalisation", "exif", "bgr")
        )
        return size + others + (one.framing != self._usual_framing(one.size))

    def handicap(self, one: Convention) -> float:
        default = self.default
        overrules = self.model.configured and replace(one, weights=default.weights, exif=default.exif) != default
        return _HANDICAP * (overrules + (is_averaged(default.weights) and not is_averaged(one.weights)))

    def first_round(self, start: Convention) -> Iterator[Convention]:
        """Yield the combinations of the likeliest values, since one wrong value hides what the others do."""
        sizes = [size for size in self._sizes() if size in (start.size, self.image_size)]
        normalisations = [one.normalisation for one in self.varied(start, "normalisation")][:4]
        for one, size, normalisation in itertools.product(self.varied(start, "weights"), sizes, normalisations):
            yield replace(one, size=size, framing=self._usual_framing(size), normalisation=normalisation)

    def varied(self, current: Convention, field: str) -> list[Convention]:
        """Return `current` with each value of one field, the default first."""
        spec, default, values = self.spec, self.default, list[Any]()
        channels = self.model.factory.input_shape[0]
        if field == "size":
            framings = [
                (size, one) for size in self._sizes() for one in (self._usual_framing(size), self._given(Framing()))
            ]
            return [*(replace(current, size=size, framing=framing) for size, framing in framings), current]
        if field == "framing":
            usual = (
                Framing(),
                Framing("center"),
                TORCHVISION,
                Framing(interpolation="bicubic"),
                Framing("center", 0.875, "bicubic"),
            )
            values = [self._usual_framing(current.size), *map(self._given, usual)]
        elif field == "normalisation":
            pairs = _NORMALISATIONS.get(channels, [])
            mean, std = default.normalisation
            values = [(mean, std), *((mean if spec.mean else one, std if spec.std else two) for one, two in pairs)]
        elif field == "weights":
            values = [default.weights, *(() if spec.weights else self.model.weight_sets)]
        else:
            fixed = self.is_given(field) or (field == "bgr" and channels == 1)
            values = [getattr(default, field), *(() if fixed else (True, False))]
        return [replace(current, **{field: value}) for value in dict.fromkeys(values)]

    def _sizes(self) -> list[Size]:
        default = self.default.size
        if self.spec.size or self.spec.shorter_side or not self.model.resizable:
            return [default]
        sides = [side for side in _SIDES if side < max(default) or self.spec.is_function]
        return list(dict.fromkeys([default, *filter(None, [self.image_size]), *((side, side) for side in sides)]))

    def _usual_framing(self, size: Size) -> Framing | None:
        """Images that were trained on at their own size were hardly cropped."""
        chosen = self.spec.size or size != self.model.factory.input_shape[1:]
        own = Framing() if chosen and size == self.image_size else self.model.framing
        return (
            self._given(own or Framing())
            if own or self.spec.resize or self.spec.crop or self.spec.interpolation
            else None
        )

    def _given(self, framing: Framing) -> Framing:
        spec, interpolation = self.spec, self.spec.interpolation or framing.interpolation
        if side := spec.shorter_side:  # timm rounds size / crop down
            return Framing("center", min(1, max(self.model.factory.input_shape[1:]) / (side + 1e-6)), interpolation)
        crop = spec.crop or (1.0 if spec.resize == "squash" else framing.crop)
        return Framing(spec.resize or ("center" if spec.crop else framing.mode), crop, interpolation)


@dataclass(frozen=True)
class Finding:
    """The convention that fits, and for each field the others that fit as well."""

    candidates: Candidates
    races: Mapping[str, Race]
    """The race that decided each field that was tried."""
    convention: Convention
    rivals: Mapping[str, Sequence[Convention]]

    @classmethod
    def search(cls, candidates: Candidates, race: Race, on_rotated: Race | None) -> "Finding":
        """Settle one field after another, until none changes."""
        current, rivals = candidates.default, {}
        trusted = candidates.model.configured and race.accuracy(current) >= _FITS_ITS_CONFIG
        fields = ["weights"] if trusted else ["size", "framing", "normalisation", "weights", "bgr"]
        races = ({"exif": on_rotated} if on_rotated else {}) | dict.fromkeys(fields, race)
        for number in range(_PASSES):
            before = current
            for field, own in races.items():
                if field == "size" and not number:
                    current = race.run(list(candidates.first_round(current)))[0]
                current, *rivals[field] = own.run(candidates.varied(current, field))
            if current == before:
                break
        return cls(candidates, races, current, rivals)

    def check_is_clear(self) -> None:
        """Raise `InputError` if a default is beaten, but by several values that give different answers."""
        for field in filter(self._departs, self.rivals):
            unlike = [
                one
                for one in self.rivals[field]
                if self.races[field].disagreement(self.convention, one) > _MOST_DISAGREEMENT
            ]
            if unlike:
                values = "; ".join(dict.fromkeys(self._value(one, field) for one in (self.convention, *unlike)))
                raise InputError(f"the images do not show the model's {TITLES[field]}. Give one of these: {values}.")

    def doubts(self, race: Race) -> Iterator[str]:
        """Yield a note for each given option under which the model does far worse than under a usual value."""
        if (right := race.accuracy(self.convention)) > 1 - _FAR_BETTER:
            return
        free = replace(self.candidates, spec=self.candidates.spec.model_copy(update=_UNSET))
        for field in filter(self.candidates.is_given, ("size", "normalisation", "bgr")):
            best = race.run([self.convention, *free.varied(self.convention, field)])[0]
            if (better := race.accuracy(best)) > right + _FAR_BETTER:
                yield (
                    f"check the given {TITLES[field]}: the model gets {right:.0%} of its training images right, but "
                    f"{better:.0%} with {self._value(best, field)}."
                )

    def describe(self) -> dict[str, str]:
        """Return each field's value and its source, by its title."""
        return {
            title: f"{self._value(self.convention, field)} ({self._source(field)})" for field, title in TITLES.items()
        }

    def options(self) -> dict[str, Any]:
        """Return the options that a later request needs in order to run the model in the same way."""
        fields = [one for one in TITLES if one != "weights" and (self._departs(one) or self.candidates.is_given(one))]
        pairs = (pair for field in fields for pair in _options(self.convention, field).items())
        return {key: value for key, value in pairs if value is not None}

    def _departs(self, field: str) -> bool:
        return bool(getattr(self.convention, field) != getattr(self.candidates.default, field))

    def _source(self, field: str) -> str:
        candidates, race = self.candidates, self.races.get(field)
        if self._departs(field) and race:
            default = {
                name: getattr(candidates.default, name) for name in {field, "framing" if field == "size" else field}
            }
            usual = replace(self.convention, **default)
            try:
                lead = race.accuracy(usual) < race.accuracy(self.convention)
                comparison = f"against {race.accuracy(usual):.0%}" if lead else "and by wider margins than"
                against = f", {comparison} with {self._value(usual, field)}"
            except CannotRun:
                against = ""
            ties = dict.fromkeys(self._value(one, field) for one in self.rivals[field][:2])
            ties.pop(self._value(self.convention, field), None)
            tie = f"; {' or '.join(ties)} fits about as well" if ties else ""
            return f"found on the training images: {race.accuracy(self.convention):.0%} right{against}{tie}"
        if candidates.is_given(field):
            return "given"
        if candidates.model.configured and field in ("size", "framing", "normalisation"):
            return "from the model's files"
        tried = race and len({getattr(one, field) for one in candidates.varied(self.convention, field)}) > 1
        return "the default; no other fits clearly better" if tried else "the default"

    def _value(self, one: Convention, field: str) -> str:
        mean, std = (" ".join(f"{value:.4g}" for value in values) for values in one.normalisation)
        kind = "averaged" if is_averaged(one.weights) else "plain"
        return {
            "weights": f"{one.weights}, {kind}" if len(self.candidates.model.weight_sets) > 1 else "the only set",
            "size": "{}x{}".format(*one.size),
            "framing": one.framing.describe(one.size) if one.framing else "as its image processor does",
            "normalisation": f"mean {mean}, std {std}",
            "exif": "applied" if one.exif else "ignored",
            "bgr": "grey" if self.candidates.model.factory.input_shape[0] == 1 else "BGR" if one.bgr else "RGB",
        }[field]


def _options(one: Convention, field: str) -> dict[str, Any]:
    """Return the keys of `scenario.model` for a field, with their values in this convention."""
    if field == "framing":
        values = (one.framing.mode, one.framing.crop, one.framing.interpolation) if one.framing else (None,) * 3
        return dict(zip(("resize", "crop", "interpolation"), values, strict=True))
    if field == "normalisation":
        return dict(zip(("mean", "std"), map(list, one.normalisation), strict=True))
    return {"input_size": list(one.size)} if field == "size" else {field: getattr(one, field)}
