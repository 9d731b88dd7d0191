"""`jaxbandits report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A result folder, finished or not.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="For paired differences; by default the first policy.")
    ] = None,
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="Any that was recorded, such as weak_regret.")
    ] = "regret",
) -> None:
    """Write a result folder's tables (CSV, Markdown, LaTeX) and figures (PNG, PDF)."""
    from jaxbandits.cli import printing
    from jaxbandits.results import display, results

    with printing.warnings_as_notes():
        found = results.report(folder, baseline=baseline, metric=metric)
    comparison = results.comparison_of(found, metric)
    printing.print_summary(found, metric)
    if comparison.swept.of_policy:  # or the main table has the same differences
        printing.print_frame(display.text_table(comparison, "differences", baseline), {})
        print(display.BEST_EXPLANATION)
    printing.print_frame(display.text_table(comparison, "best", baseline), {})
    printing.print_notes(found.notes)
    print(f"Saved best.csv and the other tables and figures in {results.report_folder(folder, metric)}")
