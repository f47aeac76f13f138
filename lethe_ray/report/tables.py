"""Builds the rows of `trials.csv` and `summary.csv`."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import stdev
from typing import Any

import pandas as pd

from lethe_ray.errors import last_line
from lethe_ray.evaluation.one_shot import RELEARNED
from lethe_ray.storage.records import SPLITS, Manifest, Metric, Record, Scalar, ScenarioEntry, as_scalar
from lethe_ray.tuning.results import SweepResults, Trial, front_of, means, reported_phase


@dataclass(frozen=True)
class SummaryRow:
    """A row of the summary: a method's winner, or a reference model, over the seeds that are reported."""

    method: str
    runs: list[Record]
    expected: int
    trials: list[Trial] | None = None
    """The method's trials, or `None` for a reference model."""
    winner: Trial | None = None

    @property
    def good_runs(self) -> list[Record]:
        return [run for run in self.runs if run.status == "ok"]

    @property
    def status(self) -> str:
        if self.trials is not None and self.winner is None:
            return "no_winner"
        if len(self.good_runs) < len(self.runs):
            return "unstable"
        return "ok" if len(self.runs) == self.expected else "pending"

    @property
    def means(self) -> dict[str, float]:
        return means(self.good_runs)

    @property
    def spreads(self) -> dict[str, float]:
        """Return the sample standard deviations. There are none with only one seed."""
        runs = self.good_runs
        return {name: stdev(run.metrics[name] for run in runs) for name in self.means if len(runs) > 1}

    def count(self, status: str) -> int:
        return sum(trial.status == status for trial in self.trials or ())

    def cell(self, name: str, metric: Metric) -> str:
        return " ± ".join(metric.text(values[name]) for values in (self.means, self.spreads) if name in values)


def summary_rows(results: SweepResults, scenario: str) -> list[SummaryRow]:
    manifest = results.manifest
    phase = reported_phase(manifest)
    expected = len(manifest.seeds[phase])
    rows = [SummaryRow(name, results.reference(scenario, name, phase), expected) for name in manifest.roles.names]
    for method in manifest.methods:
        winner = results.winner(scenario, method.label)
        runs = winner.in_phase(phase) if winner else []
        rows.append(SummaryRow(method.label, runs, expected, results.trials(scenario, method.label), winner))
    return rows


def shown_metrics(rows: Sequence[SummaryRow], manifest: Manifest, extras: Collection[str]) -> list[str]:
    """Return the headline metrics and `extras`. Relearning is left out where no row has it, as without final seeds."""
    names = [name for name, metric in manifest.metrics.items() if metric.headline or name in extras]
    return [name for name in names if name != RELEARNED or any(name in row.means for row in rows)]


def summary_table(results: SweepResults) -> pd.DataFrame:
    manifest = results.manifest
    rows = []
    for scenario in manifest.scenarios:
        for row in summary_rows(results, scenario.key):
            cells: dict[str, Any] = {"scenario": scenario.label, "method": row.method, "status": row.status}
            cells |= {"split": SPLITS[reported_phase(manifest)], "seeds": len(row.good_runs)}
            if row.trials is not None:
                cells |= {"trials": len(row.trials), "diverged": row.count("diverged"), "failed": row.count("failed")}
                cells["trial"] = row.winner.number if row.winner else None
            spreads = {f"{name}_std": value for name, value in row.spreads.items()}
            rows.append(cells | row.means | spreads | (_param_columns(row.winner.runs[0]) if row.winner else {}))
    metrics = [column for name in manifest.metrics for column in (name, f"{name}_std")]
    counts = ["seeds", "trials", "diverged", "failed", "trial"]
    return _frame(rows, ["scenario", "method", "status", "split", *counts, *metrics], metrics, counts)


def trial_rows(results: SweepResults) -> list[tuple[Record, dict[str, Any]]]:
    """Return each record with its row. A trial's search runs are on a front together, and its final runs never are."""
    manifest = results.manifest
    rows = []
    for scenario in manifest.scenarios:
        usable = results.usable(scenario.key)
        overall = _run_ids(front_of(usable, manifest.objectives))
        references = itertools.product(manifest.seeds, manifest.roles.names)
        runs = [run for phase, name in references for run in results.reference(scenario.key, name, phase)]
        own_front, winning = set(), set()
        for method in manifest.methods:
            runs += [run for trial in results.trials(scenario.key, method.label) for run in trial.runs]
            own_front |= _run_ids(front_of([one for one in usable if one.method == method.label], manifest.objectives))
            if winner := results.winner(scenario.key, method.label):
                winning |= {run.id for run in winner.runs}
        for run in runs:
            row = {"scenario": scenario.label, "method": run.method, "phase": run.phase, "seed": run.seed}
            row |= {"status": run.status, "on_front": run.id in overall, "on_method_front": run.id in own_front}
            row |= {"winner": run.id in winning, "trial": run.number, "record": run.id}
            row["error"] = last_line(run.error) if run.error else None
            rows.append((run, row | run.metrics | _param_columns(run)))
    return rows


def trials_table(results: SweepResults) -> pd.DataFrame:
    first = ["scenario", "method", "phase", "seed", "status", "on_front", "on_method_front", "winner", "trial"]
    metrics = list(results.manifest.metrics)
    rows = [row for _, row in trial_rows(results)]
    return _frame(rows, [*first, *metrics], metrics, ["trial"], last=["error", "record"])


def to_csv(table: pd.DataFrame) -> bytes:
    """Return a table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].map(
            lambda value: f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
        )
    return safe.to_csv(index=False, lineterminator="\n").encode()


def settings_text(trial: Trial, manifest: Manifest) -> str:
    """Return the searched options of a trial, as text that is short enough for a table."""
    searched = next(method.searched for method in manifest.methods if method.label == trial.method)
    pairs = ((name, trial.runs[0].params.get(name)) for name in searched)
    return ", ".join(f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}" for name, value in pairs)


def scenario_title(manifest: Manifest, entry: ScenarioEntry) -> str:
    return f"{manifest.name}, {entry.label}" if len(manifest.scenarios) > 1 else manifest.name


def _run_ids(trials: Iterable[Trial]) -> set[str]:
    return {run.id for trial in trials for run in trial.in_phase("search")}


def _param_columns(run: Record) -> dict[str, Scalar]:
    return {f"params/{name}": as_scalar(value) for name, value in run.params.items()}


def _frame(
    rows: list[dict[str, Any]], first: list[str], reals: list[str], counts: list[str], last: Sequence[str] = ()
) -> pd.DataFrame:
    params = sorted({name for row in rows for name in row if name.startswith("params/")})
    whole = [name for name in params if all(type(row[name]) is int for row in rows if name in row)]
    types = dict.fromkeys(reals, "float64") | dict.fromkeys(counts + whole, "Int64")
    return pd.DataFrame(rows, columns=[*first, *params, *last]).astype(types)
