"""Runs every grid point of a sweep file on one device, with no Ray, and prints a JSON line for each run.

    python benchmarks/without_ray.py sweeps/rts.yaml --set scenario.data.name=mnist 'seeds.final=[1]'

It is for timing the jobs alone, and for a GPU machine that has no Ray. It uses the final seeds on test, or with
`seeds.final=[]` the search seeds on validation.
"""

import argparse
import json

import torch

from lethe_ray.records import Split
from lethe_ray.scenario import Outcome
from lethe_ray.search.document import Document
from lethe_ray.search.plan import Plan
from lethe_ray.search.settings import Settings
from lethe_ray.training.context import Host
from lethe_ray.training.references import ReferenceCache


def report(outcome: Outcome, **names: object) -> None:
    grids = {name: grid.values for name, grid in outcome.grids.items()}
    print(json.dumps({**names, **outcome.metrics, "error": outcome.error, "grids": grids}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    document = Document.read(arguments.file)
    for assignment in arguments.set:
        document.override(assignment)
    plan = Plan.of(document, Settings.parse(document.values))
    for contender in plan.contenders:
        contender.space.check_grid()
    scenarios = plan.prepare(dry_run=False).scenarios
    torch.set_num_threads(plan.settings.resources.cpus_per_trial)
    host, cache = Host(torch.device("cuda" if torch.cuda.is_available() else "cpu")), ReferenceCache(plan.storage)
    split: Split = "test" if plan.seeds["final"] else "validation"
    for seed in plan.seeds["final"] or plan.seeds["search"]:
        for label, scenario in scenarios.items():
            for reference in scenario.references(seed):
                if cache.entry(reference.key) is None:
                    scenario.train_reference(reference.name, seed, cache, host)
            references = scenario.measure_references(seed, split, cache, host)
            for name, outcome in references.items():
                report(outcome, scenario=label, method=name, seed=seed, split=split)
            measured = {name: outcome.metrics for name, outcome in references.items()}
            for contender in plan.contenders:
                for point in contender.space.grid():
                    outcome = scenario.run(contender.space.build(point), seed, split, measured, cache, host)
                    report(outcome, scenario=label, method=contender.label, point=point, seed=seed, split=split)


if __name__ == "__main__":
    main()
