"""Draws the verdict from what the tests found, and puts both into words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from lethe_ray.errors import counted
from lethe_ray.storage.receipts import FORGOTTEN, INCONCLUSIVE, NOT_FORGOTTEN, Check, EarlierRequest, Findings, Receipt
from lethe_ray.storage.records import Metrics, Value

TITLES = {
    "accuracy": "Accuracy",
    "confidence": "Confidence, as a percentile",
    "order": "Agreement with each image's difficulty",
    "relearning": "Accuracy after fine-tuning on retained images",
    "class_accuracy": "Accuracy on the forgotten classes",
    "class_unseen": "Accuracy on unseen images of those classes",
    "class_relearning": "Accuracy on those classes after fine-tuning",
}
EXPLANATIONS = {
    "accuracy": "How many images the model gets right.",
    "confidence": "How sure it is of their labels, ranked among the unseen images from 0 to 100.",
    "order": "Whether it is the hard images that it gets wrong, as a retrained model does.",
    "relearning": "Whether a little ordinary training brings the images back.",
}
_OUTCOMES = {"passed": "passed", "too_high": "failed, too high", "too_low": "failed, too low", "open": "undecided"}
_MEANINGS = {
    FORGOTTEN: "Within the margins of every test, the model treats the listed images as if it had never seen them.",
    INCONCLUSIVE: "The tests show neither that the listed images stand out, nor that they do not.",
}
_AUDIT_ALARMS = "remembers", "forgot_too_much"


@dataclass(frozen=True)
class Verdict:
    word: str
    meaning: str
    reasons: list[str]
    """Why it is not `forgotten`."""

    @classmethod
    def of(cls, findings: Findings, audit: Mapping[str, Value] | None = None) -> "Verdict":
        doubts, failed = list(findings.doubts.values()), [test for test in findings.tests if test.failed]
        if audit and audit.get("verdict") in _AUDIT_ALARMS:
            doubts.append(f"The audit's verdict is {audit['verdict']}.")
        if failed:
            return cls(NOT_FORGOTTEN, _failure(failed), doubts)
        if any(request.came_back for request in findings.earlier):
            return cls(NOT_FORGOTTEN, "The images of an earlier request stand out again.", doubts)
        if not doubts and (not findings.tests or any(test.outcome == "open" for test in findings.tests)):
            doubts.append("An interval reaches beyond its margin. By chance, that happens to a retrained model too.")
        word = INCONCLUSIVE if doubts else FORGOTTEN
        return cls(word, _MEANINGS[word], doubts)

    @classmethod
    def in_receipt(cls, receipt: Receipt) -> "Verdict":
        if receipt.exact:
            return cls(FORGOTTEN, "The model equals one that never saw the listed images.", [])
        if not receipt.is_of_first_release:
            return cls.of(receipt, receipt.audit)
        word = NOT_FORGOTTEN if receipt.verdict == NOT_FORGOTTEN else INCONCLUSIVE
        return cls(word, "This receipt is older than the tests. It has only averages, which can be faked.", [])

    @classmethod
    def without_a_model(cls, causes: list[str]) -> "Verdict":
        return cls(NOT_FORGOTTEN, "No model is exported.", causes)

    @property
    def headline(self) -> str:
        return f"Verdict: {self.word}. {self.meaning}"


def describe(findings: Findings, before: Metrics, after: Metrics) -> Iterator[str]:
    """Yield the evidence, as sentences."""
    for name, images in (("forget_acc", "listed"), ("test_acc", "test")):
        if name in after:
            yield f"Accuracy on the {images} images goes from {before[name]:.1f}% to {after[name]:.1f}%."
    yield from map(describe_test, findings.tests)
    yield from map(describe_earlier, findings.earlier)


def outcome_of(test: Check) -> str:
    return "no alarm" if test.margin is None and test.outcome == "passed" else _OUTCOMES[test.outcome]


def describe_test(test: Check) -> str:
    against = (
        "a retrained model has 0"
        if test.name.startswith("class_")
        else f"unseen images like them have {test.unseen:.1f}"
    )
    margin = f", margin {test.margin:g}" if test.margin else ""
    return (
        f"{TITLES.get(test.name, test.name)}: {outcome_of(test)}. It is {test.listed:.1f}, and {against} "
        f"(90% interval of the difference {test.low:+.1f} to {test.high:+.1f}{margin})."
    )


def describe_earlier(request: EarlierRequest) -> str:
    title, gone = f"Earlier request {request.number}", request.files - request.measured
    if not request.tests:
        cause = "no held-out images are there to compare with" if request.measured else "its files are gone"
        return f"{title}: not measured, as {cause}. Later training may have undone some of it."
    state = "has come back" if request.came_back else "does not stand out beyond chance"
    repair = "was forgotten again in this run, and " * request.repaired
    test, unknown = request.tests[0], f" Nothing is known about the {gone:,} that are gone." * bool(gone)
    figures = f"{test.listed:.1f}% right of {counted(request.measured, 'image')}, against {test.unseen:.1f}%"
    return f"{title}: {repair}{state} ({figures}).{unknown}"


def _failure(failed: list[Check]) -> str:
    too_high = {test.name for test in failed if test.outcome == "too_high" and "relearning" not in test.name}
    if too_high == {"confidence"}:
        return "The model is still surer of the listed images than it would be if it had never seen them."
    if too_high:
        return "The model still does better on the listed images than it would if it had never seen them."
    if any(test.outcome == "too_high" for test in failed):
        return "The listed images are only hidden: fine-tuning on other images brings them back."
    if all(test.name == "order" for test in failed):
        return "The averages match, but the model gets other images wrong than a retrained one would."
    return "The model has forgotten too much: doing worse on the listed images than on unseen ones can reveal them."
