"""`lethe-ray verify`: checks a result against its receipt, and can run the tests again."""

import logging
from pathlib import Path

from lethe_ray.deletion.command import NOT_FORGOTTEN_STATUS
from lethe_ray.deletion.integrity import chain_of, evidence_problems, load_receipt, model_problems
from lethe_ray.deletion.signing import public_key
from lethe_ray.deletion.verdict import Verdict
from lethe_ray.errors import CorruptFileError, InputError, SweepError, counted, listed, one_line, some_of
from lethe_ray.storage import Folder, local_path
from lethe_ray.storage.receipts import FORGOTTEN, MODEL, RECEIPT, Receipt

logger = logging.getLogger(__name__)


def verify(location: str, data: str | None, model: str | None, key: str | None) -> int:
    """Return the exit status, or raise `SweepError` if the result is not intact."""
    path, trusted = local_path(location, Path.cwd()), None if key is None else public_key(key)
    if model and not data:
        raise InputError("--model: is needed only to measure again. Add --data, or remove it.")
    receipt, chain = intact(Folder(str(path)), trusted)
    if receipt.exact:
        raise SweepError("the result is not intact: the receipt is exact, and the model is not.")
    verdict, sentences = Verdict.in_receipt(receipt), list[str]()
    if data:
        from lethe_ray.deletion.remeasuring import measure_again  # imports torch

        found, sentences = measure_again(path, receipt, data, model)
        sentences.insert(0, f"The receipt's own verdict is {verdict.word}.")
        verdict = found if verdict.word == FORGOTTEN else verdict
    subject = f", for {some_of([receipt.subject])}," if receipt.subject else ""
    facts = f"The receipt of {receipt.created}{subject} covers {counted(len(receipt.forgotten), 'file')}."
    for sentence in (verdict.headline, *verdict.reasons, facts, *_checked(receipt, chain, trusted), *sentences):
        logger.info(sentence)
    return 0 if verdict.word == FORGOTTEN else NOT_FORGOTTEN_STATUS


def intact(folder: Folder, trusted: str | None) -> tuple[Receipt, list[Receipt]]:
    try:
        if not folder.exists(RECEIPT):
            if folder.exists(MODEL):
                raise CorruptFileError(f"{RECEIPT} is missing")
            raise InputError(f"{folder.location} has no {RECEIPT}. Give the --out of a request that exported a model.")
        receipt = load_receipt(folder)
        problems = [*model_problems(folder, receipt), *evidence_problems(folder, receipt)]
        if trusted and receipt.signed_by != trusted:
            problems.append(
                "the receipt is signed by another key" if receipt.signed_by else "the receipt is not signed"
            )
        if problems:
            raise CorruptFileError(listed(problems))
        return receipt, chain_of(folder, receipt)
    except CorruptFileError as error:
        raise SweepError(f"the result is not intact: {error}") from error
    except OSError as error:
        raise SweepError(f"the result cannot be read ({one_line(error)}).") from error


def _checked(receipt: Receipt, chain: list[Receipt], trusted: str | None) -> list[str]:
    sentences = ["The weights have their hashes." if receipt.is_of_first_release else "Every file has its hash."]
    if chain:
        words = ", ".join(Verdict.in_receipt(one).word for one in reversed(chain))
        sentences.append(
            f"The chain of {counted(len(chain), 'earlier receipt')} is whole. Their verdicts were: {words}."
        )
    if [receipt, *chain][-1].forgotten_earlier:
        sentences.append("The model had been through requests before the first receipt at hand.")
    return [*sentences, about_signature(receipt, trusted)]


def about_signature(receipt: Receipt, trusted: str | None) -> str:
    if not receipt.signed_by:
        return "The receipt is not signed, so a careful forgery would pass."
    advice = "which is the given one" if trusted else "which anyone could have made. To check whose it is, give --key"
    return f"The receipt is signed by the key {receipt.signed_by}, {advice}."
