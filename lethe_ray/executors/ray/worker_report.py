"""The message that a worker sends to the driver about a job."""

from dataclasses import dataclass

from lethe_ray.storage.records import Curves


@dataclass(frozen=True)
class WorkerReport:
    """A job's progress or outcome. It is sent as one object, because Tune would flatten the curves' names."""

    epochs: int = 0
    curves: Curves | None = None
    messages: tuple[tuple[int, str], ...] = ()
    """The level and text of what the worker has logged since its last report."""
    begun: bool = False
    """Whether Ray Train workers have just taken the job."""
    error: str | None = None
    """The traceback if the job failed, which does not stop other jobs."""
    fatal: Exception | None = None
    """A fault of the storage or a failed self-test, which stops the sweep."""
