"""Adds an audit's results to the receipt of the model that it attacked."""

import logging
from collections.abc import Mapping
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lethe_ray.deletion.integrity import model_problems
from lethe_ray.deletion.out_folder import OutFolder
from lethe_ray.storage.records import SweepFolder, Value
from lethe_ray.tuning.results import SweepResults

logger = logging.getLogger(__name__)


def add_audit(
    folder: SweepFolder, results: SweepResults, rows: Mapping[str, dict[str, Value]], key: Ed25519PrivateKey | None
) -> None:
    """Issue the receipt again, if the sweep is that of a request. One of the first release stays as it is."""
    path = Path(folder.root.location)
    if not (folder.root.is_local and path.name == SweepFolder.IN_REQUEST and (out := OutFolder(path.parent)).receipt()):
        return
    with out.locked():
        if not (receipt := out.receipt()) or receipt.is_of_first_release or any(model_problems(out.root, receipt)):
            return
        winner = results.winner(results.manifest.scenarios[0].key, receipt.method)
        if receipt.method not in rows or not winner or receipt.record not in [run.id for run in winner.runs]:
            return
        if receipt.signed_by and not key and receipt.audit != rows[receipt.method]:
            logger.info("The receipt is signed, and stays as it is. To add these results, run this again with --sign.")
            return
        issued = out.issue(receipt.model_copy(update={"audit": rows[receipt.method]}), {}, key)
        logger.info(f"The receipt has these results, and its verdict is {issued.verdict}.")
