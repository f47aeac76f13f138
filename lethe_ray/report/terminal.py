"""Prints a sweep's summary in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lethe_ray.report.preview import tensorboard_command
from lethe_ray.report.tables import SummaryRow, shown_metrics, summary_rows
from lethe_ray.report.verdict import basis, verdict
from lethe_ray.storage import display_path
from lethe_ray.storage.records import MARKDOWN, PAGE, Manifest, SweepFolder
from lethe_ray.tuning.results import SweepResults


def print_summary(console: Console, results: SweepResults, folder: SweepFolder) -> None:
    manifest = results.manifest
    console.print(f"\n{basis(manifest)}", soft_wrap=not console.is_terminal)
    for entry in manifest.scenarios:
        if len(manifest.scenarios) > 1:
            console.print(f"\n{entry.label}", style="bold")
        console.print(_fitted_table(console, summary_rows(results, entry.key), manifest), crop=False)
        for sentence in verdict(results, entry.key):
            console.print(sentence, soft_wrap=not console.is_terminal)
    console.print(f"\nReport:       {display_path(folder.root.path(PAGE))}")
    console.print(f"Tables:       {display_path(folder.root.path(MARKDOWN))}, and .tex")
    if folder.best.files():
        console.print(f"Best models:  {display_path(folder.best.location)}")
    console.print(f"TensorBoard:  {tensorboard_command(folder)}")
    console.print("              (its Pareto tab has every trial and the front)", style="dim")


def _fitted_table(console: Console, rows: list[SummaryRow], manifest: Manifest) -> Table:
    """Return a table that fits the window: wrap the spreads, then drop secondary objectives, but never cut a value."""
    deciding = next(iter(manifest.objectives))
    for extras, separator in ((manifest.objectives, " ±"), (manifest.objectives, "\n±"), ([deciding], "\n±")):
        metrics = shown_metrics(rows, manifest, extras)
        table = Table("method", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for name in metrics:
            table.add_column(name, justify="right", style="bold" if name == deciding else "")
        for row in rows:
            cells = [row.cell(name, manifest.metrics[name]).replace(" ±", separator) for name in metrics]
            title = f"{row.method} (no winner)" if row.status == "no_winner" else row.method
            table.add_row(Text(title, style="dim" if row.trials is None else "bold"), *cells)
        table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
        if table.width <= console.width or not console.is_terminal:
            break
    return table
