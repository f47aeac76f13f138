"""Runs the attacks on each scenario of a sweep, and writes `audit/`."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from rich.console import Console

from lethe_ray.audit.findings import COLUMNS, LEAST_SHADOWS, Findings
from lethe_ray.audit.tasks import Bench
from lethe_ray.audit.work import Work
from lethe_ray.data.images import ImageSet
from lethe_ray.distributed.address import check_address, chosen_address
from lethe_ray.errors import BadValue, InputError, counted
from lethe_ray.one_shot.scenario import OneShot
from lethe_ray.records import FORMAT_VERSION, ScenarioEntry, SpeedEntry, SweepFolder, Value
from lethe_ray.report.html import environment
from lethe_ray.report.standings import Standings
from lethe_ray.report.tables import to_csv
from lethe_ray.report.terminal import make_console, shortest
from lethe_ray.search.cases import ONLY_SCENARIO, SCENARIO_TYPES
from lethe_ray.search.method_type import MethodType
from lethe_ray.search.settings import Resources
from lethe_ray.storage import Folder, file_name
from lethe_ray.subject import Subject, chosen
from lethe_ray.training.context import Host

MAX_SHADOWS = 1024
_PAGE = "index.html"
_NO_RECIPE = (
    "U-LiRA and Retrain need the recipe that trained the model, which a deletion does not have. If you know it, run a "
    "one_shot sweep with it and forget: {file: LIST}, and audit that."
)


@dataclass(frozen=True)
class Request:
    scenarios: Sequence[str]
    methods: Sequence[str]
    shadows: int
    relearn_epochs: int
    address: str | None

    def __post_init__(self) -> None:
        if self.shadows and (self.shadows % 2 or not LEAST_SHADOWS <= self.shadows <= MAX_SHADOWS):
            raise InputError(
                f"--shadows {self.shadows}: use 0, or an even number from {LEAST_SHADOWS} to {MAX_SHADOWS}."
            )
        if self.relearn_epochs < 0:
            raise InputError(f"--relearn-epochs {self.relearn_epochs}: use 0 or more.")


def audit(folder: SweepFolder, standings: Standings, request: Request, console: Console) -> None:
    manifest = standings.manifest
    scenarios = chosen("--scenario", request.scenarios, [entry.label for entry in manifest.scenarios])
    methods = chosen("--method", request.methods, [method.label for method in manifest.methods])
    if address := chosen_address(request.address):
        check_address(address)
    host = Host(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    for entry in (entry for entry in manifest.scenarios if entry.label in scenarios):
        if entry.settings.get("type") == "continual":
            raise InputError("audit is for one-shot and deletion sweeps. A continual sweep has no forget set.")
        subject = Subject.open(folder, standings, entry, methods, host)
        several, scenario, notes = len(manifest.scenarios) > 1, subject.scenario, list(subject.notes)
        models = subject.references | subject.winners
        bench = Bench.of(scenario, subject.seed, {name: model.serialise() for name, model in models.items()})
        training = scenario.training if isinstance(scenario, OneShot) else None
        if request.shadows and not (training and len(bench.unseen)):
            notes.append("U-LiRA needs test images of the forgotten images' classes." if training else _NO_RECIPE)
        shadows = request.shadows if training and len(bench.unseen) else 0
        winners = {name: _winner(folder, standings, entry, name) for name in subject.winners if shadows}
        target = folder.audit / file_name(entry.label) if several else folder.audit
        work = Work(folder.audit / "pieces", bench, training, winners, shadows, request.relearn_epochs)
        title = f"{manifest.name}, {entry.label}" if several else manifest.name
        counts = f"{len(bench.forget):,} forgotten and {len(bench.unseen):,} unseen images"
        console.print(f"{title}: seed {subject.seed}, with {counts}")
        asked = manifest.speed or SpeedEntry()
        resources = Resources(precision=entry.precision or asked.precision, compile=asked.compile)
        _do(work, folder, resources, address)
        test = ImageSet.on(host.device, scenario.dataset.test)
        findings = Findings.of(work, models, test, scenario.dataset.class_names)
        cells = pd.DataFrame(
            {name: [_cell(name, value) for value in column] for name, column in findings.models.items()}
        )
        facts = {"title": title, "counts": counts, "seed": subject.seed, "notes": notes, "columns": COLUMNS}
        page = environment().get_template("audit.html.jinja").render(findings=findings, cells=cells, **facts)
        target.write("audit.csv", to_csv(findings.models.assign(format_version=FORMAT_VERSION)))
        target.write("files.csv", to_csv(findings.files))
        target.write(_PAGE, page.encode())
        console.print(cells.to_string(index=False), *findings.sentences, *(f"Note: {note}" for note in notes), sep="\n")
        console.print("This is approximate unlearning. An attack that fails is evidence, not a guarantee.")
        console.print(f"Page: {shortest(target.path(_PAGE))}")


def _winner(
    folder: SweepFolder, standings: Standings, entry: ScenarioEntry, label: str
) -> tuple[MethodType, dict[str, Value]]:
    """A user's own method comes from the copy beside its export, which is the code that ran."""
    winner = standings.winner(entry.key, label)
    assert winner is not None
    run = winner.runs[0]
    export = (folder.best if entry.label == ONLY_SCENARIO else folder.best / file_name(entry.label)) / file_name(label)
    try:
        with tempfile.TemporaryDirectory() as place:
            for name in (name for name in export.files() if name.endswith(".py")):
                Folder(place).write(name, export.read(name))
            kind = MethodType.named(run.type, SCENARIO_TYPES[entry.settings["type"]], [Path(place)])
    except BadValue as error:
        raise InputError(f"the code of {label} is not in best/ ({error}). Run the sweep again to export it.") from error
    if kind.code != run.code:
        raise InputError(f"the code of {label} in best/ has changed. Run the sweep again to export it.")
    return kind, run.params


def _do(work: Work, folder: SweepFolder, resources: Resources, address: str | None) -> None:
    if not (tasks := work.to_do()):
        return
    from lethe_ray.distributed.noise import diverted

    with diverted(folder.root) as user:
        from lethe_ray.distributed.cluster import connected
        from lethe_ray.distributed.tasks import run_tasks

        say = make_console(user).print
        say(f"To do: {counted(len(tasks), 'task')}")
        with connected(address) as cluster, closing(run_tasks(cluster, resources, tasks, work.bench, say)) as results:
            for count, (place, figures) in enumerate(results, start=1):
                work.store(tasks[place], figures)
                say(f"{tasks[place].title}: done  [{count} of {len(tasks)}]")


def _cell(name: object, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    form = "g" if name in ("shadows", "relearning_rate") else ".1f" if str(name).endswith("acc") else ".3f"
    return "" if pd.isna(value) else format(value, form)
