"""`report.html` of a request: a page for someone who must decide whether the data may now be deleted."""

from lethe_ray.deletion.verdict import EXPLANATIONS, TITLES, Verdict, describe_earlier, outcome_of
from lethe_ray.models.spec import LEDGER
from lethe_ray.report.templates import render_template
from lethe_ray.storage.receipts import STATEMENT, ForgottenFile, Receipt

_WORDS = {"titles": TITLES, "explanations": EXPLANATIONS, "statement": STATEMENT, "ledger": LEDGER}


def receipt_page(receipt: Receipt, *, exported: bool = True) -> bytes:
    """Return the page of a model. It depends on nothing but the receipt, so it can be made again."""
    facts = {name: getattr(receipt, name) for name in ("created", "subject", "warnings", "forgotten")}
    return _page(verdict=Verdict.in_receipt(receipt), receipt=receipt, exported=exported, **facts)


def plain_page(
    verdict: Verdict, created: str, subject: str | None, warnings: list[str], forgotten: list[ForgottenFile]
) -> bytes:
    """Return the page of a verdict that rests on no tests."""
    facts = {"created": created, "subject": subject, "warnings": warnings, "forgotten": forgotten}
    return _page(verdict=verdict, receipt=None, exported=False, **facts)


def _page(**values: object) -> bytes:
    return render_template(
        "request.html.jinja", describe_earlier=describe_earlier, outcome_of=outcome_of, **_WORDS, **values
    )
