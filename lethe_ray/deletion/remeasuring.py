"""Runs a receipt's tests again, on its exported model and on the images that a verifier has."""

import json
import tempfile
from pathlib import Path
from typing import Any

from lethe_ray.deletion.case import Case, Group
from lethe_ray.deletion.examination import Examination
from lethe_ray.deletion.flags import Flags
from lethe_ray.deletion.out_folder import OutFolder
from lethe_ray.deletion.paperwork import Paperwork
from lethe_ray.deletion.reading import Reading
from lethe_ray.deletion.runtime import runtime_for
from lethe_ray.deletion.sources import model_section
from lethe_ray.deletion.verdict import Verdict, describe_earlier, describe_test
from lethe_ray.errors import BadValue, InputError, SweepError, some_of
from lethe_ray.models.spec import ModelSpec
from lethe_ray.options import check_paths
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.spec import DeletionSpec
from lethe_ray.storage.receipts import MODEL, Receipt

_TOLERANCE = 1.0
"""The points of accuracy by which another device may differ, besides one image."""


def measure_again(out: Path, receipt: Receipt, data: str, model: str | None) -> tuple[Verdict, list[str]]:
    """Return the new verdict and its evidence. Raise `SweepError` if the model does not have the receipt's accuracy."""
    case = _case(out, receipt, data, model)
    then = {file.sha256 for file in receipt.forgotten}
    if changed := [file.path for file in case.forget.files if case.inventory.sha256(file.path) not in then]:
        raise InputError(f"--data {data}: these are not the files that the receipt lists: {some_of(changed)}.")
    found = {case.inventory.sha256(path) for path in case.forget.paths}
    if missing := [file.path for file in receipt.forgotten if file.sha256 not in found]:
        raise InputError(
            f"--data {data}: the listed files are not there, so they cannot be measured: {some_of(missing)}."
        )
    reading = Reading(case, case.scenario.model.build().to(case.runtime.device))
    first_doubts = None if receipt.is_of_first_release else receipt.doubts
    findings = Examination(reading, reading, first_doubts=first_doubts).findings()
    sentences = ["Measured again:", *map(describe_test, findings.tests), *map(describe_earlier, findings.earlier)]
    for name, group in (("forget_acc", case.forget), ("test_acc", case.test.sample)):
        if group and name in receipt.after:
            sentences.append(_compared(name, reading.accuracy(group), group, receipt))
    changes = [
        text for text in Paperwork(case, OutFolder(out)).changed_files(receipt) if "retained" in text.split(":")[0]
    ]
    return Verdict.of(findings, receipt.audit), sentences + [f"Since the receipt, {text}." for text in changes]


def _compared(name: str, accuracy: float, group: Group, receipt: Receipt) -> str:
    figures = f"{name} is {accuracy:.2f} on {len(group):,} images, and {receipt.after[name]:.2f} in the receipt"
    then = receipt.test_images
    if name == "test_acc" and not (len(then) == len(group) and all(map(str.endswith, group.paths, then))):
        return f"{figures}, which has other images."
    if abs(accuracy - receipt.after[name]) > _TOLERANCE + 100 / len(group):
        raise SweepError(f"the result does not hold on these images: {figures}.")
    return f"{figures}."


def _case(out: Path, receipt: Receipt, data: str, model: str | None) -> Case:
    scenario: dict[str, Any] = receipt.sweep["scenario"]
    if scenario.get("from_python"):
        raise InputError("--data: this request came from Python, so nothing says how its files become inputs.")
    if ModelSpec.parse({"name": scenario["model"]["name"]}).is_function and not model:
        raise InputError(
            f"the network is your own. Give the folder of its code, as in --model DIR/{scenario['model']['name']}."
        )
    flags = Flags({"data": data, "white": scenario["data"].get("white")})
    with tempfile.TemporaryDirectory() as scratch:
        (listed := Path(scratch, "listed files.json")).write_text(json.dumps([file.path for file in receipt.forgotten]))
        sections = {"data": flags.data(), "forget": {"file": str(listed)}}
        sections["model"] = scenario["model"] | (model_section(model, "given") if model else {})
        inputs = InputCache(download=False, infer=False)  # the ledger says how the model is run
        try:
            spec = DeletionSpec.parse(scenario | sections).exported(out / MODEL, next(iter(receipt.weights_after)))
            check_paths(spec)
            opened = spec.scenario(inputs)
            return Case.of(spec, opened, inputs, runtime_for(None, opened))
        except BadValue as error:
            if error.key[:1] == ("forget",):
                raise InputError(
                    f"--data {data}: the listed files are not there, so they cannot be measured."
                ) from error
            raise InputError(f"cannot measure again: {error}") from error
