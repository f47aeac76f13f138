"""The model that steering or a search puts forward, before it gets its verdict."""

from dataclasses import dataclass, field

from lethe_ray.deletion.reading import Reading
from lethe_ray.storage.records import Metrics, Value


@dataclass(frozen=True)
class Proposal:
    reading: Reading
    weights: bytes
    method: str
    options: dict[str, Value]
    record: str
    before: Metrics
    after: Metrics
    test_images: list[str]
    warnings: list[str] = field(default_factory=list)
    repaired: frozenset[int] = frozenset()
    """The indices of the earlier requests whose images it was made to forget again."""
    passes: float | None = None


@dataclass(frozen=True)
class NoModel:
    before: Metrics
    causes: list[str]
