"""Draws up a request's receipt and the files that go with it, and compares a request with the one in its folder."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

from lethe_ray.deletion.case import Case
from lethe_ray.deletion.integrity import link_name, previous_receipts
from lethe_ray.deletion.out_folder import RETAINED, OutFolder
from lethe_ray.deletion.paths import PortablePaths, without_folders
from lethe_ray.deletion.proposal import Proposal
from lethe_ray.deletion.terms import Terms
from lethe_ray.errors import InputError, some_of
from lethe_ray.storage.receipts import MODEL, Findings, ForgottenFile, Receipt, RetainedSet, now, sha256_of

_NO_CHAIN = (
    "the model has been through earlier requests, but no whole receipt of these weights lies beside its folder. So the "
    "chain of receipts starts anew here."
)


@dataclass(frozen=True)
class Paperwork:
    case: Case
    out: OutFolder

    @cached_property
    def evidence(self) -> dict[str, bytes]:
        """The list of the retained files, and a copy of each earlier receipt."""
        chain = {link_name(sha256_of(content)): content for content, _ in self._previous}
        return {RETAINED: self._paths.retained_list()} | chain

    def receipt(
        self,
        found: Proposal,
        findings: Findings,
        files: Mapping[str, bytes],
        notes: Iterable[str],
        sweep: dict[str, Any],
        terms: Terms,
    ) -> Receipt:
        scenario, inventory, subjects = self.case.scenario, self.case.inventory, self.case.subjects
        weights = [name for name in files if name in scenario.model.sha256 or not name.endswith(".json")]
        column = {"subject_column": subjects.column} if subjects else {}
        no_chain = [_NO_CHAIN] * bool(inventory.earlier.files and not self._previous)
        return Receipt(
            **dict(findings),
            subject=terms.subject,
            created=now(),
            seconds=round(time.monotonic() - terms.began, 1),
            passes=found.passes and round(found.passes, 3),
            versions={name: version(name) for name in ("lethe-ray", "torch")},
            request=scenario.key,
            assumed=scenario.assumed,
            weights_before=scenario.model.sha256,
            weights_after={name: sha256_of(files[name]) for name in weights},
            forgotten=self.forgotten,
            whole_classes=sorted(inventory.whole_classes),
            retained=RetainedSet(count=len(inventory.retain), sha256=sha256_of(self.evidence[RETAINED])),
            never_trained_on=list(map(self._paths, inventory.never_trained)),
            forgotten_earlier=len(inventory.earlier.files),
            previous_receipt=sha256_of(self._previous[0][0]) if self._previous else None,
            method=found.method,
            options=found.options,
            record=found.record,
            sweep=without_folders(sweep | {"scenario": sweep["scenario"] | column}),
            test_images=list(map(self._paths, found.test_images)),
            before=found.before,
            after=found.after,
            warnings=found.warnings + self.warnings([*notes, *no_chain]),
        )

    def warnings(self, notes: Iterable[str]) -> list[str]:
        return [self._paths(text[0].upper() + text[1:]) for text in dict.fromkeys(notes)]

    def first_doubts(self) -> dict[str, str] | None:
        """In a redo, return the doubts of the latest receipt that has all the listed files."""
        listed = {file.sha256 for file in self.forgotten}
        receipts = (receipt for _, receipt in self._previous if not receipt.is_of_first_release)
        return next((one.doubts for one in receipts if listed <= {file.sha256 for file in one.forgotten}), None)

    def check_same_request(self) -> None:
        """Raise `InputError` if the folder holds the result of another request, and name what differs."""
        if (stored := self.out.receipt()) is None or stored.request == self.case.scenario.key:
            return
        then, listed = ({file.path for file in files} for files in (stored.forgotten, self.forgotten))
        causes = ["the weights differ"] * (stored.weights_before != self.case.scenario.model.sha256)
        causes += [f"the lists differ in {some_of(sorted(then ^ listed))}"] * (then != listed)
        causes = causes or list(self.changed_files(stored)) or ["the held-out images, or how the model is run, differ"]
        raise InputError(
            f"--out {self.out.path}: holds the result of another request: {'; '.join(causes)}. Choose a new folder. To "
            f"add to those deletions, start from the model in {self.out.path / MODEL}."
        )

    def changed_files(self, stored: Receipt) -> Iterator[str]:
        """Yield how the files differ from those of a receipt, as they can even where their pixels do not."""
        then, found = ({(file.path, file.sha256) for file in files} for files in (stored.forgotten, self.forgotten))
        if changed := sorted({path for path, _ in then ^ found}):
            yield f"these listed files have changed: {some_of(changed)}"
        if stored.retained and stored.retained.sha256 != sha256_of(self.evidence[RETAINED]):
            listed = self.out.root.read(RETAINED) if self.out.root.exists(RETAINED) else b""
            if sha256_of(listed) != stored.retained.sha256:
                yield "the retained files have changed"
                return
            for kind, paths in self._paths.changes_since(listed):
                yield f"these retained files {kind}: {some_of(paths)}"

    @cached_property
    def _paths(self) -> PortablePaths:
        return PortablePaths(self.case.inventory)

    @cached_property
    def _previous(self) -> list[tuple[bytes, Receipt]]:
        return previous_receipts(self.case.scenario.model.folder, self.case.scenario.model.sha256)

    @cached_property
    def forgotten(self) -> list[ForgottenFile]:
        inventory, short = self.case.inventory, self._paths
        copies = {path: short(original) for path, original in inventory.copies.items()}
        paths = (file.path for file in inventory.forget)
        return [ForgottenFile(path=short(one), sha256=inventory.sha256(one), copy_of=copies.get(one)) for one in paths]
