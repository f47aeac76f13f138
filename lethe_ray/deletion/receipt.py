"""`receipt.json`: what was forgotten, from which weights, how, and with what result."""

from typing import Any

from lethe_ray.storage.records import FrozenModel, Value, VersionedModel

STATEMENT = "This is approximate unlearning. The figures are evidence that data was forgotten, not a guarantee."


class ForgottenFile(FrozenModel):
    path: str
    sha256: str
    copy_of: str | None = None
    """The listed file with the same bytes, if this one was not listed."""


class Receipt(VersionedModel):
    statement: str = STATEMENT
    created: str
    versions: dict[str, str]
    request: str
    """A key made from the weights, the images and the list."""
    weights_before: dict[str, str]
    weights_after: dict[str, str]
    """SHA-256 by file name."""
    forgotten: list[ForgottenFile]
    never_trained_on: list[str]
    forgotten_earlier: int
    method: str
    options: dict[str, Value]
    record: str
    sweep: dict[str, Any]
    test_images: list[str]
    before: dict[str, float]
    after: dict[str, float]
    """Like `before`, measured with `test_images`."""
    warnings: list[str]
