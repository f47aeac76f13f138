"""Checks that a method keeps the rules on which a sweep relies, by running it on a very small problem."""

import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, get_args, get_origin

import numpy as np

from lethe_ray.errors import BadValue, InputError
from lethe_ray.methods.method_type import method_base_of
from lethe_ray.methods.one_shot.base import OneShotMethod, later_options_of
from lethe_ray.options import Options
from lethe_ray.scenarios.base import InputCache, ScenarioSpec
from lethe_ray.scenarios.continual.scenario import Continual
from lethe_ray.scenarios.continual.spec import ContinualSpec
from lethe_ray.scenarios.one_shot.scenario import OneShot
from lethe_ray.scenarios.one_shot.spec import OneShotSpec
from lethe_ray.scenarios.unlearning import UNCHANGED
from lethe_ray.storage import Folder
from lethe_ray.storage.records import Metrics, Value
from lethe_ray.storage.references import ReferenceCache
from lethe_ray.training.runtime import WorkerCache, WorkerRuntime

_VIT = {"img_size": 10, "patch_size": 2, "in_chans": 1, "embed_dim": 16, "depth": 1, "num_heads": 2, "mlp_ratio": 1}
_COMMON = {
    "data": {"name": "digits", "train_size": 200, "test_size": 50},
    "training": {"optimizer": "adamw", "lr": 0.01, "epochs": 30, "batch_size": 32},
}
_SCENARIOS: dict[type[ScenarioSpec], dict[str, Any]] = {
    OneShotSpec: {"model": {"name": "vit_tiny_patch16_224", "args": _VIT}, "forget": {"fraction": 0.2}},
    ContinualSpec: {"type": "continual", "tasks": [{"learn": [0, 1, 2]}, {"suppress": [1]}, {"learn": [3, 4]}]},
}
_REQUEST_LAST = [{"learn": [0, 1]}, {"suppress": [1]}]


class _Broken(Exception):
    """The method breaks a rule, and the message says how."""


@dataclass
class _Run:
    weights: bytes
    caveats: list[str]
    checkpoints: list[bytes]


class _Harness:
    """A method with a tiny scenario to run it on. `changes` override keys of the scenario."""

    def __init__(self, method: Options, kind: type[ScenarioSpec], cache: ReferenceCache, **changes: Any) -> None:
        self.method = method
        self.kind = kind
        self.cache = cache
        spec, inputs = kind.parse(_COMMON | _SCENARIOS[kind] | changes), InputCache(download=False)
        spec.method_check(inputs)(method)
        scenario = spec.prepare(inputs)
        assert isinstance(scenario, OneShot | Continual)
        self.scenario = scenario

    @cached_property
    def measured(self) -> dict[str, Metrics]:
        for reference in self.scenario.references(0):
            if self.cache.entry(reference.key) is None:
                self.scenario.train_reference(reference.name, 0, self.cache, WorkerRuntime())
        outcomes = self.scenario.measure_references(0, "validation", self.cache, WorkerRuntime())
        return {name: outcome.metrics for name, outcome in outcomes.items()}

    def run(self, checkpoint: bytes | None = None, kept: WorkerCache | None = None) -> _Run:
        saved: list[bytes] = []
        runtime = WorkerRuntime(
            on_epoch=lambda epochs, curves, make: saved.append(make()),
            checkpoint=checkpoint,
            cache=kept or WorkerCache(),
        )
        outcome = self.scenario.run(self.method, 0, "validation", self.measured, self.cache, runtime)
        if outcome.status != "ok":
            raise _Broken(f"It diverged: {outcome.error}. Try it with gentler options.")
        assert outcome.weights
        return _Run(outcome.weights(), outcome.caveats, saved)

    def run_on(self, **changes: Any) -> _Run:
        return _Harness(self.method, self.kind, self.cache, **changes).run()


def findings(method: type[Options], options: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Yield each rule with how it is broken, or `None`. Raise `InputError` if the method cannot be tried at all."""
    with tempfile.TemporaryDirectory(prefix="lethe-check-") as scratch:
        try:
            kind = OneShotSpec if method_base_of(method) is OneShotMethod else ContinualSpec
            harness = _Harness(method.parse(options), kind, ReferenceCache(Folder.at(scratch)))
        except BadValue as error:
            raise InputError(f"{getattr(method, '__name__', method)}: {error}") from error
        runs: list[_Run] = []
        yield "it runs, leaves the data alone, and can be exported", _problem(lambda: runs.append(harness.run()))
        if runs:
            declared = {"its later_options leave the first fit alone": _branches} if later_options_of(method) else {}
            for rule, check in (_RULES | _RULES_BY_SCENARIO[kind] | declared).items():
                yield rule, _problem(partial(check, harness, runs[0]))


def _problem(check: Callable[[], object]) -> str | None:
    try:
        check()
    except _Broken as error:
        return str(error)
    except (Exception, SystemExit):
        return f"It raised an error.\n{traceback.format_exc().rstrip()}"
    return None


def _options_survive(harness: _Harness, first: _Run) -> None:
    stored = harness.method.model_dump()
    if type(harness.method).parse(stored).model_dump() != stored:
        raise _Broken("They change when they are read again. Let validators only check.")


def _repeats(harness: _Harness, first: _Run) -> None:
    if harness.run().weights != first.weights:
        raise _Broken("Two runs differ. Draw from the global generators or `context.seed`, and keep no global state.")


def _resumes(harness: _Harness, first: _Run) -> None:
    count = len(first.checkpoints)
    for index in sorted({count * quarter // 4 for quarter in range(4)} | {count - 1}) if count else ():
        if harness.run(first.checkpoints[index]).weights != first.weights:
            raise _Broken(
                f"From checkpoint {index + 1} of {count} its result differs. Call `context.reseed` before a draw "
                "between two fits, keep no state across epochs in a loss, and keep a learner's state in `parts`."
            )


def _branches(harness: _Harness, first: _Run) -> None:
    """Change each of the later options in turn, and branch from the unchanged method."""
    method, stored = type(harness.method), harness.method.model_dump()
    for name in later_options_of(method):
        others = []
        for changed in _other_values(stored[name], method.model_fields[name].annotation):
            with suppress(BadValue):
                others.append((changed, _Harness(method.parse(stored | {name: changed}), harness.kind, harness.cache)))
        if not others:
            raise _Broken(f"No other value of {name} could be tried. Give it a number or a choice with room to change.")
        for changed, other in others:
            harness.run(kept=(kept := WorkerCache()))
            if other.run(kept=kept).weights != other.run().weights:
                raise _Broken(
                    f"With {name} = {changed}, a branch and a run of its own differ. Take {name} out of them."
                )


def _other_values(value: Value, annotation: Any) -> list[Value]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, value - 1] if isinstance(value, int) else [value / 2 or 0.1]
    if isinstance(value, list):
        return [value[:-1]] if value else []
    choices = [
        one for part in (annotation, *get_args(annotation)) if get_origin(part) is Literal for one in get_args(part)
    ]
    return [one for one in choices if one != value]


def _acts(harness: _Harness, first: _Run) -> None:
    if UNCHANGED in first.caveats:
        raise _Broken("The weights are still the Original's. Change the model that it is given, in place.")


def _deletes(harness: _Harness, first: _Run) -> None:
    train = harness.scenario.dataset.train
    pixels = train.pixels[np.flatnonzero(train.labels == 1)]
    forms = [image.tobytes() for images in (pixels, pixels / np.float32(255)) for image in images]
    if any(form in first.checkpoints[-1] for form in forms):
        raise _Broken("Its state still holds an image of the suppressed class. Delete those in `discard`.")


_Check = Callable[[_Harness, _Run], object]
_RULES: dict[str, _Check] = {
    "its options survive a record": _options_survive,
    "one seed gives one result": _repeats,
    "it goes on from a checkpoint": _resumes,
}
_RULES_BY_SCENARIO: dict[type[ScenarioSpec], dict[str, _Check]] = {
    OneShotSpec: {
        "it changes the model": _acts,
        "it runs on a forget set of one image": lambda harness, _: harness.run_on(forget={"fraction": 0.005}),
        "it runs on a whole class": lambda harness, _: harness.run_on(forget={"classes": [3]}),
    },
    ContinualSpec: {
        "a request deletes the class's images": _deletes,
        "it runs when a request comes last": lambda harness, _: harness.run_on(tasks=_REQUEST_LAST),
    },
}
