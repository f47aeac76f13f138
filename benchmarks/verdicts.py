"""Measures how often the verdict is wrong, on the requests that retrains.py has made.

    python benchmarks/verdicts.py run DIR MODEL [--weakened N]    # adds to DIR/verdicts.jsonl, and resumes
    python benchmarks/verdicts.py table DIR ...

Each request is carried out by `lethe-ray unlearn` with its defaults. The verdict is also asked about the real Retrain,
and about N runs that are weakened on purpose, in turn. truth.py says which models match Retrain.
"""

import argparse
import contextlib
import io
import json
import tempfile
from pathlib import Path

import owner
import pandas as pd
import torch
from truth import Request

from lethe_ray.cli import build_parser, main
from lethe_ray.config.matrix import matrix_cells
from lethe_ray.deletion.candidates import MimicRun
from lethe_ray.deletion.case import Case
from lethe_ray.deletion.examination import Examination
from lethe_ray.deletion.flags import Flags
from lethe_ray.deletion.reading import Reading
from lethe_ray.deletion.runtime import runtime_for
from lethe_ray.deletion.verdict import Verdict
from lethe_ray.methods.one_shot.context import Extras, OneShotContext
from lethe_ray.methods.registry import BUILT_IN
from lethe_ray.scenarios.base import InputCache

WEAKENED = {
    "a short run": None,
    "small steps": ("mimic", {"step_size": 0.3}),
    "plain fine-tuning": ("ft", {"optimizer": "adamw", "lr": 2e-3, "epochs": 2, "batch_size": 64}),
    "too much": (
        "neggrad_plus",
        {"optimizer": "adamw", "lr": 1e-3, "epochs": 1, "batch_size": 64, "forget_weight": 0.2},
    ),
    "shuffled": ("shuffle_control", {"optimizer": "adamw", "lr": 1e-3, "epochs": 3, "batch_size": 64}),
}
SHORT_RUN = 640
RESULTS = "verdicts.jsonl"


def arguments(request: Request, out: str) -> list[str]:
    paths = {"data": request.folder / "manifest.csv", "forget": request.folder / f"{request.name}.txt", "out": out}
    model = owner.model_flags(request.model, request.folder / "original.pt")
    return ["unlearn", *model, *(f"--{name}={path}" for name, path in paths.items())]


def by_command(request: Request) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        if main(arguments(request, out)):
            return {"verdict": "no model"}
        receipt = json.loads(Path(out, "receipt.json").read_text())
        found = request.measure(owner.restored(request.model, Path(out, "model/original.pt")))
    return {name: receipt[name] for name in ("verdict", "passes", "seconds", "doubts", "tests")} | request.gaps(found)


def case_of(request: Request) -> Case:
    flags, inputs = Flags(vars(build_parser().parse_args(arguments(request, "unused")))), InputCache(download=False)
    (cell,) = matrix_cells(flags.search().without_methods(), {})
    return Case.of(cell.spec, scenario := cell.spec.scenario(inputs), inputs, runtime_for(None, scenario))


def weakened(case: Case, name: str) -> dict[str, torch.Tensor]:
    model = case.scenario.model.build()
    if method := WEAKENED[name]:
        context = OneShotContext(0, case.runtime, extras=Extras(case.validation.sample.images))
        BUILT_IN[method[0]][0].parse(method[1]).unlearn(model, case.forget.images, case.retain.images, context)
    else:
        MimicRun(case).run(model, SHORT_RUN, 0)
    return model.network.state_dict()


def examined(
    request: Request, given: Reading, weights: dict[str, torch.Tensor], *, is_retrain: bool
) -> dict[str, object]:
    model, plain = given.case.scenario.model.build(), owner.build(request.model)
    for network in (model.network, plain):
        network.load_state_dict(weights)
    findings = Examination(given, Reading(given.case, model)).findings()
    gaps = request.gaps(request.retrain if is_retrain else request.measure(plain))
    return {"verdict": Verdict.of(findings).word} | findings.model_dump(include={"doubts", "tests"}) | gaps


def run(folder: Path, model: str, count: int) -> None:
    results = folder / RESULTS
    done = {json.loads(line)["request"] for line in results.read_text().splitlines()} if results.exists() else set()
    lists = [path for path in sorted(folder.glob("*/*.txt")) if path.stem != "all" and path.with_suffix(".pt").exists()]
    for number, path in enumerate(lists):
        if path.stem in done:
            continue
        request = Request(model, path.parent.resolve(), path.stem)
        given = Reading(case := case_of(request), case.scenario.model.build())
        rows = {"default": by_command(request)}
        rows["Retrain"] = examined(request, given, torch.load(path.with_suffix(".pt")), is_retrain=True)
        for turn in range(number * count, (number + 1) * count):
            name = list(WEAKENED)[turn % len(WEAKENED)]
            rows[name] = examined(request, given, weakened(case, name), is_retrain=False)
        with results.open("a") as file:
            file.writelines(json.dumps({"request": path.stem, "run": name} | row) + "\n" for name, row in rows.items())
        print(path.stem, {name: row["verdict"] for name, row in rows.items()}, flush=True)


def table(folders: list[Path]) -> None:
    rows = pd.concat(
        [pd.read_json(one / RESULTS, lines=True).assign(study=one.name) for one in folders], ignore_index=True
    )
    rows["kind"] = rows.request.str.rstrip("0123456789")
    rows["group"] = rows.run.where(~rows.run.isin(WEAKENED), "weakened")
    models = rows[rows.verdict != "no model"].astype({"within_margins": bool, "within_noise": bool})
    print(pd.crosstab([rows.group, rows.kind], rows.verdict), pd.crosstab(rows.run, rows.verdict), sep="\n\n")
    for matches in (models.within_margins, models.within_margins & models.within_noise):
        print("\n", pd.crosstab([matches.rename("matches Retrain"), models.group], models.verdict))
    columns = {"within_noise": ["sum", "size"], "accuracy_gap": "mean", "test_gap": ["mean", "min"], "passes": "mean"}
    print("\n", models[models.run == "default"].groupby(["study", "kind"]).agg(columns).round(1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    (running := commands.add_parser("run")).add_argument("folder", type=Path)
    running.add_argument("model", choices=owner.MODELS)
    running.add_argument("--weakened", type=int, default=2)
    commands.add_parser("table").add_argument("folders", type=Path, nargs="+")
    given = parser.parse_args()
    run(given.folder, given.model, given.weakened) if given.command == "run" else table(given.folders)
