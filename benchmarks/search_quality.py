"""The part of `speed.py` that counts how many trials a search needs to match random search, on digits.

    python benchmarks/search_quality.py STORAGE

On its own it keeps the sweeps in STORAGE, and can be resumed.
"""

import math
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from statistics import fmean, median
from typing import Any

import pruning_study
from workload import plan_of

from lethe_ray.config.settings import Resources
from lethe_ray.executors.local import LocalExecutor
from lethe_ray.storage.lease import Lease
from lethe_ray.tuning.session import Session

QUICKSTART = Path(__file__).parents[1] / "sweeps/quickstart.yaml"
BUDGET, TARGET, BLOCK = 30, 10, 20
SEEDS = (*range(BLOCK), *range(100, 100 + BLOCK))
"""Two blocks, which show how unsteady the median is."""


class _Reached(Exception):
    pass


def gaps(name: str, seed: int, storage: Path, search: dict[str, Any], goal: float = -1) -> list[float]:
    """Of one trial after another, until `TARGET` are done and one reaches `goal`. The seed draws the forget set."""
    search = search | {"trials": BUDGET, "objectives": {"avg_gap": "min"}}
    only = {"methods.ft": None, "methods.mimic": None, "seeds": {"search": [seed], "final": []}}
    plan = plan_of(QUICKSTART, name=f"{name}{seed}", storage=str(storage), search=search, **only)
    session = Session(plan, plan.prepare(dry_run=False))

    def so_far() -> list[float]:
        trials = session.scheduler.results.trials(session.manifest.scenarios[0].key, "lethevit")
        return [trial.metrics.get("avg_gap", math.inf) for trial in trials]

    def stop_if_reached(_: object) -> None:
        if len(found := so_far()) >= TARGET and min(found) <= goal:
            raise _Reached

    session.begin()
    session.scheduler.listeners.append(stop_if_reached)
    with suppress(_Reached):
        LocalExecutor(Resources(runner="local", gpus_per_trial=0)).run(session.scheduler, Lease(plan.folder.root))
    return so_far()


def at_random(seed: int, storage: Path) -> list[float]:
    return gaps("random", seed, storage, {"sampler": "random"})


def searches(seed: int, goal: float, storage: Path) -> dict[str, list[float]]:
    """The warm one starts from the random search on another forget set, whose 30 trials it does not count."""
    settings: dict[str, dict[str, Any]] = {
        "tpe": {},
        "warm": {"start_from": [f"random{seed ^ 1}"]},
    }
    return {name: gaps(name, seed, storage, search, goal) for name, search in settings.items()}


def search(npz: Path | None, folder: Path) -> None:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        random = list(processes.map(at_random, SEEDS, repeat(folder)))
        goals = [min(one) for one in random]
        found = list(processes.map(searches, SEEDS, goals, repeat(folder)))
    early = fmean(min(one[:TARGET]) for one in random)
    print(f"search, random: mean best AG {early:.2f} after {TARGET} trials, and {fmean(goals):.2f} after {BUDGET}")
    for name in found[0]:
        counts = [
            next((count for count, gap in enumerate(one[name], start=1) if gap <= goal), math.inf)
            for one, goal in zip(found, goals, strict=True)
        ]
        early = fmean(min(one[name][:TARGET]) for one in found)
        print(
            f"search, {name}: median {median(counts)} trials (target {TARGET}; inf is more than {BUDGET}), by block "
            f"{median(counts[:BLOCK])} and {median(counts[BLOCK:])}; {sum(count <= TARGET for count in counts)} of "
            f"{len(counts)} within {TARGET}, where the mean best AG is {early:.2f}"
        )
    pruning_study.report(str(folder / f"random{seed}") for seed in SEEDS)


if __name__ == "__main__":
    search(None, Path(sys.argv[1]).absolute())
