"""What a job tells the driver."""

from dataclasses import dataclass

from lethe_ray.records import Curves


@dataclass(frozen=True)
class News:
    """It travels as one object because Tune would flatten the curves' names."""

    epochs: int = 0
    curves: Curves | None = None
    error: str | None = None
