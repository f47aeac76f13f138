"""`Results`: a sweep's tables, and the way to its models, their logits and their images."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from lethe_ray.errors import InputError, suggest
from lethe_ray.lazy import Tensor, nn, torch
from lethe_ray.tuning.results import open_sweep

if TYPE_CHECKING:
    import pandas as pd

    from lethe_ray.scenarios.base import Rows
    from lethe_ray.tuning.reopen import Reopened

Part = Literal["forget", "retain", "held_out"]


@dataclass(frozen=True)
class Results:
    """The tables of a sweep. Its methods read the sweep's data again, and raise `InputError` if that has changed.

    In each method, `seed` is a final seed and defaults to the first. `scenario` is a label of the matrix.
    """

    trials: pd.DataFrame
    """A row for each run, as in `trials.csv`."""
    summary: pd.DataFrame
    """A row for each scenario and method, as in `summary.csv`."""
    location: str
    """The sweep's folder, which `load_results` accepts."""
    problems: list[str]
    """The reasons why methods have no usable result. The list is empty if every method has one."""
    _html: str = field(default="", repr=False, compare=False)
    _opened: dict[str | None, Reopened] = field(default_factory=dict, repr=False, compare=False)

    def model(self, method: str, *, seed: int | None = None, scenario: str | None = None) -> nn.Module:
        """Return a method's winner or a reference model, on the CPU and in evaluation mode. It takes `inputs`."""
        opened = self._open(scenario)
        manifest = opened.results.manifest
        if method not in (known := [*manifest.roles.names, *(entry.label for entry in manifest.methods)]):
            raise InputError(f"the sweep has no method or reference model {method}. {suggest(method, known)}")
        return opened.model(method, _checked(seed, opened)).cpu()

    def logits(
        self, method: str, part: Part = "held_out", *, seed: int | None = None, scenario: str | None = None
    ) -> Tensor:
        """Return a model's logits on one part, with a row for each image in the order of `split`."""
        from lethe_ray.training.loop import outputs

        opened, model = self._open(scenario), self.model(method, seed=seed, scenario=scenario)
        batches = opened.scenario.model_inputs(_rows(part, seed, opened), opened.cache, opened.runtime)
        return outputs(model.to(opened.runtime.device), batches)

    def inputs(self, part: Part = "held_out", *, seed: int | None = None, scenario: str | None = None) -> Tensor:
        """Return one part's images as the models take them: floats from 0 to 1, in the order of `split`."""
        opened = self._open(scenario)
        batches = opened.scenario.model_inputs(_rows(part, seed, opened), opened.cache, opened.runtime)
        return torch.cat([batch.cpu() for batch in batches])

    def split(self, *, seed: int | None = None, scenario: str | None = None) -> pd.DataFrame:
        """Return a row for each image: its `part`, its `image` id in the source, its `label` and its `class_name`."""
        import pandas as pd

        opened, rows = self._open(scenario), []
        dataset = opened.scenario.dataset
        for part, (source, indices) in opened.scenario.rows(_checked(seed, opened), opened.split).items():
            images = getattr(dataset, source)
            rows += [(part, images.ids[row], images.labels[row]) for row in indices]
        table = pd.DataFrame(rows, columns=["part", "image", "label"])
        return table.assign(class_name=[dataset.class_names[label] for label in table.label])

    def _repr_html_(self) -> str | None:
        return self._html or None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": {}}

    def _open(self, scenario: str | None) -> Reopened:
        from lethe_ray.training.runtime import WorkerRuntime  # these import torch
        from lethe_ray.tuning.reopen import Reopened, chosen_scenarios

        if scenario not in self._opened:
            folder, results = open_sweep(self.location)
            entries = chosen_scenarios("scenario", [] if scenario is None else [scenario], results.manifest)
            if len(entries) > 1:
                labels = "; ".join(entry.label for entry in entries)
                raise InputError(f"the sweep has several scenarios. Give one of these as `scenario`: {labels}")
            self._opened[scenario] = Reopened(folder, results, entries[0], WorkerRuntime.on_best_device())
        return self._opened[scenario]


def _checked(seed: int | None, opened: Reopened) -> int:
    if seed is not None and seed not in opened.seeds:
        raise InputError(f"seed {seed} is not among those that the sweep reports. Use one of {opened.seeds}.")
    return opened.seeds[0] if seed is None else int(seed)


def _rows(part: Part, seed: int | None, opened: Reopened) -> Rows:
    parts = opened.scenario.rows(_checked(seed, opened), opened.split)
    if part not in parts:
        raise InputError(f"there is no part {part}. {suggest(part, parts)}")
    if not len(parts[part].indices):
        raise InputError(f"this scenario has no image in {part}.")
    return parts[part]
