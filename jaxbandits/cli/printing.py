"""Tables for the terminal."""

import contextlib
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from jaxbandits.results.results import Results


def printable(text: str) -> str:
    """The text, quoted if it holds escape codes that a terminal would act on."""
    return text if text.isprintable() else repr(text)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], justify_right: bool = False) -> None:
    """Print rows of text under their headers."""
    table = Table(box=box.SIMPLE_HEAD)
    for place, header in enumerate(headers):
        table.add_column(
            printable(header), justify="right" if justify_right and place else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(
        table
    )


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {printable(note)}", file=sys.stderr)


@contextlib.contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Print the warnings of the enclosed code as notes, each once."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    print_notes(dict.fromkeys(str(warning.message) for warning in caught))


def print_summary(results: "Results", metric: str = "regret") -> None:
    """Print a row for each policy and grid point, with the regret, the study's metrics and the times."""
    from jaxbandits.results import display
    from jaxbandits.results.results import comparison_of

    names = [name for name in results.manifest.get("levels", ()) if name in results.metrics]
    tables = [
        display.text_table(comparison_of(results, name), "summary") for name in ["regret", *names, metric]
    ]
    # The tables share their labels and counts, which are shown once: before and after all the metrics.
    counts = tables[0].loc[:, "runs":]
    table = pd.concat([*(table.drop(columns=list(counts)) for table in tables), counts], axis=1)
    table = table.loc[:, ~table.columns.duplicated()].join(results.summary[["seconds", "compile_seconds"]])
    print(printable("{study}: users {users}, seeds {seeds}, rounds {horizon}".format_map(results.manifest)))
    print_frame(table, dict.fromkeys(["seconds", "compile_seconds"], "{:,.3f}"))
    print(display.EXPLANATION)


def print_results(results: "Results") -> None:
    """Print a study's summary and its notes."""
    print_summary(results)
    print_notes(results.notes)


def print_frame(table: pd.DataFrame, formats: Mapping[str, str]) -> None:
    """Print a table, with a format string for some of its columns."""

    def cell(name: str, value: object) -> str:
        usual = "{:.10g}" if isinstance(value, float) else "{}"
        return "" if pd.isna(value) else formats.get(name, usual).format(value)

    rows = ([cell(name, value) for name, value in row.items()] for row in table.to_dict("records"))
    print_table([str(name) for name in table], rows, justify_right=True)
