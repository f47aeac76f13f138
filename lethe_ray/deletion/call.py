"""`lethe_ray.unlearn`: a deletion request from Python's objects, in the calling process."""

import io
import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

import torch
from torch.utils.data import Dataset

from lethe_ray.config.matrix import ONLY_SCENARIO, MatrixCell
from lethe_ray.data.torch_datasets import seeded
from lethe_ray.deletion.out_folder import MODEL, OutFolder
from lethe_ray.deletion.request import DeletionRequest
from lethe_ray.deletion.search import Search
from lethe_ray.errors import under
from lethe_ray.executors.resources import Node
from lethe_ray.models.from_module import STATE_DICT, Module, copy_of
from lethe_ray.report.console import logging_to, make_console
from lethe_ray.report.notebook import one_output
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.in_memory import InMemorySpec
from lethe_ray.storage import local_path


@dataclass(frozen=True)
class Unlearned(Generic[Module]):
    """The result of `unlearn`.

    Attributes:
        model: A copy of the given model with the new weights, or `None` if no trial was good enough.
        verdict: `not_forgotten` if there is no model or the images still stand out, and otherwise `inconclusive`.
        before: The metrics of the given model, on the half of `unseen` that ranked no trial.
        after: Those of the new model, or none.
        summary: The findings and warnings, as sentences.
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
    retain: Dataset[Any],
    unseen: Dataset[Any],
    out: str | os.PathLike[str] | None = None,
    *,
    trials: int = 8,
    max_accuracy_drop: float = 2.0,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    quiet: bool = False,
) -> Unlearned[Module]:
    """Make a copy of a trained classifier forget some of its training data, as `lethe-ray unlearn` does.

    Args:
        model: Any network that gives logits. It is not changed.
        forget: The training items to forget, as (input, label), with the transform that you evaluate with.
        retain: All the other training items.
        unseen: Items that the model never saw. One half ranks the trials, and the other confirms the winner.
        out: A folder for the weights, the receipt and the report, from which the same call resumes. Without one, no
            file is left behind.
        trials: The number of trials of each method.
        max_accuracy_drop: The points of accuracy on `unseen` that may be lost.
        overrides: Values of the sweep to replace, as with `--set`: `{"methods.salun": None}`, for example.
        quiet: Print nothing. Messages still go to the `lethe_ray` logger.

    Returns:
        The new model, its metrics and its receipt.

    Raises:
        InputError: The model or the data cannot be used, or do not fit each other. Nothing has been trained.
        SweepError: The run cannot go on.
    """
    with ExitStack() as stack:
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
        search = Search(folder, {"from_python": True}, trials, max_accuracy_drop, changes, resources)
        (out_folder := OutFolder(folder)).check_free([])
        with (raw := search.without_methods()).with_source_location(), under("scenario"):
            spec = InMemorySpec.parse(raw.values["scenario"])
        spec, inputs = (
            spec.holding(model, {"forget": forget, "retain": retain, "unseen": unseen}),
            InputCache(download=False),
        )
        request = DeletionRequest(search, MatrixCell(ONLY_SCENARIO, spec, raw), spec.prepare(inputs), inputs)
        outcome = request.carry_out(quiet=quiet)
        assert outcome is not None
        verdict, receipt, new = outcome.verdict, outcome.receipt, None
        if receipt:
            weights = torch.load(io.BytesIO((out_folder.root / MODEL).read(STATE_DICT)), weights_only=True)
            (new := copy_of(model)).load_state_dict(weights)
            new.zero_grad()  # the given model's gradients may stem from the forgotten items
        if out is not None:
            out_folder.log_paths(exported=receipt is not None)
    after, summary = dict(receipt.after) if receipt else {}, verdict.sentences + outcome.warnings
    return Unlearned(new, verdict.word, dict(verdict.before), after, summary, receipt.model_dump() if receipt else None)
