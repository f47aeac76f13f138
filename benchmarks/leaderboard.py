"""Prints the leaderboard of docs/results.md from finished sweeps, as Markdown.

python benchmarks/leaderboard.py runs/leaderboard runs/leaderboard_cifar100
"""

import sys

from lethe_ray.report.flags import flags
from lethe_ray.report.ranking import Ranking
from lethe_ray.report.tables import summary_rows
from lethe_ray.tuning.results import open_sweep

MARKS = {"no better than": "C", "forgetting too much": "T", "after relearning": "R"}


def main(location: str) -> None:
    _, results = open_sweep(location)
    columns: dict[str, list[str]] = {}
    order = {}
    for entry in results.manifest.scenarios:
        rows = summary_rows(results, entry.key)
        sentences, ties = flags(rows, results.manifest), Ranking(rows, results.manifest).methods("tie")
        retraining = next(row.means["seconds"] for row in rows if row.method == "retrain")
        for row in rows:
            means, name = row.means, row.method
            about = " ".join(one for one in sentences if one.startswith("Flagged") and f" {name} (" in one)
            marks = [mark for words, mark in MARKS.items() if words in about]
            gap = f"{means['avg_gap']:.1f} ± {row.spreads['avg_gap']:.1f}"
            cells = [
                f"**{gap}**" if name in ties else gap,
                f"{means['image_gap']:.1f}",
                f"{means['relearned_acc']:.1f}",
            ]
            columns.setdefault(name, []).extend([*cells, f"{means['seconds'] / retraining:.2f}", " ".join(marks)])
            order[name] = order.get(name, 0) + (row.trials is not None) * means["avg_gap"]
    header = ["Method"]
    for entry in results.manifest.scenarios:
        header += [f"{entry.label.rpartition('=')[2].capitalize()}: AG", "`image_gap`", "Relearned", "Cost", "Flags"]
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name in sorted(columns, key=order.__getitem__):
        print(f"| `{name}` | {' | '.join(columns[name])} |")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        main(argument)
