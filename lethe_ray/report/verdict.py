"""What a scenario's summary shows, in sentences."""

from statistics import fmean, stdev

from lethe_ray.errors import last_line
from lethe_ray.records import Manifest
from lethe_ray.report.standings import Standings, reported_phase
from lethe_ray.report.tables import Line, summary_lines


def basis(manifest: Manifest) -> str:
    seeds = manifest.seeds[reported_phase(manifest)]
    listed = f"seed{'s' if len(seeds) > 1 else ''} {', '.join(map(str, seeds))}"
    spread = ", mean ± standard deviation" if len(seeds) > 1 else ""
    if manifest.seeds["final"]:
        return f"Winners of the search on validation, confirmed on test with fresh {listed}{spread}."
    return f"Not confirmed: these are the validation figures that picked the winners ({listed}), so they flatter them."


def verdict(standings: Standings, scenario: str) -> list[str]:
    manifest = standings.manifest
    metric, way = next(iter(manifest.objectives.items()))
    sign = 1 if way == "min" else -1
    lines = {line.method: line for line in summary_lines(standings, scenario)}
    methods = [lines[method.label] for method in manifest.methods]
    score = {name: line.means[metric] for name, line in lines.items() if line.status == "ok" and metric in line.means}
    ranked = sorted((line.method for line in methods if line.method in score), key=lambda name: sign * score[name])
    caveats = _caveats(methods, manifest)
    if not ranked:
        return ["No method has a complete result.", *caveats]

    best = ranked[0]
    yardsticks = manifest.yardsticks
    cost, text = manifest.metrics[metric].cost, manifest.metrics[metric].text
    noise = None
    if not cost and yardsticks.noise in score and yardsticks.target in score:
        noise = fmean(map(abs, _differences(lines[yardsticks.noise], lines[yardsticks.target], metric)))
    by_seeds = yardsticks.noise is None and lines[best].expected > 1
    margins = {name: stdev(_differences(lines[name], lines[best], metric)) if by_seeds else noise for name in ranked}
    tied = [name for name in ranked if abs(score[name] - score[best]) <= (margins[name] or 0)]
    if len(tied) > 1:
        figures = [f"{name} ({text(score[name])})" for name in tied]
        sentences = [f"{', '.join(figures[:-1])} and {figures[-1]} tie on {metric}."]
    elif len(ranked) > 1:
        sentences = [f"{best} is best, with {metric} {text(score[best])}; {ranked[1]} has {text(score[ranked[1]])}."]
        sentences += _unsteady_lead(lines[best], lines[ranked[1]], metric, sign)
    else:
        sentences = [f"{best} reaches {metric} {text(score[best])}."]
    if by_seeds and len(tied) > 1:
        sentences.append("A lead is a tie if it is no larger than its standard deviation over the seeds.")
    if yardsticks.untouched is None:
        others = [name for name in manifest.objectives if name != metric]
        sentences += [f"{name} has {manifest.spell(lines[name].means, others)}." for name in tied if others]
        if not cost and yardsticks.target in score:
            sentences.append(f"The reference, {yardsticks.target}, reaches {metric} {text(score[yardsticks.target])}.")
    if not cost and yardsticks.untouched in score:
        untouched = score[yardsticks.untouched]
        better = sign * (untouched - score[best]) > (noise or 0)
        judgement = "improves on" if better else "is not clearly better than"
        sentences.append(f"{best} {judgement} doing nothing, which scores {text(untouched)}.")
        if better:
            sentences += _unsteady_lead(lines[best], lines[yardsticks.untouched], metric, sign)
    if noise is not None:
        sentences.append(
            f"The noise floor is {text(noise)}: that far apart are {yardsticks.target} and {yardsticks.noise}, "
            "so a smaller difference is a tie."
        )
    return sentences + caveats


def trouble(line: Line, manifest: Manifest) -> str | None:
    """Why a method has no usable result, if it has none."""
    if line.status == "pending" and line.trials is not None:
        return f"{line.method} is not confirmed yet."
    if line.trials is None or line.good_runs:
        return None
    runs = line.runs or [run for trial in line.trials for run in trial.runs]
    failure = next((last_line(run.error) for run in runs if run.status == "failed" and run.error), None)
    cause = f" One error was: {failure}" if failure else ""
    if line.winner is not None:
        return f"{line.method} has no usable result: its winner diverged or failed on the final seeds.{cause}"
    if not any(trial.status for trial in line.trials):
        return f"{line.method} has no finished trial."
    counts = {
        "diverged": line.count("diverged"),
        "failed": line.count("failed"),
        "lacked an objective": sum(trial.status == "ok" and not trial.usable(manifest) for trial in line.trials),
        "broke a limit in search.require": sum(trial.usable(manifest) for trial in line.trials),
    }
    reasons = ", ".join(f"{count} {reason}" for reason, count in counts.items() if count)
    return f"{line.method} has no usable trial: {reasons}.{_nearest_misses(line, manifest)}{cause}"


def _nearest_misses(line: Line, manifest: Manifest) -> str:
    """For each limit that no trial met, the value that came nearest."""
    text = ""
    for name, limit in manifest.require.items():
        values = [trial.metrics[name] for trial in line.trials or () if name in trial.metrics]
        if values and limit.excess(nearest := min(values, key=limit.excess)):
            text += f" The nearest {name} was {manifest.metrics[name].text(nearest)}."
    return text


def _caveats(methods: list[Line], manifest: Manifest) -> list[str]:
    caveats = [text for line in methods if (text := trouble(line, manifest) or _unstable(line))]
    caveats += [
        f"{line.method} met the limit on {name} in the search, but breaks it on test, "
        f"with {manifest.metrics[name].text(line.means[name])}."
        for line in methods
        for name, limit in manifest.require.items()
        if name in line.means and limit.excess(line.means[name])
    ]
    caveats += dict.fromkeys(f"{line.method}: {text}" for line in methods for run in line.runs for text in run.caveats)
    budgets = {line.method: len(line.trials or ()) for line in methods}
    if len(set(budgets.values())) > 1:
        listed = ", ".join(f"{name} {count}" for name, count in budgets.items())
        caveats.append(f"The methods had different numbers of trials: {listed}.")
    runs = [run for line in methods for trial in line.trials or () for run in trial.runs if run.environment]
    hardware = sorted({f"{run.environment['device']} with threads = {run.environment['threads']}" for run in runs})
    if len(hardware) > 1:
        caveats.append(f"Times cannot be compared, because runs had different hardware: {'; '.join(hardware)}.")
    return caveats


def _unstable(line: Line) -> str | None:
    if line.status == "unstable":
        return (
            f"{line.method} is not ranked: its winner diverged or failed on {len(line.runs) - len(line.good_runs)} "
            f"of {line.expected} final seeds, and its figures cover only the others."
        )
    return None


def _unsteady_lead(leader: Line, other: Line, metric: str, sign: int) -> list[str]:
    gaps = _differences(other, leader, metric)
    ahead = sum(sign * gap > 0 for gap in gaps)
    return [f"It is ahead on only {ahead} of {len(gaps)} seeds."] if ahead < len(gaps) else []


def _differences(one: Line, other: Line, metric: str) -> list[float]:
    """Seed by seed, for two lines that are complete."""
    return [left.metrics[metric] - right.metrics[metric] for left, right in zip(one.runs, other.runs, strict=True)]
