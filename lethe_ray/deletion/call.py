"""`lethe_ray.unlearn`: a deletion request from Python's objects, in the calling process."""

import io
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

import torch
from torch.utils.data import Dataset

from lethe_ray.config.matrix import ONLY_SCENARIO, MatrixCell
from lethe_ray.data.torch_datasets import seeded
from lethe_ray.deletion.out_folder import OutFolder
from lethe_ray.deletion.request import DeletionRequest
from lethe_ray.deletion.search import Search
from lethe_ray.deletion.signing import private_key
from lethe_ray.deletion.terms import Terms
from lethe_ray.errors import InputError, SweepError, under
from lethe_ray.executors.resources import Node
from lethe_ray.models.from_module import STATE_DICT, Module, copy_of
from lethe_ray.report.console import logging_to, make_console
from lethe_ray.report.notebook import one_output
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.in_memory import InMemorySpec
from lethe_ray.storage import local_path
from lethe_ray.storage.receipts import MODEL

_FLAGS = re.compile(r"--(strict|budget|subject|sign|trials|max-accuracy-drop|set|out)\b")


@dataclass(frozen=True)
class Unlearned(Generic[Module]):
    """The result of `unlearn`.

    Attributes:
        verdict: `forgotten`, `not_forgotten` or `inconclusive`.
        model: A copy of the given model with the new weights, or `None` if none is exported.
        before: The metrics of the given model, on the half of `unseen` that did not steer.
        after: Those of the new model, or none.
        summary: The verdict, its evidence and the warnings, as sentences.
        receipt: The content of `receipt.json`, or `None` if there is no model.
    """

    model: Module | None = field(repr=False)
    verdict: str
    before: dict[str, float]
    after: dict[str, float]
    summary: list[str]
    receipt: dict[str, Any] | None = field(repr=False)


def unlearn(
    model: Module,
    forget: Dataset[Any],
    retain: Dataset[Any] | None,
    unseen: Dataset[Any] | None,
    out: str | os.PathLike[str] | None = None,
    *,
    strict: bool = False,
    budget: float | None = None,
    subject: str | None = None,
    sign: str | os.PathLike[str] | None = None,
    retained_sample: bool = False,
    keep_classes: bool = False,
    trials: int | None = None,
    max_accuracy_drop: float = 2.0,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    quiet: bool = False,
) -> Unlearned[Module]:
    """Make a copy of a trained classifier forget some of its training data, as `lethe-ray unlearn` does.

    Args:
        model: Any network that gives logits. It is not changed.
        forget: The training items to forget, as (input, label), with the transform that you evaluate with.
        retain: All the other training items, or `None` if they are gone.
        unseen: Items that the model never saw. One half steers, and the other judges. Whole classes can do without.
        out: A folder for the weights, the receipt and the report. Without one, no file is left behind.
        strict: Return a model only if the verdict is `forgotten`.
        budget: The most training, in passes over `forget` and `retain`. The default is 10.
        subject: A ticket or a name, for the receipt and the report.
        sign: The PEM file of an Ed25519 key, with which the receipt in `out` is signed.
        retained_sample: Whether `retain` has only some of the retained items.
        keep_classes: Forget no class whole, even if `retain` has no item of it.
        trials: Search in place of steering, with this many trials of each method.
        max_accuracy_drop: The points of accuracy on `unseen` that may be lost.
        overrides: Values of the sweep to replace, as with `--set`: `{"methods.qmul": None}`, for example.
        quiet: Print nothing. Messages still go to the `lethe_ray` logger.

    Returns:
        The verdict, the new model, its metrics and its receipt.

    Raises:
        InputError: The model or the data cannot be used, or do not fit each other. Nothing has been trained.
        SweepError: The run cannot go on.
    """
    with ExitStack() as stack:
        stack.enter_context(_naming_arguments())
        if sign is not None and out is None:
            raise InputError("sign: the signature is a file beside the receipt. Give a folder as out.")
        terms = Terms(budget, strict, subject, None if sign is None else private_key(os.fspath(sign)))
        stack.enter_context(seeded(0))
        stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count())))
        stack.enter_context(torch.enable_grad())
        if not quiet:
            stack.enter_context(one_output())
            stack.enter_context(logging_to(make_console()))
        folder = local_path(
            os.fspath(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out), Path.cwd()
        )
        resources = {"runner": "local", "cpus_per_trial": min(torch.get_num_threads(), int(Node.here().cpus))}
        changes = (
            overrides if isinstance(overrides, Mapping) else [overrides] if isinstance(overrides, str) else [*overrides]
        )
        scenario = {"from_python": True, "retained_sample": retained_sample, "keep_classes": keep_classes}
        scenario = {name: True for name, given in scenario.items() if given}
        terms.check_fits(search := Search(folder, scenario, trials, max_accuracy_drop, changes, resources))
        (out_folder := OutFolder(folder)).check_free([])
        with (raw := search.without_methods()).with_source_location(), under("scenario"):
            spec = InMemorySpec.parse(raw.values["scenario"])
        spec, inputs = (
            spec.holding(model, {"forget": forget, "retain": retain, "unseen": unseen}),
            InputCache(download=False),
        )
        request = DeletionRequest(search, terms, MatrixCell(ONLY_SCENARIO, spec, raw), spec.scenario(inputs), inputs)
        outcome, new = request.carry_out(quiet=quiet), None
        receipt = outcome.receipt
        if receipt:
            weights = torch.load(io.BytesIO((out_folder.root / MODEL).read(STATE_DICT)), weights_only=True)
            (new := copy_of(model)).load_state_dict(weights)
            new.zero_grad()  # the given model's gradients may stem from the forgotten items
        if out is not None:
            out_folder.log_paths(exported=receipt is not None)
    after, content = (dict(receipt.after), receipt.content()) if receipt else ({}, None)
    summary = list(map(_with_arguments, outcome.sentences))
    return Unlearned(new, outcome.verdict.word, dict(outcome.before), after, summary, content)


@contextmanager
def _naming_arguments() -> Iterator[None]:
    try:
        yield
    except (InputError, SweepError) as error:
        if len(error.args) == 1:
            error.args = (_with_arguments(str(error)),)
        raise


def _with_arguments(text: str) -> str:
    """Name this function's arguments in place of the command's flags."""
    return _FLAGS.sub(lambda flag: "overrides" if flag[1] == "set" else flag[1].replace("-", "_"), text)
