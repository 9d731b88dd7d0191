"""The command line: parsing and printing only. Heavy imports wait until a command runs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from jaxbandits.core.errors import InputError, SimulationError

app = typer.Typer(
    help="Simulate bandits that learn from preferences.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _assignments(texts: list[str]) -> dict[str, list[str]]:
    settings: dict[str, list[str]] = {}
    for text in texts:
        key, equals, values = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, but got {text!r}.")
        if key in settings:
            raise InputError(f"{key} is set twice. For a grid, write {key}=VALUE,VALUE.")
        settings[key] = [value.strip() for value in values.split(",")]
    return settings


@app.command()
def run(
    study: Annotated[str, typer.Argument(help="A built-in study (see `list`) or a TOML file.")],
    data: Annotated[Path | None, typer.Option(help="A problem folder, or a HetRec folder or zip.")] = None,
    policy: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeat for several.")] = None,
    users: Annotated[int | None, typer.Option(metavar="N", help="Take the first N users.")] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Runs for each user.")] = None,
    horizon: Annotated[int | None, typer.Option(metavar="T", help="Rounds in each run.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE[,VALUE...]", help="Several values make a grid."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: results/STUDY]")] = None,
) -> None:
    """Run a study; print its regrets, and save its tables and figure."""
    from jaxbandits.cli import printing
    from jaxbandits.studies import api

    out = out or Path("results") / Path(study).stem
    results = api.run(
        study,
        data=data,
        policies=policy or None,
        users=users,
        seeds=seeds,
        horizon=horizon,
        settings=_assignments(settings or []),
        out=out,
    )
    printing.print_results(results, out)


@app.command("list")
def list_names() -> None:
    """List the built-in studies, the policies and the settings."""
    from jaxbandits.cli import printing

    printing.print_names()


def main() -> None:
    try:
        app()
    except (InputError, SimulationError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
