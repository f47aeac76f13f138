"""`report.html` of a request: a page for someone who must decide whether the data may now be deleted."""

from lethe_ray.deletion.verdict import OUTCOMES, TITLES, Verdict, describe_earlier
from lethe_ray.models.spec import LEDGER
from lethe_ray.report.templates import render_template
from lethe_ray.storage.receipts import STATEMENT, Receipt


def receipt_page(receipt: Receipt, *, exported: bool = True) -> bytes:
    """Return the page of a model. It depends on nothing but the receipt, so it can be made again."""
    return _page(Verdict.in_receipt(receipt), receipt.created, receipt.subject, receipt.warnings, receipt, exported)


def failure_page(verdict: Verdict, created: str, subject: str | None, warnings: list[str]) -> bytes:
    return _page(verdict, created, subject, warnings, None, False)


def _page(
    verdict: Verdict, created: str, subject: str | None, warnings: list[str], receipt: Receipt | None, exported: bool
) -> bytes:
    words = {"titles": TITLES, "outcomes": OUTCOMES, "describe_earlier": describe_earlier, "statement": STATEMENT}
    facts = {"verdict": verdict, "created": created, "subject": subject, "warnings": warnings, "receipt": receipt}
    return render_template("request.html.jinja", exported=exported, ledger=LEDGER, **words, **facts)
