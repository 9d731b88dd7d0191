"""`jaxbandits fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxbandits.cli.options import Columns, column_names
from jaxbandits.core import limits
from jaxbandits.core.errors import InputError

if TYPE_CHECKING:
    from jaxbandits.fitting.api import LogFit


def fit(
    log: Annotated[Path, typer.Argument(help="Duels (winner, loser) or choices (offer, item, chosen).")],
    items: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of item and features.")] = None,
    feature: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Numbers in the log itself. Repeat for several."),
    ] = None,
    outside_option: Annotated[
        str | None,
        typer.Option(
            metavar="yes|no", help="Could users choose nothing? [default: if an offer has no choice]"
        ),
    ] = None,
    regularization: Annotated[float, typer.Option(metavar="X", help="The ridge; it may be 0.")] = 1.0,
    scaling: Annotated[
        str, typer.Option(metavar="standard|none", help="Of the features that the ridge acts on.")
    ] = "standard",
    pooled: Annotated[bool, typer.Option("--pooled", help="Fit one vector for all users.")] = False,
    column: Columns = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A CSV file. [default: print]")] = None,
    estimates: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV file of each term with its standard error.")
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="ITEM", help="The item at 0 in --estimates. [default: first by name]"),
    ] = None,
) -> None:
    """Fit each user's preference vector to logged duels or choices."""
    from jaxbandits.cli.printing import print_notes
    from jaxbandits.fitting.api import fit_log
    from jaxbandits.io.writing import write_csv

    if reference is not None and not estimates:
        raise InputError(f"--reference {reference!r} goes with --estimates.")
    out, estimates = (path and path.expanduser() for path in (out, estimates))
    _prepare({"--out": out, "--estimates": estimates}, [path for path in (log, items) if path])
    notes: list[str] = []
    fitted = fit_log(
        log,
        notes,
        items=items,
        regularization=regularization,
        scaling=scaling,
        pooled=pooled,
        columns=column_names(column or []),
        features=feature or [],
        outside_option=outside_option,
        reference=reference,
    )
    table = fitted.estimates() if estimates else ()  # first, as it may be past a limit
    if out:
        write_csv(out, vectors := fitted.vectors().reset_index(allow_duplicates=True))
        print(f"Saved {len(vectors):,} preference vectors in {out}")
    else:
        _print_fit(fitted)
    if estimates:
        write_csv(estimates, table)
        print(f"Saved {len(table):,} estimates with their standard errors in {estimates}")
    scaled = " on standardized features" * bool((fitted.design.scaling.scales != 1).any())
    print(f"Log-likelihood {fitted.log_likelihood:.4f}, at regularization {regularization:g}{scaled}")
    print_notes(notes)


def _prepare(outputs: dict[str, Path | None], inputs: list[Path]) -> None:
    from jaxbandits.io.writing import prepare_folder

    taken = dict.fromkeys((path.expanduser().resolve() for path in inputs), "an input")
    for option, path in outputs.items():
        if path:
            if other := "a folder" if path.is_dir() else taken.get(path.resolve()):
                raise InputError(f"{option} is {str(path)!r}, which would overwrite {other}.")
            taken[path.resolve()] = option
            prepare_folder(path.parent)


def _print_fit(fitted: "LogFit") -> None:
    from jaxbandits.cli.printing import print_frame

    design = fitted.design
    if len(design.user_ids) > 1 and len(design.names) <= limits.DIMENSION:
        table = fitted.vectors().reset_index(allow_duplicates=True)
        print_frame(table, dict.fromkeys(table.columns[1:], "{:.4f}"))
        return
    table = fitted.terms().assign(place=design.users, is_item=design.is_item)
    table = table.sort_values(["place", "is_item", "estimate"], ascending=[True, True, False])
    print_frame(table[["user"] * (len(design.user_ids) > 1) + ["term", "estimate"]], {"estimate": "{:z.4f}"})
