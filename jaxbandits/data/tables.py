"""The one reader of text files and delimited tables."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from jaxbandits.core import limits
from jaxbandits.core.errors import InputError


class Row(NamedTuple):
    line: int  # counts from 1
    cells: list[str]


def check_size(size: int, source: str) -> None:
    if size > limits.FILE_BYTES:
        raise InputError(f"{source} has {size:,} bytes; the limit is {limits.FILE_BYTES:,}.")


def read_bytes(path: Path) -> bytes:
    try:
        check_size(path.stat().st_size, repr(str(path)))
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror}.") from error


def decode(content: bytes, source: str) -> str:
    import charset_normalizer  # late: simulating needs no file

    match = charset_normalizer.from_bytes(content).best()
    if match is None:
        raise InputError(f"{source} is not a text file.")
    return str(match)


def read_rows(content: bytes, source: str, separators: str = "\t;|, ") -> list[Row]:
    """The rows that are not empty, with their cells stripped and empty cells at the end dropped.

    The separator is the first of `separators` that most lines with a digit hold.
    """
    text = decode(content, source)
    lines = [line.strip() for line in text.splitlines() if any(map(str.isdigit, line))]
    if not lines:
        raise InputError(f"{source} holds no numbers.")
    common = (mark for mark in separators if 2 * sum(mark in line for line in lines) > len(lines))
    separator = next(common, separators[0])
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            while stripped and not stripped[-1]:
                stripped.pop()
            if stripped:
                rows.append(Row(reader.line_num, stripped))
    except csv.Error as error:
        raise InputError(f"{source}, line {reader.line_num}: {error}.") from error
    return rows
