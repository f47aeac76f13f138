"""What a job tells the driver."""

from dataclasses import dataclass

from lethe_ray.records import Curves

OUR_CONNECTION = "LETHE_RAY_CONNECTED"
"""A variable by which a job knows that the connection to Ray ends with the sweep."""


@dataclass(frozen=True)
class News:
    """It travels as one object because Tune would flatten the curves' names."""

    epochs: int = 0
    curves: Curves | None = None
    note: str | None = None
    """For the user."""
    group: str | None = None
    """The placement group of Ray Train workers that have just begun."""
    error: str | None = None
    """Why the job failed. The others go on."""
    fault: str | None = None
    """Why the storage cannot be used. The sweep stops."""
    unfit: str | None = None
    """Why the worker failed its self-test. The sweep stops."""
