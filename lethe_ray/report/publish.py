"""Writes every file that is derived from the records."""

from lethe_ray.records import SweepFolder
from lethe_ray.report import html, markup
from lethe_ray.report.standings import Standings
from lethe_ray.report.tables import summary_table, to_csv, trials_table
from lethe_ray.report.tensorboard import Board

TABLE_FILES = "trials.csv", "summary.csv", "report.html", "tables.md", "tables.tex"
TRIALS, SUMMARY, PAGE, MARKDOWN, LATEX = TABLE_FILES


def publish(standings: Standings, folder: SweepFolder, board: Board) -> None:
    folder.root.write(TRIALS, to_csv(trials_table(standings)))
    folder.root.write(SUMMARY, to_csv(summary_table(standings)))
    folder.root.write(PAGE, html.render(standings, folder))
    folder.root.write(MARKDOWN, markup.markdown(standings))
    folder.root.write(LATEX, markup.latex(standings))
    board.update(standings)
