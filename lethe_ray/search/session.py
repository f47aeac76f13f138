"""One start of a sweep, from its checked plan to its published results. A runner supplies the part between."""

from collections.abc import Callable

from lethe_ray.errors import counted
from lethe_ray.records import SweepFolder
from lethe_ray.report.publish import publish
from lethe_ray.report.standings import Standings
from lethe_ray.report.tensorboard import Board
from lethe_ray.report.terminal import shortest
from lethe_ray.search.export import export_winners
from lethe_ray.search.history import History, archive
from lethe_ray.search.jobs import Workshop
from lethe_ray.search.plan import Plan, Prepared
from lethe_ray.search.precision import fix_precisions
from lethe_ray.search.preview import describe
from lethe_ray.search.schedule import Schedule
from lethe_ray.training.references import ReferenceCache


class Session:
    """Making one reads the storage, and writes nothing to it."""

    def __init__(
        self, plan: Plan, prepared: Prepared, say: Callable[[str], None], *, on_this_cpu: bool = False
    ) -> None:
        self.plan = plan
        self.say = say
        records = plan.folder.load_all(lambda error: say(f"{error}. It is ignored, and its work is done again."))
        scenarios, on_precision = fix_precisions(plan, prepared.scenarios, records, on_this_cpu=on_this_cpu)
        self._notes = prepared.notes + on_precision
        self.absent = [case.label for case in plan.cases if case.label not in scenarios]
        """The scenarios whose inputs a dry run did not find."""
        manifest = plan.manifest(scenarios)
        self._history = History.read(plan, manifest, records, say)
        self.manifest = manifest.model_copy(update={"adopted": {record.id for record in self._history.adopted}})
        by_key = {scenario.key: scenario for scenario in scenarios.values()}
        workshop = Workshop(by_key, plan.folder, ReferenceCache(plan.storage), manifest.id)
        self.schedule = Schedule(plan, self.manifest, workshop, self._history, lambda text: self.say(text))
        self.board = Board(plan.folder.tensorboard)

    @property
    def standings(self) -> Standings:
        return Standings(self.manifest, self.schedule.records.values())

    def preview(self) -> None:
        backlog = None if self.absent else self.schedule.backlog()
        reused = sum(record.trial is not None and record.status != "failed" for record in self._history.adopted)
        for line in describe(self.plan, backlog, reused):
            self.say(line)
        for note in self._notes:
            self.say(f"Note: {note}")
        if self.plan.settings.resources.workers_per_trial > 1 and (alone := self._on_one_worker()):
            self.say(f"Note: these cannot split a batch, and run on one worker: {', '.join(alone)}.")
        for label, count in self._history.carried_over.items():
            self.say(
                f"Note: {label}: its search space has changed, and its budget counts "
                f"{counted(count, 'earlier trial')}. Raise search.trials to try more of the new space."
            )
        for contender in self.plan.contenders:
            contests = [contest for contest in self.schedule.contests.values() if contest.contender is contender]
            if (done := max((len(contest.candidates) for contest in contests), default=0)) > contender.budget:
                self.say(f"Note: {contender.label} already has {done} trials, more than its budget. All of them count.")
        if self._history.set_aside and not self.absent:
            self.say(
                f"{len(self._history.set_aside)} records in this folder are of another scenario, precision, seed, "
                "method, code or options. They stay in records/, and are left out of the search and the tables."
            )

    def begin(self) -> None:
        folder = self.plan.folder
        if self._history.supersedes:
            self.say(f"The earlier tables and exports are now in {shortest(archive(folder))}")
        folder.root.remove_partial_files()
        self.schedule.workshop.cache.tidy()
        self.manifest.save(folder.root, SweepFolder.MANIFEST)

    def publish(self) -> None:
        publish(self.standings, self.plan.folder, self.board)

    def export(self) -> None:
        export_winners(self.plan, self.standings, self.schedule.workshop)
        if self.schedule.done:
            self.schedule.remove_checkpoints()

    def broken_scenarios(self) -> list[str]:
        named = len(self.manifest.scenarios) > 1
        return [
            f"{f'{entry.label}: ' if named else ''}{self.schedule.broken[entry.key]}."
            for entry in self.manifest.scenarios
            if entry.key in self.schedule.broken
        ]

    def _on_one_worker(self) -> list[str]:
        scenarios, seed = self.schedule.workshop.scenarios.values(), self.plan.seeds["search"][0]
        references = {one.name for scenario in scenarios for one in scenario.references(seed) if not one.data_parallel}
        return [*sorted(references), *(one.label for one in self.plan.contenders if not one.type.data_parallel)]
