"""Writes `explain/`: for each scenario the probe's table, the pictures, and a page with all of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch

from lethe_ray.errors import BadValue, InputError
from lethe_ray.explain import figures
from lethe_ray.explain.probe import probe
from lethe_ray.methods.one_shot.masks import check_ratio, maskable_grid
from lethe_ray.models.attention import PatchGrid
from lethe_ray.options import share_of
from lethe_ray.report.html import environment
from lethe_ray.report.pictures import Picture
from lethe_ray.report.tables import to_csv
from lethe_ray.storage import display_path, file_name
from lethe_ray.storage.records import SweepFolder
from lethe_ray.training.runtime import WorkerRuntime
from lethe_ray.training.seeds import derive_seed
from lethe_ray.tuning.reopen import LoadedScenario, chosen
from lethe_ray.tuning.results import SweepResults

logger = logging.getLogger(__name__)
PAPER_RATIOS = 0.05, 0.1, 0.2, 0.3
MAX_IMAGES = 12
_PAGE = "index.html"


@dataclass(frozen=True)
class ExplainRequest:
    """An empty list asks for all that there are, or for the paper's ratios."""

    scenarios: Sequence[str]
    methods: Sequence[str]
    ratios: Sequence[float]
    images: int

    def __post_init__(self) -> None:
        if not 1 <= self.images <= MAX_IMAGES:
            raise InputError(f"--images {self.images}: use a number from 1 to {MAX_IMAGES}.")
        for ratio in self.ratios:
            if not 0 < ratio <= 1:
                raise InputError(f"--ratios {ratio}: use a share above 0 and up to 1, such as 0.05 for 5%.")


def explain(folder: SweepFolder, results: SweepResults, request: ExplainRequest) -> None:
    manifest = results.manifest
    scenarios = chosen("--scenario", request.scenarios, [entry.label for entry in manifest.scenarios])
    methods = chosen("--method", request.methods, [method.label for method in manifest.methods])
    runtime = WorkerRuntime.on_best_device()
    for entry in (entry for entry in manifest.scenarios if entry.label in scenarios):
        if entry.settings.get("type") == "deletion":
            raise InputError("explain would store pixels of the deleted images. Use lethe-ray audit on this sweep.")
        if entry.settings.get("type") != "one_shot":
            raise InputError("explain is for one-shot sweeps. A continual sweep's heat maps are in its report.html.")
        loaded = LoadedScenario.open(folder, results, entry, methods, runtime)
        several = len(manifest.scenarios) > 1
        title = f"{manifest.name}, {entry.label}" if several else manifest.name
        logger.info(f"{title}: seed {loaded.seed}, with all {len(loaded.parts['test']):,} {loaded.split} images")
        target = folder.explain / file_name(entry.label) if several else folder.explain
        for name, content in _files(loaded, title, request).items():
            target.write(name, content)
        logger.info(f"Page: {display_path(target.path(_PAGE))}")


def _files(loaded: LoadedScenario, title: str, request: ExplainRequest) -> dict[str, bytes]:
    names, notes = loaded.scenario.dataset.class_names, list(loaded.notes)
    models = [*loaded.references.items(), *loaded.winners.items()]
    torch.manual_seed(derive_seed(loaded.seed, "explain"))
    shown = loaded.parts["forget"].sample(request.images)
    sample = figures.tsne_sample(loaded.parts["forget"], loaded.parts["retain"])
    pictures: dict[str, Picture] = {}
    table = None
    try:
        with torch.device("meta"):
            grid = maskable_grid(loaded.scenario.factory.build_on_meta())
    except BadValue as error:
        notes.append(f"Only t-SNE is shown, because {error}")
    else:
        ratios = _ratios(request.ratios, grid, notes)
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
    page = environment().get_template("explain.html.jinja")
    rows = [] if table is None else table.to_dict("records")
    files = {f"{name}.png": picture.png for name, picture in pictures.items()}
    files[_PAGE] = page.render(title=title, loaded=loaded, notes=notes, rows=rows, pictures=pictures).encode()
    return files if table is None else files | {"probe.csv": to_csv(table)}


def _ratios(given: Sequence[float], grid: PatchGrid, notes: list[str]) -> list[float]:
    """A ratio that selects no patch is refused if it was asked for, and otherwise left out."""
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
