"""`jaxbandits evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxbandits.cli.options import Columns, Settings, assignments, column_names

if TYPE_CHECKING:
    from jaxbandits.evaluation.api import Evaluation


def evaluate(
    log: Annotated[Path, typer.Argument(help="A table with item, reward or cost, and propensity.")],
    items: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of the items on offer and their features.")
    ] = None,
    context: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="One that policies see. Repeat for several.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Or MODULE:ATTRIBUTE. Repeat for several. [default: combined, uniform, popularity]",
        ),
    ] = None,
    column: Columns = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: results/evaluate-LOG]")] = None,
) -> None:
    """Estimate what policies would have earned on a log of what was shown."""
    from jaxbandits.cli import printing, runtime
    from jaxbandits.evaluation import api

    runtime.shorten_tracing()
    out = out or Path("results") / f"evaluate-{log.resolve().stem}"
    with printing.warnings_as_notes():
        evaluation = api.evaluate(
            log,
            items=items,
            context=context or [],
            policies=policy or None,
            columns=column_names(column or []),
            settings=assignments(settings or []),
            out=out,
        )
    _print_evaluation(evaluation, out)


def _print_evaluation(evaluation: "Evaluation", folder: Path) -> None:
    from jaxbandits.cli.printing import print_frame, print_notes, printable

    summary = evaluation.summary
    formats = {"value": "{:.4g}", "value_se": "{:.2g}", "difference": "{:.4g}", "difference_se": "{:.2g}"}
    formats |= {"effective_rows": "{:,.0f}", "mean_weight": "{:.2f}"}
    shown = ["policy", *evaluation.manifest["swept"], "estimator", *formats]
    print(printable("{log}: {rows:,} rows, {items:,} items".format_map(evaluation.manifest)))
    print_frame(summary[shown + ["warning"] * bool(summary["warning"].any())], formats)
    verb = "paid" if evaluation.manifest["measure"] == "cost" else "earned"
    logger = "{logger_value:.4g} a row (s.e. {logger_value_se:.2g})".format_map(summary.iloc[0])
    print(f"The logger {verb} {logger}. difference is a value less that, paired by row.")
    print_notes(evaluation.notes)
    print(f"Saved summary.csv, values.png and manifest.json in {folder}")
