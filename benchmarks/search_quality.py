"""The part of `speed.py` that counts how many trials TPE needs to match random search, on digits."""

import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path
from statistics import fmean, median

import pruning_study
from workload import plan_of

from lethe_ray.config.settings import Resources
from lethe_ray.executors.local import LocalExecutor
from lethe_ray.storage.lease import Lease
from lethe_ray.tuning.session import Session

QUICKSTART = Path(__file__).parents[1] / "sweeps/quickstart.yaml"
BUDGET, BLOCK = 30, 20
SEEDS = (*range(BLOCK), *range(100, 100 + BLOCK))
"""Two blocks, because the median of twenty searches still falls on either side of the target."""


def gaps(sampler: str, seed: int, storage: Path) -> list[float]:
    """Of one trial after another. The seed draws the forget set, and starts the sampler."""
    search = {"sampler": sampler, "trials": BUDGET, "objectives": {"avg_gap": "min"}}
    seeds = {"search": [seed], "final": []}
    plan = plan_of(
        QUICKSTART, name=f"{sampler}{seed}", storage=str(storage), search=search, seeds=seeds, **{"methods.ft": None}
    )
    session = Session(plan, plan.prepare(dry_run=False))
    session.begin()
    LocalExecutor(Resources(runner="local", gpus_per_trial=0)).run(session.scheduler, Lease(plan.folder.root))
    trials = session.scheduler.results.trials(session.manifest.scenarios[0].key, "lethevit")
    return [trial.metrics.get("avg_gap", math.inf) for trial in trials]


def both(seed: int, storage: Path) -> tuple[list[float], list[float]]:
    return gaps("random", seed, storage), gaps("tpe", seed, storage)


def trials_needed(random: list[float], tpe: list[float]) -> float:
    return next((count for count, gap in enumerate(tpe, start=1) if gap <= min(random)), math.inf)


def search(npz: Path, folder: Path) -> None:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        pairs = list(processes.map(both, SEEDS, repeat(folder)))
    counts = [trials_needed(*pair) for pair in pairs]
    print(f"search: {counts} trials, where inf is more than {BUDGET}; median {median(counts)} (target 15 or fewer)")
    print(f"  the medians of the two blocks of seeds: {median(counts[:BLOCK])} and {median(counts[BLOCK:])}")
    for sampler, searches in zip(("random", "tpe"), zip(*pairs, strict=True), strict=True):
        best = {count: round(fmean(min(one[:count]) for one in searches), 2) for count in (10, 15, 20, BUDGET)}
        print(f"  {sampler}: mean best AG by the number of trials {best}")
    pruning_study.report(str(folder / f"random{seed}") for seed in SEEDS)
