"""The command line: parsing and printing only. Heavy imports wait until a command runs."""

import io
import logging
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxbandits.core.errors import InputError, SimulationError

app = typer.Typer(
    help="Simulate bandits that learn from preferences.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Study = Annotated[str, typer.Argument(help="A built-in study (see `list`) or a TOML file.")]
Data = Annotated[
    Path | None, typer.Option(help="A problem folder, a table of taggings, or a HetRec folder or zip.")
]
Users = Annotated[int | None, typer.Option(metavar="N", help="Take the first N users.")]
Horizon = Annotated[int | None, typer.Option(metavar="T", help="Rounds in each run.")]
Columns = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN=NAME", help="Your name for a column: user=customer.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE[,VALUE...]", help="Several values make a grid."),
]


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
    study: Study,
    data: Data = None,
    policy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Or module:attribute. Repeat for several.")
    ] = None,
    users: Users = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Runs for each user.")] = None,
    horizon: Horizon = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: results/STUDY]")] = None,
    shard: Annotated[
        str, typer.Option(metavar="I/N", help="Play the I-th of N shares, counting from 1.")
    ] = "1/1",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the runs, compilations and memory.")
    ] = False,
    checkpoint_seconds: Annotated[
        float, typer.Option(metavar="S", help="How often runs under way are saved.")
    ] = 60,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Share the work with the cluster job's other processes.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="As --distributed, without a scheduler.")
    ] = None,
    process: Annotated[
        str | None, typer.Option(metavar="I/N", help="This process, with --coordinator.")
    ] = None,
) -> None:
    """Run a study, or go on with it; print its regrets, and save its tables and figure."""
    from jaxbandits.cli import printing, runtime
    from jaxbandits.studies import api

    out = out or Path("results") / Path(study).stem
    changes: dict[str, Any] = {"data": data, "policies": policy or None, "users": users, "seeds": seeds}
    changes |= {"horizon": horizon, "settings": _assignments(settings or [])}
    if dry_run:
        printing.print_estimate(api.prepare(study, out, shard, **changes))
        return
    runtime.shorten_compilation()
    if distributed or coordinator or process:
        runtime.join_processes(coordinator, process)
    try:
        with runtime.stopping_gently():
            results = api.run(study, **changes, out=out, shard=shard, checkpoint_seconds=checkpoint_seconds)
    except KeyboardInterrupt:
        print(
            f"Stopped. Finished work is kept in {out}, and the same command goes on from there.",
            file=sys.stderr,
        )
        raise typer.Exit(130) from None
    printing.print_results(results)
    print(f"The results are in {out}. For more tables and figures: jaxbandits report {shlex.quote(str(out))}")


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A result folder, finished or not.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="For paired differences; by default the first policy.")
    ] = None,
) -> None:
    """Write a result folder's tables (CSV, Markdown, LaTeX) and figures (PNG, PDF)."""
    from jaxbandits.cli import printing
    from jaxbandits.studies import results

    found = results.report(folder, baseline=baseline)
    printing.print_results(found, found.differences(baseline))
    print(f"Saved the tables and figures in {folder}")


@app.command()
def trace(
    study: Study,
    policy: Annotated[str, typer.Option(metavar="NAME")],
    user: Annotated[int, typer.Option(metavar="N", help="Counted from 0.")] = 0,
    seed: Annotated[int, typer.Option(metavar="N", help="Counted from 0.")] = 0,
    data: Data = None,
    users: Users = None,
    horizon: Horizon = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: standard output]")] = None,
) -> None:
    """Play one run again, and give a CSV row for each of its questions and rounds."""
    from jaxbandits.cli import runtime
    from jaxbandits.studies import files, tracing

    runtime.shorten_compilation()
    if out:
        files.prepare_folder(out.parent)
    values = _assignments(settings or [])
    table = tracing.trace(
        study, policy, user=user, seed=seed, data=data, users=users, horizon=horizon, settings=values
    )
    if out:
        files.write_csv(out, table)
    else:
        table.to_csv(sys.stdout, index=False)


@app.command()
def tune(
    study: Study,
    policy: Annotated[str, typer.Option(metavar="NAME")],
    param: Annotated[list[str], typer.Option(metavar="KEY", help="A setting to tune. Repeat for several.")],
    data: Data = None,
    users: Annotated[int | None, typer.Option(metavar="N", help="Report on the first N users.")] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Reported runs for each user.")] = None,
    horizon: Horizon = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="The start.")
    ] = None,
    estimator: Annotated[str, typer.Option(metavar="NAME", help="smoothed or score.")] = "smoothed",
    steps: Annotated[int, typer.Option(metavar="N")] = 24,
    learning_rate: Annotated[float, typer.Option(metavar="X", help="In log space.")] = 0.5,
    shard: Annotated[str, typer.Option(hidden=True)] = "1/1",
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: results/tune-STUDY]")] = None,
) -> None:
    """Tune a policy's settings by gradient, and judge them on other users and seeds."""
    from jaxbandits.cli import printing, runtime
    from jaxbandits.studies import tuning

    if shard != "1/1":
        raise InputError(f"Each step of `tune` needs the last, so it cannot run as the shard {shard!r}.")
    runtime.shorten_compilation()
    out = out or Path("results") / f"tune-{Path(study).stem}"
    options: dict[str, Any] = {"data": data, "users": users, "seeds": seeds, "horizon": horizon, "out": out}
    options |= {"estimator": estimator, "steps": steps, "learning_rate": learning_rate}
    printing.print_tuning(
        tuning.tune(study, policy, param, settings=_assignments(settings or []), **options), out
    )


@app.command()
def check(
    policy: Annotated[str, typer.Argument(help="module:attribute, or a built-in name.")],
    feedback: Annotated[str, typer.Option(metavar="KIND", help="duel, assortment or reward.")] = "duel",
    settings: Settings = None,
) -> None:
    """Check a policy's shapes, state and compilation, and say what is wrong."""
    from jaxbandits.studies.checking import check_policy

    check_policy(policy, feedback=feedback, settings=_assignments(settings or []))
    print(f"{policy} passes.")


def _column_names(texts: list[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise InputError(f"--column takes COLUMN=NAME, as in user=customer, but got {text!r}.")
    return {column: name for column, _, name in (text.partition("=") for text in texts)}


@app.command()
def rank(
    log: Annotated[
        Path | None,
        typer.Argument(
            help="A table of user, item, time and perhaps session and event; or the folder of "
            "ml-latest-small or eshop. Without it, a generated log."
        ),
    ] = None,
    items: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of item and attributes.")
    ] = None,
    model: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeat for several.")] = None,
    column: Columns = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: results/rank-LOG]")] = None,
) -> None:
    """Fit models to a click log, and compare how they rank its later clicks."""
    from jaxbandits.cli import printing, runtime
    from jaxbandits.ranking import api

    runtime.shorten_compilation()
    out = out or Path("results") / f"rank-{log.resolve().stem if log else 'generated'}"
    ranking = api.rank(
        log,
        items=items,
        models=model or None,
        columns=_column_names(column or []),
        settings=_assignments(settings or []),
        out=out,
    )
    printing.print_ranking(ranking, out)


@app.command()
def fit(
    log: Annotated[Path, typer.Argument(help="Duels (winner, loser) or choices (offer, item, chosen).")],
    items: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of item and features.")] = None,
    regularization: Annotated[float, typer.Option(metavar="X", help="The ridge; it may be 0.")] = 1.0,
    pooled: Annotated[bool, typer.Option("--pooled", help="Fit one vector for all users.")] = False,
    column: Columns = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A CSV file. [default: print]")] = None,
) -> None:
    """Fit each user's preference vector to logged duels or choices."""
    from jaxbandits.cli import printing, runtime
    from jaxbandits.data.preferences import fit_table
    from jaxbandits.studies import files

    runtime.shorten_compilation()
    if out:
        if out.resolve() in [given.resolve() for given in (log, items) if given]:
            raise InputError(f"--out is {str(out)!r}, which would overwrite an input.")
        files.prepare_folder(out.parent)
    with printing.warnings_as_notes():
        names = _column_names(column or [])
        table = fit_table(log, items=items, regularization=regularization, pooled=pooled, columns=names)
    table = table.reset_index(allow_duplicates=True)
    if out:
        files.write_csv(out, table)
        print(f"Saved {len(table):,} preference vectors in {out}")
    else:
        printing.print_frame(table, dict.fromkeys(table.columns[1:], "{:.4f}"))


@app.command()
def recommend(
    model: Annotated[Path, typer.Argument(help="A file that `rank` left in its models folder.")],
    user: Annotated[str | None, typer.Argument(help="An id from the log. Without it, a new user.")] = None,
    after: Annotated[str | None, typer.Option(metavar="ITEM", help="The item just clicked.")] = None,
    count: Annotated[int, typer.Option(metavar="N")] = 10,
) -> None:
    """Print a user's top items under a saved model."""
    from jaxbandits.cli import printing
    from jaxbandits.ranking.recommender import Recommender

    printing.print_frame(Recommender.load(model).top(user, after=after, count=count), {"score": "{:.4g}"})


@app.command("list")
def list_names() -> None:
    """List the built-in studies, the policies, the models and the settings."""
    from jaxbandits.cli import printing

    printing.print_names()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has α, or a user's ids
    logging.getLogger("bs4").setLevel(logging.ERROR)  # our own message names the file that is no text
    try:
        app()
    except (InputError, SimulationError, OSError) as error:
        # JAX adds a note on tracebacks to an error that is raised while it traces.
        notes = [note for note in getattr(error, "__notes__", []) if "JAX_TRACEBACK" not in note]
        print(f"Error: {error}", *notes, sep=". ", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
