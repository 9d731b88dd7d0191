"""`jaxbandits figures`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from jaxbandits.cli.options import Horizon, Users


def figures(
    name: Annotated[str, typer.Argument(help="duels, ablations, assortments, unified or leaderboard.")],
    problem: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="synthetic, lastfm, movielens or released. Repeat for several."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="A data set's folder or zip, or a folder that holds several.")
    ] = None,
    users: Users = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Runs for each user.")] = None,
    horizon: Horizon = None,
    board: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="One of the leaderboard's. Repeat for several.")
    ] = None,
    items: Annotated[Path | None, typer.Option(metavar="FILE", help="Item attributes, for unified.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR")] = Path("results/figures"),
) -> None:
    """Draw a figure of the papers, or the leaderboard, as PDF and PNG. It goes on where it stopped."""
    from jaxbandits.cli import printing, runtime
    from jaxbandits.core.settings import one_of
    from jaxbandits.io.writing import write_figure
    from jaxbandits.papers import dueling, leaderboard, unified
    from jaxbandits.papers.request import FigureRequest

    drawers: dict[str, Callable] = {
        "duels": partial(dueling.regrets_figure, "duel"),
        "ablations": dueling.ablations_figure,
        "assortments": partial(dueling.regrets_figure, "assortment"),
        "unified": unified.unified_figure,
        "leaderboard": leaderboard.leaderboard_figure,
    }
    name, out = one_of(drawers)("figure", name), out.expanduser()
    request = FigureRequest(
        out, problem or None, data and data.expanduser(), users, seeds, horizon, board or None, items
    )
    runtime.shorten_tracing()
    with printing.warnings_as_notes():
        write_figure(drawers[name](request), out / f"{name}.pdf", out / f"{name}.png")
    printing.print_notes(dict.fromkeys(request.notes))
    print(f"Saved {name}.pdf and {name}.png in {out}, with the runs behind them.")
