"""From the checks, through the sweep, to the model, the report and the receipt."""

import hashlib
import time
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

from rich.console import Console

from lethe_ray.api import open_sweep, run_document
from lethe_ray.deletion.inventory import Inventory
from lethe_ray.deletion.ledger import Ledger
from lethe_ray.deletion.scenario import Deletion
from lethe_ray.deletion.spec import DeletionSpec
from lethe_ray.distributed.layout import Layout, Node
from lethe_ray.errors import BadValue, SweepError, counted, one_line, under
from lethe_ray.models.weight_file import LEDGER
from lethe_ray.one_shot.masks import maskable_grid
from lethe_ray.records import SweepFolder
from lethe_ray.report.html import environment
from lethe_ray.report.terminal import make_console, shortest
from lethe_ray.report.verdict import reference_warnings
from lethe_ray.scenario import Inputs
from lethe_ray.search.cases import cases_of
from lethe_ray.search.document import Document
from lethe_ray.search.plan import Plan
from lethe_ray.search.settings import Settings
from lethe_ray.training.references import ReferenceCache
from lethe_ray.unlearn.out_folder import MODEL, RECEIPT, REPORT, OutFolder
from lethe_ray.unlearn.outcome import Outcome
from lethe_ray.unlearn.preflight import Preflight
from lethe_ray.unlearn.receipt import STATEMENT, ForgottenFile, Receipt
from lethe_ray.unlearn.request import Request

_START_SECONDS = 30


def unlearn(request: Request) -> bool:
    """Whether a model was good enough to be exported."""
    console, out, inputs = make_console(), OutFolder(request.folder), Inputs(download=True)
    with request.explaining(document := request.scenario()):
        spec = cases_of(document, {})[0].spec
        assert isinstance(spec, DeletionSpec)
        model = spec.model.name.partition("local-dir:")[2] or spec.model.checkpoint
        out.check_free(Path(given) for given in (spec.data.folder, model) if given)
        with under("scenario"):
            scenario, inventory = spec.prepare(inputs), spec.inventory(inputs)
    out.check_same_request(scenario.key)
    preflight = Preflight.run(scenario)
    try:
        patches = maskable_grid(spec.skeleton(inputs)).patches
    except BadValue:
        patches = None
    parameters = sum(array.size for array in scenario.blueprint.pretrained.values())
    document = request.sweep(parameters, patches, preflight.cores_a_job(int(Node.here().cpus)))
    _announce(console, document, scenario, inventory, preflight, inputs)
    try:
        if not request.dry_run:
            out.write_sweep(document)
        run_document(document, dry_run=request.dry_run, inputs=inputs)
        return request.dry_run or _conclude(console, out, document, scenario, inventory, inputs.notes)
    except OSError as error:
        raise SweepError(f"cannot write the result ({one_line(error)}). Run it again to go on from here.") from error


def _announce(
    console: Console, document: Document, scenario: Deletion, inventory: Inventory, preflight: Preflight, inputs: Inputs
) -> None:
    """Also checks the sweep, before any of it is written."""
    with document.explaining():
        settings = Settings.parse(document.values)
        layout = Layout.of(settings.resources, [Node.here()])
    plan = Plan.of(document, settings)
    plan.prepare(dry_run=False, inputs=inputs)
    counts = (f"{len(getattr(inventory, part)):,} {part}" for part in ("forget", "retain", "validation", "test"))
    console.print(f"Images: {', '.join(counts)}, in {len(inventory.labels):,} classes")
    figures = "{retain:.1f}% on retained, {forget:.1f}% on listed and {test:.1f}% on validation images"
    console.print(f"The model scores {figures.format(**preflight.accuracy)} (up to 256 of each).")
    runs = [(one.budget + 1, fmean(map(scenario.epochs, one.space.samples()))) for one in plan.contenders]
    workers = max(1, layout.places([Node.here()])) * (1 if layout.gpus else layout.cpus)
    count, epochs = sum(count for count, _ in runs), sum(count * epochs for count, epochs in runs)
    start = _START_SECONDS * (1 + count / workers * (layout.runner == "train"))
    minutes = (start + preflight.seconds(scenario, epochs, count + 2, workers)) / 60
    console.print(f"The whole search should take about {counted(max(1, round(minutes)), 'minute')} on this machine.\n")


def _conclude(
    console: Console, out: OutFolder, document: Document, scenario: Deletion, inventory: Inventory, notes: list[str]
) -> bool:
    _, standings = open_sweep(out.search.root.location, console.print)
    outcome = Outcome.of(standings)
    run = outcome.run
    warnings = [text[0].upper() + text[1:] for text in (*(run.caveats if run else ()), *dict.fromkeys(notes))]
    warnings = reference_warnings(standings, standings.manifest.scenarios[0].key) + warnings
    if run is None:
        out.set_aside()
        for unfit in ("best", "weights"):
            out.search.root.remove_folder(unfit)
    elif not out.has_model_of(run.id):
        weights = out.search.weights.read(SweepFolder.weights_name(run.id))
        files = scenario.export(weights, run.seed, ReferenceCache(out.root))
        receipt = Receipt(
            created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            versions={name: version(name) for name in ("lethe-ray", "torch")},
            request=scenario.key,
            weights_before=scenario.model.sha256,
            weights_after={
                name: hashlib.sha256(content).hexdigest()
                for name, content in files.items()
                if name in scenario.model.sha256 or not name.endswith(".json")
            },
            forgotten=_forgotten(inventory),
            never_trained_on=inventory.never_trained,
            forgotten_earlier=len(Ledger.beside(scenario.model.folder).files),
            method=run.method,
            options=run.params,
            record=run.id,
            sweep=document.values,
            test_images=[file.path for file in inventory.test],
            before=outcome.before,
            after=run.metrics,
            warnings=warnings,
        )
        out.set_aside()
        out.hand_over(files, receipt)
    page = environment().get_template("request.html.jinja")
    facts = {"outcome": outcome, "warnings": warnings, "files": _forgotten(inventory), "manifest": standings.manifest}
    out.root.write(REPORT, page.render(**facts, statement=STATEMENT, ledger=LEDGER).encode())
    console.print()
    for sentence in (*outcome.sentences, *(f"Note: {text}" for text in warnings), STATEMENT):
        console.print(sentence)
    for title, name in (("Model", MODEL), ("Receipt", RECEIPT), ("Report", REPORT))[0 if run else 2 :]:
        console.print(f"{title + ':':14}{shortest(out.root.path(name))}")
    return run is not None


def _forgotten(inventory: Inventory) -> list[ForgottenFile]:
    paths = (file.path for file in inventory.forget)
    return [
        ForgottenFile(path=path, sha256=inventory.sha256[path], copy_of=inventory.copies.get(path)) for path in paths
    ]
