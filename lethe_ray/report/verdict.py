"""Sums up a scenario's results in sentences."""

from collections.abc import Mapping, Sequence

from lethe_ray.errors import counted, last_line
from lethe_ray.report.flags import edge_warnings, flags
from lethe_ray.report.ranking import Ranking
from lethe_ray.report.tables import SummaryRow, summary_rows
from lethe_ray.storage.records import Manifest, Scalar
from lethe_ray.tuning.results import SweepResults, reported_phase

_AGAINST_NOTHING = {
    "apart": "improves on",
    "unclear": "is on every seed, though not beyond chance, better than",
    "tie": "is not clearly better than",
}


def basis(manifest: Manifest) -> str:
    """Return a sentence that says which split and seeds the reported metrics come from."""
    seeds = manifest.seeds[reported_phase(manifest)]
    listed = f"seed{'s' if len(seeds) > 1 else ''} {', '.join(map(str, seeds))}"
    spread = ", mean ± standard deviation" if len(seeds) > 1 else ""
    if manifest.seeds["final"]:
        alone = " One seed cannot tell a lead from chance." if len(seeds) == 1 else ""
        return f"Winners of the search on validation, confirmed on test with fresh {listed}{spread}.{alone}"
    return f"Not confirmed: these are the validation figures that picked the winners ({listed}), so they flatter them."


def verdict(results: SweepResults, scenario: str) -> list[str]:
    """Return the findings, after any warning about a reference model, because that bears on all of them."""
    return reference_warnings(results, scenario) + _findings(results, scenario)


def missing_results(results: SweepResults) -> list[str]:
    """Return a sentence for each method that has no usable result in a scenario."""
    manifest = results.manifest
    rows = ((entry.key, row) for entry in manifest.scenarios for row in summary_rows(results, entry.key))
    return [manifest.in_scenario(key, text) for key, row in rows if (text := missing_result_reason(row, manifest))]


def reference_warnings(results: SweepResults, scenario: str) -> list[str]:
    """Return the caveats of the first reference run that has any. Other seeds would only repeat them."""
    runs = (run for run in results.records if run.scenario == scenario and run.trial is None)
    return next((run.caveats for run in runs if run.caveats), [])


def _findings(results: SweepResults, scenario: str) -> list[str]:
    manifest = results.manifest
    rows = summary_rows(results, scenario)
    ranking = Ranking(rows, manifest)
    caveats = _caveats([row for row in rows if row.trials is not None], manifest)
    if not ranking.order:
        return ["No method has a complete result.", *caveats]

    metric, score, (best, *others), tied = ranking.metric, ranking.scores, ranking.order, ranking.methods("tie")
    roles = manifest.roles
    cost, text = manifest.metrics[metric].cost, manifest.metrics[metric].text
    if len(tied) > 1:
        names = [f"{name} ({text(score[name])})" for name in tied]
        sentences = [f"{', '.join(names[:-1])} and {names[-1]} tie on {metric}.", ranking.rule]
    elif others:
        sentences = [f"{best} is best, with {metric} {text(score[best])}; {others[0]} has {text(score[others[0]])}."]
        sentences += _unsteady_lead(ranking, others[0])
    else:
        sentences = [f"{best} reaches {metric} {text(score[best])}."]
    if unclear := ranking.methods("unclear"):
        sentences.append(f"Behind {best} on every seed, but it takes more seeds to be sure: {', '.join(unclear)}.")
    if roles.untouched is None:
        if rest := [name for name in manifest.objectives if name != metric]:
            sentences += [f"{name} has {manifest.format_metrics(ranking.rows[name].means, rest)}." for name in tied]
        if not cost and roles.target in score:
            sentences.append(f"The reference, {roles.target}, reaches {metric} {text(score[roles.target])}.")
    elif not cost and (untouched := roles.untouched) in score:
        outcome = ranking.outcome(untouched) if ranking.sign * (score[untouched] - score[best]) > 0 else "tie"
        sentences.append(f"{best} {_AGAINST_NOTHING[outcome]} doing nothing, which scores {text(score[untouched])}.")
        if outcome == "apart":
            sentences += _unsteady_lead(ranking, untouched)
    if ranking.noise is not None:
        noise = text(ranking.noise)
        sentences.append(f"The noise floor is {noise}: that far apart are {roles.target} and {roles.noise}.")
        target = ranking.rows[roles.target or ""]
        if len(target.runs) > 1 and not any(target.spreads.get(name, 1) for name in ("forget_acc", "test_acc")):
            sentences.append(f"{roles.target} is the same on every seed, so the floor and the ties rest on one pair.")
    return sentences + flags(rows, manifest) + edge_warnings(rows, manifest) + borrowing(rows, manifest) + caveats


def borrowing(rows: Sequence[SummaryRow], manifest: Manifest) -> list[str]:
    """Say which methods started from other sweeps, since their tuning there is in no budget here."""
    sentences = []
    for row in rows:
        if sweeps := [manifest.borrowed[one.id] for one in row.trials or () if one.id in manifest.borrowed]:
            names = ", ".join(dict.fromkeys(sweeps))
            sentences.append(
                f"{row.method} took the options of {counted(len(sweeps), 'trial')} from {names}, "
                "so it has had more tuning than its budget shows."
            )
    return sentences


def missing_result_reason(row: SummaryRow, manifest: Manifest) -> str | None:
    """Return why a method has no usable result, or `None` if it has one."""
    if row.status == "pending" and row.trials is not None:
        return f"{row.method} is not confirmed yet."
    if row.trials is None or row.good_runs:
        return None
    runs = row.runs or [run for trial in row.trials for run in trial.runs]
    failure = next((last_line(run.error) for run in runs if run.status == "failed" and run.error), None)
    cause = f" One error was: {failure}" if failure else ""
    if row.winner is not None:
        return f"{row.method} has no usable result: its winner diverged or failed on the final seeds.{cause}"
    if not any(trial.status for trial in row.trials):
        return f"{row.method} has no finished trial."
    counts = {
        "diverged": row.count("diverged"),
        "failed": row.count("failed"),
        "lacked an objective": sum(trial.status == "ok" and not trial.usable(manifest) for trial in row.trials),
        "broke a limit in search.require": sum(trial.usable(manifest) for trial in row.trials),
    }
    reasons = ", ".join(f"{count} {reason}" for reason, count in counts.items() if count)
    return f"{row.method} has no usable trial: {reasons}.{_nearest_misses(row, manifest)}{cause}"


def _nearest_misses(row: SummaryRow, manifest: Manifest) -> str:
    """Return a sentence for each limit that no trial met, with the value that came nearest."""
    text = ""
    for name, limit in manifest.require.items():
        values = [trial.metrics[name] for trial in row.trials or () if name in trial.metrics]
        if values and limit.excess(nearest := min(values, key=limit.excess)):
            text += f" The nearest {name} was {manifest.metrics[name].text(nearest)}."
    return text


def _caveats(methods: list[SummaryRow], manifest: Manifest) -> list[str]:
    caveats = [text for row in methods if (text := missing_result_reason(row, manifest) or _unstable(row))]
    caveats += [
        f"{row.method} met the limit on {name} in the search, but breaks it on test, "
        f"with {manifest.metrics[name].text(row.means[name])}."
        for row in methods
        for name, limit in manifest.require.items()
        if name in row.means and limit.excess(row.means[name])
    ]
    caveats += dict.fromkeys(f"{row.method}: {text}" for row in methods for run in row.runs for text in run.caveats)
    budgets = {row.method: len(row.trials or ()) for row in methods}
    if len(set(budgets.values())) > 1:
        listed = ", ".join(f"{name} {count}" for name, count in budgets.items())
        caveats.append(f"The methods had different numbers of trials: {listed}.")
    runs = [run for row in methods for trial in row.trials or () for run in trial.runs if run.environment]
    hardware = sorted({_hardware(run.environment) for run in runs})
    if len(hardware) > 1:
        caveats.append(f"Times cannot be compared, because runs had different hardware: {'; '.join(hardware)}.")
    return caveats


def _hardware(environment: Mapping[str, Scalar]) -> str:
    workers = environment.get("workers", 1)
    precision = f" in {environment['precision']}" if "precision" in environment else ""
    distributed = f" on {workers} workers" if workers != 1 else ""
    return f"{environment['device']} with threads = {environment['threads']}{distributed}{precision}"


def _unstable(row: SummaryRow) -> str | None:
    if row.status == "unstable":
        return (
            f"{row.method} is not ranked: its winner diverged or failed on {len(row.runs) - len(row.good_runs)} "
            f"of {row.expected} final seeds, and its figures cover only the others."
        )
    return None


def _unsteady_lead(ranking: Ranking, other: str) -> list[str]:
    gaps = ranking.against_best(other).by_seed
    ahead = sum(ranking.sign * gap > 0 for gap in gaps)
    return [f"It is ahead on only {ahead} of {len(gaps)} seeds."] if ahead < len(gaps) else []
