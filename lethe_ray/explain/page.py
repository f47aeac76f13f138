"""Writes `explain/`: for each scenario the probe's table, the pictures, and a page with all of them."""

import logging

import pandas as pd
import torch

from lethe_ray.errors import BadValue, InputError
from lethe_ray.explain import figures
from lethe_ray.explain.probe import probe
from lethe_ray.methods.one_shot.masks import check_ratio, maskable_grid
from lethe_ray.models.attention import PatchGrid
from lethe_ray.options import share_of
from lethe_ray.report.pictures import Picture
from lethe_ray.report.tables import scenario_title, to_csv
from lethe_ray.report.templates import render_template
from lethe_ray.storage import display_path, file_name
from lethe_ray.storage.records import SweepFolder
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed
from lethe_ray.tuning.reopen import LoadedScenario, Reopened, chosen, chosen_scenarios
from lethe_ray.tuning.results import SweepResults

logger = logging.getLogger(__name__)
PAPER_RATIOS = 0.05, 0.1, 0.2, 0.3
MAX_IMAGES = 12
_PAGE = "index.html"


def explain(
    folder: SweepFolder, results: SweepResults, labels: list[str], methods: list[str], ratios: list[float], images: int
) -> None:
    """Explain the scenarios with these labels. An empty list means all scenarios, all methods or the paper's ratios."""
    if not 1 <= images <= MAX_IMAGES:
        raise InputError(f"--images {images}: use a number from 1 to {MAX_IMAGES}.")
    for ratio in ratios:
        if not 0 < ratio <= 1:
            raise InputError(f"--ratios {ratio}: use a share above 0 and up to 1, such as 0.05 for 5%.")
    manifest = results.manifest
    scenarios = chosen_scenarios("--scenario", labels, manifest)
    methods = chosen("--method", methods, [method.label for method in manifest.methods])
    runtime = WorkerRuntime.on_best_device()
    for entry in scenarios:
        if entry.settings.get("type") == "deletion":
            raise InputError("explain would store pixels of the deleted images. Use lethe-ray audit on this sweep.")
        if entry.settings.get("type") != "one_shot":
            raise InputError("explain is for one-shot sweeps. A continual sweep's heat maps are in its report.html.")
        loaded = LoadedScenario.of(Reopened(folder, results, entry, runtime), methods)
        title = scenario_title(manifest, entry)
        logger.info(f"{title}: seed {loaded.seed}, with all {len(loaded.parts['test']):,} {loaded.split} images")
        target = folder.explain / file_name(entry.label) if len(manifest.scenarios) > 1 else folder.explain
        for name, content in _files(loaded, title, ratios, images).items():
            target.write(name, content)
        logger.info(f"Page: {display_path(target.path(_PAGE))}")


def _files(loaded: LoadedScenario, title: str, ratios: list[float], images: int) -> dict[str, bytes]:
    names, notes = loaded.scenario.dataset.class_names, list(loaded.notes)
    models = [*loaded.references.items(), *loaded.winners.items()]
    torch.manual_seed(derive_seed(loaded.seed, "explain"))
    shown = loaded.parts["forget"].sample(images)
    sample = figures.tsne_sample(loaded.parts["forget"], loaded.parts["retain"])
    pictures: dict[str, Picture] = {}
    table = None
    try:
        with torch.device("meta"):
            grid = maskable_grid(loaded.scenario.factory.build_on_meta())
    except BadValue as error:
        notes.append(f"Only t-SNE is shown, because {error}")
    else:
        ratios = _ratios(ratios, grid, notes)
        table = pd.DataFrame(
            {"model": name} | row
            for name, model in reversed(loaded.references.items())
            for row in probe(model, loaded.parts, ratios, loaded.seed)
        )
        logger.info(table.to_string(index=False, float_format="{:.2f}".format, formatters={"ratio": "{:g}".format}))
        pictures["masked"] = figures.masked_images(models[0][1], shown, names, ratios)
        pictures["attention"] = figures.attention_maps(models, shown, names)
    for note in notes:
        logger.info(f"Note: {note}")
    pictures["tsne"] = figures.tsne(models, *sample, names)
    rows = [] if table is None else table.to_dict("records")
    files = {f"{name}.png": picture.png for name, picture in pictures.items()}
    files |= {f"{name}.pdf": picture.pdf() for name, picture in pictures.items()}
    page = render_template("explain.html.jinja", title=title, loaded=loaded, notes=notes, rows=rows, pictures=pictures)
    return files | {_PAGE: page} | ({} if table is None else {"probe.csv": to_csv(table)})


def _ratios(given: list[float], grid: PatchGrid, notes: list[str]) -> list[float]:
    """Return the ratios to probe. A user's ratio that selects no patch is refused, and a default one is skipped."""
    ratios = []
    for ratio in sorted(set(given or PAPER_RATIOS)):
        if given or share_of(ratio, grid.patches):
            try:
                check_ratio(ratio, grid)
            except BadValue as error:
                raise InputError(f"--ratios: {error}") from error
            ratios.append(ratio)
        else:
            notes.append(f"The paper's ratio {ratio} is left out: of {grid.patches} patches it selects none.")
    return ratios
