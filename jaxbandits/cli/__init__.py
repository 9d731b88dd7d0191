"""The command line: parsing and printing only. Heavy imports wait until a command runs."""

import io
import logging
import sys

import typer

from jaxbandits.cli import check, evaluate, figures, fit, names, rank, recommend, report, run, trace, tune
from jaxbandits.cli.interrupts import stopping_gently
from jaxbandits.core.errors import InputError, SimulationError

app = typer.Typer(
    help="Simulate bandits that learn from preferences.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


for _command in (run.run, report.report, trace.trace, tune.tune, check.check, rank.rank, fit.fit):
    app.command()(_command)
app.command()(recommend.recommend)
app.command()(evaluate.evaluate)
app.command()(figures.figures)
app.command("list")(names.list_names)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has α, or a user's ids
    logging.getLogger("bs4").setLevel(logging.ERROR)  # our own message names the file that is no text
    try:
        with stopping_gently():
            app()
    except (InputError, SimulationError, OSError) as error:
        # JAX adds a note on tracebacks to an error that is raised while it traces.
        notes = [note for note in getattr(error, "__notes__", []) if "JAX_TRACEBACK" not in note]
        text = str(error)
        text = text if len(text) < 2000 else f"{text[:1500]} … {text[-300:]}"
        print(f"Error: {text}", *notes, sep=". ", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
