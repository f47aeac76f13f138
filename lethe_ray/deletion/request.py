"""Carries out a request, from files or from Python: finds a model, gives it a verdict and writes the result."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import torch

from lethe_ray.config.matrix import MatrixCell
from lethe_ray.config.plan import Plan
from lethe_ray.deletion.case import Case
from lethe_ray.deletion.examination import Examination
from lethe_ray.deletion.integrity import model_problems
from lethe_ray.deletion.out_folder import OutFolder
from lethe_ray.deletion.page import failure_page, receipt_page
from lethe_ray.deletion.paperwork import Paperwork, now
from lethe_ray.deletion.preflight import Preflight, runtime_for
from lethe_ray.deletion.proposal import NoModel, Proposal
from lethe_ray.deletion.reading import Reading
from lethe_ray.deletion.search import Search
from lethe_ray.deletion.steered import steer
from lethe_ray.deletion.steering import Steering
from lethe_ray.deletion.terms import BUDGET, Terms
from lethe_ray.deletion.verdict import Verdict, describe
from lethe_ray.errors import under
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.scenario import Deletion
from lethe_ray.scenarios.deletion.spec import RequestSpec
from lethe_ray.storage import digest
from lethe_ray.storage.receipts import FORGOTTEN, MODEL, STATEMENT, Receipt
from lethe_ray.storage.records import Metrics, Value
from lethe_ray.storage.references import ReferenceCache

if TYPE_CHECKING:
    from lethe_ray.deletion.searching import Searching

logger = logging.getLogger(__name__)
WITHHELD = "No model is exported, because --strict exports only one whose verdict is forgotten."
_SKIMMED = "a dry run opens only the listed images and a sample. The run checks every file, and looks for copies."


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    before: Metrics
    sentences: list[str]
    """The verdict, the evidence and the warnings."""
    receipt: Receipt | None = None
    """The receipt of the exported model, if there is one."""

    @classmethod
    def of(cls, receipt: Receipt, *, exported: bool) -> "Outcome":
        verdict, evidence = Verdict.in_receipt(receipt), describe(receipt, receipt.before, receipt.after)
        sentences = [verdict.headline, *verdict.reasons, *[WITHHELD] * (not exported), *evidence]
        notes = [f"Note: {text}" for text in receipt.warnings]
        return cls(verdict, receipt.before, sentences + notes, receipt if exported else None)


@dataclass(frozen=True)
class DeletionRequest:
    search: Search
    terms: Terms
    cell: MatrixCell
    scenario: Deletion
    inputs: InputCache

    @cached_property
    def out(self) -> OutFolder:
        return OutFolder(self.search.folder)

    def preview(self, *, skimmed: bool) -> None:
        """Log the plan and an estimate of its time, and write nothing."""
        self.inputs.notes += [_SKIMMED] * skimmed
        case, preflight, searching = self._prepared(dry_run=True)
        if not skimmed:
            Paperwork(case, self.out).check_same_request()
        if searching:
            searching.preview(skimmed=skimmed)
        else:
            preflight.log_steering(case, self.terms.budget or BUDGET)
            for note in dict.fromkeys(self.inputs.notes):
                logger.info(f"Note: {note}")

    def carry_out(self, *, quiet: bool = False) -> Outcome:
        case, _, searching = self._prepared(dry_run=False)
        paperwork, threads = Paperwork(case, self.out), torch.get_num_threads()
        resources = self._steered_plan({}).settings.resources if not searching else None
        with self.out.locked():
            paperwork.check_same_request()
            self.out.write_sweep((searching.plan if searching else self._steered_plan({})).cells[0].raw)
            if resources and "cpus_per_trial" in resources.model_fields_set:
                torch.set_num_threads(resources.cpus_per_trial)
            try:
                outcome = self._outcome(case, searching, paperwork, quiet=quiet)
            finally:
                torch.set_num_threads(threads)
            if not (self.terms.keep_weights or (outcome.receipt and outcome.receipt.is_of_first_release)):
                if searching and self.out.search.weights.files():
                    logger.info("The search's own weights are removed. --keep-weights keeps them.")
                self.out.remove_search_weights()
        for sentence in ("", *outcome.sentences, STATEMENT):
            logger.info(sentence)
        return outcome

    def _prepared(self, *, dry_run: bool) -> "tuple[Case, Preflight, Searching | None]":
        """Run every check that is left, before anything is written."""
        spec, searching = self.cell.spec, None
        assert isinstance(spec, RequestSpec)
        resources = None if self.search.is_wanted else self._steered_plan({}).settings.resources
        with self.cell.raw.with_source_location():
            runtime = runtime_for(resources, self.scenario)
            with under("scenario"):
                case = Case.of(spec, self.scenario, self.inputs, runtime)
        preflight = Preflight.run(case, timed=dry_run or self.search.is_wanted)
        if self.search.is_wanted:
            from lethe_ray.deletion.searching import Searching  # its imports take seconds

            searching = Searching.of(
                self.search, self.cell, case, self.inputs, preflight, self.terms.address, dry_run=dry_run
            )
        preflight.log(case, searching.seconds(preflight) if searching else None)
        return case, preflight, searching

    def _outcome(self, case: Case, searching: "Searching | None", paperwork: Paperwork, *, quiet: bool) -> Outcome:
        terms, budget, limit = self.terms, self.terms.budget or BUDGET, self.search.max_accuracy_drop
        settings = digest(searching.key if searching else [budget, float(limit), case.runtime.speed.precision])
        settings = digest(
            [settings, case.subjects and case.subjects.column, case.gone.tolist(), case.inventory.is_partial]
        )
        stored = self._stored(paperwork)
        if stored and stored.settings == settings:
            logger.info("This request has been carried out, and its model is whole. Nothing is left to train.")
            return self._concluded(
                stored.model_copy(update={"subject": terms.subject or stored.subject}), paperwork, {}
            )
        given = Reading(case, self.scenario.model.build().to(case.runtime.device))
        found = (
            searching.run(case, quiet=quiet)
            if searching
            else steer(Steering(case, given, budget, limit), self._steered_plan)
        )
        if isinstance(found, NoModel):
            return self._without_a_model(found, paperwork.warnings(self.inputs.notes))
        files = self.scenario.export(found.weights, 0, ReferenceCache(self.out.root))
        if stored and self._stands(stored, found, files):
            return Outcome.of(stored, exported=True)
        findings = Examination(given, found.reading, found.repaired, paperwork.first_doubts()).findings()
        sweep = (searching.plan if searching else self._steered_plan({})).cells[0].raw.values
        receipt = paperwork.receipt(found, findings, files, self.inputs.notes, sweep, terms)
        return self._concluded(receipt.model_copy(update={"settings": settings}), paperwork, files)

    def _stored(self, paperwork: Paperwork) -> Receipt | None:
        """Return the folder's receipt if its model is whole, and if it names the files as they are now."""
        if (receipt := self.out.receipt()) is None:
            return None
        if problems := [*model_problems(self.out.root, receipt), *paperwork.changed_files(receipt)]:
            logger.warning(f"The result in the folder is made anew: {'; '.join(problems)}.")
        return None if problems else receipt

    def _stands(self, stored: Receipt, found: Proposal, files: dict[str, bytes]) -> bool:
        """Return whether a search has ended at the model of a first-release receipt, of which no more is asked."""
        asks_more = self.terms.strict or self.terms.subject or self.terms.key
        is_whole = all(map((self.out.root / MODEL).exists, files))
        return stored.is_of_first_release and stored.record == found.record and is_whole and not asks_more

    def _concluded(self, receipt: Receipt, paperwork: Paperwork, new_model: dict[str, bytes]) -> Outcome:
        if self.terms.strict and Verdict.in_receipt(receipt).word != FORGOTTEN:
            self.out.write_page(receipt_page(receipt, exported=False))
            return Outcome.of(receipt, exported=False)
        if new_model:
            return Outcome.of(self.out.publish(new_model, paperwork.evidence, receipt, self.terms.key), exported=True)
        return Outcome.of(self.out.issue(receipt, paperwork.evidence, self.terms.key), exported=True)

    def _without_a_model(self, found: NoModel, warnings: list[str]) -> Outcome:
        verdict = Verdict.without_a_model(found.causes)
        self.out.write_page(failure_page(verdict, now(), self.terms.subject, warnings))
        return Outcome(verdict, found.before, [verdict.headline, *found.causes, *(f"Note: {one}" for one in warnings)])

    def _steered_plan(self, methods: dict[str, dict[str, Value]]) -> Plan:
        raw = self.search.steered(methods or {"mimic": {}})
        return Plan.of(raw, cells=[replace(self.cell, raw=raw)])
