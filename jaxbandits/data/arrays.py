"""Users' own arrays, from .npy files or from tables of numbers."""

import io
import math
import re
from pathlib import Path

import numpy as np

from jaxbandits.core.errors import InputError
from jaxbandits.data.problem import Problem
from jaxbandits.data.tables import Row, read_bytes, read_rows
from jaxbandits.numerics.validation import numbers

ARRAY_SUFFIXES = (".npy", ".csv", ".tsv")

_MISSING = {"na", "n/a", "#n/a", "null", "none"}
_ID_HEADER = re.compile(r"|#|index|unnamed: 0|(.*[ _]|arm|item|user)?id|arm|item|user|key.?term|name")


def _number(cell: str) -> float | None:
    """The cell's value, NaN if it is marked as missing, or None if it is text."""
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan if cell.lower() in _MISSING else None


def _looks_numeric(cell: str) -> bool:
    """True of mistyped numbers too, which must be refused and not skipped as a title."""
    return _number(cell) is not None or re.fullmatch(r"[-+]?\.?\d[-+\d.,; eE]*", cell) is not None


def _has_decimal_points(rows: list[Row]) -> bool:
    return any("." in cell and _looks_numeric(cell) for row in rows for cell in row.cells)


def _split_header(rows: list[Row], source: str) -> tuple[list[str] | None, list[Row]]:
    """The header, if there is one, and the rows of data. Lines above the header are titles."""
    start = next((i for i, row in enumerate(rows) if any(map(_looks_numeric, row.cells))), None)
    if start is None:
        raise InputError(f"{source} holds no numbers.")
    first, body = rows[start].cells, rows[start + 1 :]
    labels = first[1:] if not first[0] else first
    # pandas heads unnamed columns 0, 1, 2, …
    if body and start == 0 and labels == [str(i) for i in range(len(labels))] and len(first) > 1:
        if first[0] and all(cell.lstrip("-").isdigit() for row in body for cell in row.cells):
            raise InputError(
                f"{source}, line {rows[0].line}: {','.join(first)!r} could be a header or a vector. "
                "Put a line of column names above the vectors."
            )
        return first, body
    header, width = rows[start - 1].cells if start else [], len(first)
    if len(header) > width:
        raise InputError(
            f"{source}, line {rows[start].line} has {width} values, but the header has {len(header)}."
        )
    if len(header) == width - 1 and width > 2:  # R leaves out the index column's name
        header = ["", *header]
    return header if len(header) == width else None, rows[start:]


def _counts_rows(column: list[str]) -> bool:
    return any(column == [str(i + base) for i in range(len(column))] for base in (0, 1))


def _without_ids(header: list[str] | None, rows: list[Row], source: str, notes: list[str]) -> list[Row]:
    """The rows less a leading column of ids. Ids that number the rows put them in order."""
    if len(rows[0].cells) == 1:
        return rows
    if header is None or not _ID_HEADER.fullmatch(header[0].lower()):
        if len(rows) > 2 and _counts_rows([row.cells[0] for row in rows]):
            raise InputError(
                f"{source}: the first column counts the rows, so it could be an index or a feature. "
                "Head it 'id' if it is an index; write its values with decimals if it is a feature."
            )
        return rows
    by_id = sorted(rows, key=lambda row: (len(row.cells[0]), row.cells[0]))
    numbered = _counts_rows([row.cells[0] for row in by_id])
    notes.append(f"{source}: column 1 holds ids; rows are in {'their' if numbered else 'file'} order.")
    return [Row(row.line, row.cells[1:]) for row in (by_id if numbered else rows)]


def _parse_table(rows: list[Row], source: str, notes: list[str]) -> np.ndarray:
    header, rows = _split_header(rows, source)
    width = len(rows[0].cells)
    for row in rows:
        if len(row.cells) != width:
            raise InputError(
                f"{source}, line {row.line} has {len(row.cells)} values, but line {rows[0].line} has {width}."
            )
    rows = _without_ids(header, rows, source, notes)
    has_points = _has_decimal_points(rows)
    values = np.empty((len(rows), len(rows[0].cells)))
    for i, row in enumerate(rows):
        for j, cell in enumerate(row.cells):
            value, mixed = _number(cell), has_points and "," in cell
            if value is None or mixed or not math.isfinite(value):
                cause = "has a comma, but the file has decimal points" if mixed else "is not a finite number"
                column = j + 1 + width - len(row.cells)
                raise InputError(f"{source}, line {row.line}, column {column}: {cell!r} {cause}.")
            values[i, j] = value
    return values


def read_array(path: Path, notes: list[str], *, single_column: bool = False) -> np.ndarray:
    """The finite numbers [rows, columns] in a file. What was set aside is added to `notes`."""
    content, source = read_bytes(path), repr(str(path))
    if path.suffix.lower() != ".npy":
        rows = read_rows(content, source)
        wide_header = any(len(row.cells) > 1 and _number(row.cells[-1]) is None for row in rows)
        if single_column and not wide_header and not _has_decimal_points(rows):
            # Then a comma can only be a decimal comma.
            rows = read_rows(content, source, separators="\t;|")
        return _parse_table(rows, source, notes)
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{source} is not a .npy file of numbers: {error}") from error
    return numbers(source, array[:, None] if single_column and array.ndim == 1 else array, "rows", "d")


def read_problem_folder(folder: Path) -> Problem:
    """The problem in a folder that holds `arms`, `users` and `key_terms`."""
    if not folder.is_dir():
        state = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{str(folder)!r} {state}. Give a folder with arms, users and key_terms.")
    arrays: dict[str, np.ndarray] = {}
    notes: list[str] = []
    for name in ("arms", "users", "key_terms"):
        wanted = [name + suffix for suffix in ARRAY_SUFFIXES]
        found = sorted(path for path in folder.iterdir() if path.name.lower().replace("-", "_") in wanted)
        if len(found) != 1:
            has = " and ".join(path.name for path in found) or "none"
            raise InputError(f"{str(folder)!r} must hold one of {', '.join(wanted)}, but has {has}.")
        arrays[name] = read_array(found[0], notes)
    return Problem(notes=tuple(notes), **arrays)
