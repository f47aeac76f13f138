"""`receipt.json`: what a deletion request forgot, from which weights, how, and with what verdict."""

import hashlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from lethe_ray.storage.records import FrozenModel, Value, VersionedModel

MODEL, RECEIPT = "model", "receipt.json"
STATEMENT = "This is approximate unlearning. The figures are evidence that data was forgotten, not a guarantee."
EXACT_STATEMENT = (
    "This is exact unlearning: the model equals one that is fitted on the retained images alone. That assumes that its "
    "backbone never learned from the deleted images."
)
FORGOTTEN, NOT_FORGOTTEN, INCONCLUSIVE = "forgotten", "not_forgotten", "inconclusive"
Outcome = Literal["passed", "too_high", "too_low", "open"]


class Check(FrozenModel):
    """One test of a verdict: a figure of the listed images against that of unseen ones. All values are in points."""

    name: str
    listed: float
    unseen: float
    error: float
    """The standard error of the difference."""
    low: float
    high: float
    """The 90% interval of the difference."""
    margin: float | None
    """The interval must lie within this margin. A test without one passes unless the difference is significant."""
    outcome: Outcome

    @property
    def difference(self) -> float:
        return self.listed - self.unseen

    @property
    def failed(self) -> bool:
        return self.outcome in ("too_high", "too_low")


class EarlierRequest(FrozenModel):
    """How the images of an earlier request stand in the new model."""

    number: int
    files: int
    measured: int
    """How many of its training files are still there. Nothing is known about the others."""
    tests: list[Check] = []
    repaired: bool = False

    @property
    def came_back(self) -> bool:
        return any(check.failed for check in self.tests)


class Histogram(FrozenModel):
    """The percentage of listed and of unseen images by the score of their own label, in the bins between `edges`."""

    edges: list[float]
    listed: list[float]
    unseen: list[float]


class ForgottenFile(FrozenModel):
    path: str
    sha256: str
    copy_of: str | None = None
    """The listed file with the same bytes, if this one was not listed."""


class RetainedSet(FrozenModel):
    count: int
    sha256: str
    """The hash of `retained.sha256`, which lists each retained file with its own hash."""


class Exactness(FrozenModel):
    """What the receipt of an exact model has in place of tests."""

    action: Literal["fit", "add", "unlearn"]
    backbone: str
    backbone_sha256: str
    """The hash of every tensor outside the head."""
    classes: list[str]
    ridge: float
    """The λ of the head, which follows from the retained images alone."""
    added: int = 0
    readmitted: list[str] = []
    """The hashes of added images that an earlier request had deleted."""
    private: dict[str, str]
    """The SHA-256 of each file in `private/`."""


class Findings(FrozenModel):
    """What the tests found, whether or not a model is exported."""

    tests: list[Check] = []
    tests_before: list[Check] = []
    compared_with: int = 0
    """The number of unseen images in the tests."""
    doubts: dict[str, str] = {}
    """By name, each reason why passed tests would not be enough."""
    earlier: list[EarlierRequest] = []
    not_tested: list[str] = []
    histograms: dict[str, Histogram] = {}


class Receipt(VersionedModel, Findings):
    """The receipts of the first release have only the fields that lack a default, and `statement`."""

    verdict: str | None = None
    subject: str | None = None
    statement: str = STATEMENT
    created: str
    reissued: str | None = None
    """When it last got another subject, an audit's results or a signature."""
    seconds: float | None = None
    passes: float | None = None
    """The images that steering trained on, as passes over the training images."""
    versions: dict[str, str]
    request: str
    """A key made from the weights, the images and the list."""
    settings: str | None = None
    """A key made from the options that decide the result."""
    assumed: dict[str, str] = {}
    """How the model was run, and why."""
    weights_before: dict[str, str]
    weights_after: dict[str, str]
    """The SHA-256 of each weights file, by its name."""
    forgotten: list[ForgottenFile]
    whole_classes: list[str] = []
    retained: RetainedSet | None = None
    never_trained_on: list[str]
    forgotten_earlier: int
    previous_receipt: str | None = None
    """The SHA-256 of the receipt of the model that this request started from."""
    method: str
    options: dict[str, Value]
    record: str
    sweep: dict[str, Any]
    test_images: list[str]
    before: dict[str, float]
    after: dict[str, float]
    """The metrics after unlearning. Like `before`, they are measured with `test_images`."""
    warnings: list[str]
    audit: dict[str, Value] | None = None
    """The model's row of the latest audit."""
    files: dict[str, str] = {}
    """The SHA-256 of the other files of the result, by their paths in its folder."""
    signed_by: str | None = None
    """The Ed25519 public key, in hexadecimal, of the signature in `receipt.sig`."""
    exact: Exactness | None = None

    @property
    def is_of_first_release(self) -> bool:
        return self.settings is None

    def content(self) -> dict[str, Any]:
        """Return the fields with the verdict first, and with a checksum of the others last."""
        fields = self.model_dump(mode="json")
        fields = {name: fields[name] for name in ("verdict", "subject", "created", "format_version")} | fields
        return fields | {"checksum": checksum_of(fields)}

    def serialise(self) -> bytes:
        return (json.dumps(self.content(), indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()


def checksum_of(content: Mapping[str, Any]) -> str:
    """Return the hash that shows an accidental or careless edit. Only a signature shows a careful one."""
    return sha256_of(
        json.dumps({name: content[name] for name in content if name != "checksum"}, sort_keys=True).encode()
    )


def sha256_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
