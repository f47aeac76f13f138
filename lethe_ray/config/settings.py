"""The typed sections of a sweep file, other than the scenario's and the methods' own options."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from lethe_ray.errors import BadValue
from lethe_ray.options import Count, Integer, Number, Options, Seed
from lethe_ray.storage.records import Direction

DEFAULT_TRIALS = 30
MAX_TRIALS = 10_000


class Bounds(Options):
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.min is None and self.max is None:
            raise BadValue((), "sets no limit. Give `min`, `max` or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise BadValue((), "min is above max. Swap them.")
        return self


class Search(Options):
    sampler: Literal["tpe", "nsga2", "random", "grid"] = "tpe"
    trials: Annotated[Integer, Field(ge=1, le=MAX_TRIALS)] | None = None
    """The number of trials per method. The default is the whole of a grid, and otherwise `DEFAULT_TRIALS`."""
    objectives: Annotated[dict[str, Direction], Field(min_length=1)] | None = None
    require: dict[str, Bounds] = {}
    start_from: Annotated[list[str], Field(max_length=20)] = []
    """The names of earlier sweeps in the same storage, whose best trials are tried first."""


class Seeds(Options):
    search: list[Seed] = Field(default=[0], min_length=1, max_length=100)
    final: list[Seed] = Field(default=[1, 2, 3], max_length=100)

    @model_validator(mode="after")
    def _all_different(self) -> Self:
        for name, seeds in (("search", self.search), ("final", self.final)):
            if len(set(seeds)) < len(seeds):
                raise BadValue((name,), "repeats a seed. List each once.")
        if shared := sorted(set(self.search) & set(self.final)):
            problem = f"seed {shared[0]} is in both search {self.search} and final {self.final}."
            raise BadValue((), f"{problem} Winners are confirmed on fresh seeds, so choose different ones.")
        return self


class Resources(Options):
    """The `resources` section. GPUs and cores are per worker, and `None` stands for `auto`."""

    gpus_per_trial: Annotated[Number, Field(ge=0)] | None = None
    cpus_per_trial: Count = 1
    workers_per_trial: Count = 1
    runner: Literal["auto", "actor", "train", "local"] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool | None = None

    @field_validator("gpus_per_trial", "compile", mode="before")
    @classmethod
    def _auto(cls, given: Any) -> Any:
        return None if given == "auto" else given

    @model_validator(mode="after")
    def _supported(self) -> Self:
        if self.workers_per_trial > 1 and self.runner in ("actor", "local"):
            one = "an actor" if self.runner == "actor" else "this process"
            raise BadValue(("runner",), f"{one} is one worker. Use train or auto, or lower workers_per_trial.")
        if self.gpus_per_trial and self.gpus_per_trial > 1:
            problem = "asks for more GPUs than exist for one worker. Use 1, and raise workers_per_trial for more."
            raise BadValue(("gpus_per_trial",), problem)
        if self.gpus_per_trial and self.gpus_per_trial < 0.01:
            raise BadValue(("gpus_per_trial",), "is too small a share of a GPU. Use 0, or 0.01 or more.")
        return self


class Settings(Options):
    name: str | None = None
    storage: str = Field("runs", min_length=1)
    scenario: dict[str, Any]
    matrix: dict[str, Annotated[list[Any], Field(min_length=1)]] | None = None
    methods: dict[str, dict[str, Any] | None] = Field(min_length=1, max_length=100)
    metrics: Annotated[dict[str, Any], Field(max_length=20)] | None = None
    search: Search = Search()
    seeds: Seeds = Seeds()
    resources: Resources = Resources()
