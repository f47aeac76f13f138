"""Carries out a request, from files or from Python: finds a model, gives it a verdict and writes the result."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from lethe_ray.config.matrix import MatrixCell
from lethe_ray.config.plan import Plan
from lethe_ray.deletion.case import Case
from lethe_ray.deletion.examination import Examination
from lethe_ray.deletion.integrity import model_problems
from lethe_ray.deletion.out_folder import REPORT, OutFolder
from lethe_ray.deletion.page import plain_page, receipt_page
from lethe_ray.deletion.paperwork import Paperwork
from lethe_ray.deletion.preflight import Preflight
from lethe_ray.deletion.proposal import NoModel, Proposal
from lethe_ray.deletion.reading import Reading
from lethe_ray.deletion.runtime import runtime_for, threads_of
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
from lethe_ray.storage.receipts import FORGOTTEN, MODEL, STATEMENT, Receipt, now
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
        paperwork, plan = Paperwork(case, self.out), searching.plan if searching else self._steered_plan({})
        with self.out.locked(), nullcontext() if searching else threads_of(plan.settings.resources):
            paperwork.check_same_request()
            self.out.write_sweep(plan.cells[0].raw)
            outcome = self._outcome(paperwork, plan, searching, quiet=quiet)
            is_old = outcome.receipt and outcome.receipt.is_of_first_release
            if searching and not (self.terms.keep_weights or is_old) and self.out.remove_search_weights():
                logger.info("The search's own weights are removed. --keep-weights keeps them.")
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

    def _outcome(self, paperwork: Paperwork, plan: Plan, searching: "Searching | None", *, quiet: bool) -> Outcome:
        case, terms, limit = paperwork.case, self.terms, float(self.search.max_accuracy_drop)
        budget, reading_of_data = float(terms.budget or BUDGET), [case.gone.tolist(), case.inventory.is_partial]
        method = searching.key if searching else [budget, limit, plan.settings.resources.precision]
        settings = digest([method, case.subjects and case.subjects.column, *reading_of_data])
        if (stored := self._stored(paperwork)) and stored.settings == settings:
            logger.info("This request has been carried out, and its model is whole. Nothing is left to train.")
            stored = stored.model_copy(update={"subject": terms.subject or stored.subject})
            return self._concluded(stored, paperwork, {})
        given = Reading(case, self.scenario.model.build().to(case.runtime.device))
        steering = Steering(case, given, budget, limit)
        found = searching.run(case, quiet=quiet) if searching else steer(steering, self._steered_plan)
        if isinstance(found, NoModel):
            return self._without_a_model(found, paperwork)
        files = self.scenario.export(found.weights, 0, ReferenceCache(self.out.root))
        if stored and self._stands(stored, found, files):
            page = plain_page(Verdict.in_receipt(stored), stored.created, None, stored.warnings, stored.forgotten)
            self.out.root.write(REPORT, page)
            return Outcome.of(stored, exported=True)
        findings = Examination(given, found.reading, found.repaired, paperwork.first_doubts()).findings()
        receipt = paperwork.receipt(found, findings, files, self.inputs.notes, plan.cells[0].raw.values, terms)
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

    def _without_a_model(self, found: NoModel, paperwork: Paperwork) -> Outcome:
        verdict, warnings = Verdict.without_a_model(found.causes), paperwork.warnings(self.inputs.notes)
        self.out.write_page(plain_page(verdict, now(), self.terms.subject, warnings, paperwork.forgotten))
        return Outcome(verdict, found.before, [verdict.headline, *found.causes, *(f"Note: {one}" for one in warnings)])

    def _steered_plan(self, methods: dict[str, dict[str, Value]]) -> Plan:
        raw = self.search.steered(methods or {"mimic": {}})
        return Plan.of(raw, cells=[replace(self.cell, raw=raw)])
