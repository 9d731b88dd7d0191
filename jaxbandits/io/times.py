"""A column of times, however they are spelt, as seconds."""

import numpy as np
import pandas as pd

from jaxbandits.core.errors import InputError
from jaxbandits.io.tables import Table

DATE_ORDERS = ("dmy", "mdy")

_SPREADSHEET_1970 = 25_569
_YEAR_LAST = r"^(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})\b,?"
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d([0-5]\d(\d{3})?)?)?)?"
# Those of JavaScript and of web servers go before "mixed", which is many times slower.
_FORMATS = ("ISO8601", "%a %b %d %Y %H:%M:%S %z", "%d/%b/%Y %H:%M:%S %z", "mixed")
_TIDYING = {
    r"^\[(.*)\]$": r"\1",
    "−": "-",
    r"(/[A-Za-z]{3}/\d{4}):": r"\1 ",
    # The parser would read GMT+0100 as POSIX does, an hour behind.
    r"(?i)\(?(?:GMT|UTC?) ?([-+]\d[\d:]*)\)?": r"\1",
    r"( ?[-+]\d[\d:]*) \(.*\)$": r"\1",
}


def _since_1970(dates: pd.Series) -> pd.Series:
    return (pd.to_datetime(dates, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()


def _parsed(text: pd.Series, spelling: str) -> pd.Series:
    return _since_1970(pd.to_datetime(text, format=spelling, utc=True, errors="coerce"))


def _year_first(table: Table, column: str, text: pd.Series, order: str | None) -> pd.Series:
    ambiguous = text.str.contains(_YEAR_LAST.replace("(", "(?:"))
    if not ambiguous.any():
        return text
    parts = text[ambiguous].str.extract(_YEAR_LAST + "(.*)")
    first, second = parts[0].astype(int), parts[2].astype(int)
    if order is None:
        if (first > 12).any() or (parts[1] == ".").all() or (first == second).all():
            order = "dmy"
        elif (second > 12).any():
            order = "mdy"
        else:
            raise InputError(
                f"{table.source}, column {column!r}: in dates such as {text[(first != second).idxmax()]!r}, "
                "day and month could be either way round. Give --set date_order=dmy or date_order=mdy."
            )
    day, month = (parts[0], parts[2]) if order == "dmy" else (parts[2], parts[0])
    table.refuse(column, month.astype(int) > 12, f"is not a date in the order {order}")
    year = parts[3].where(parts[3].str.len() == 4, np.where(parts[3] < "69", "20", "19") + parts[3])
    return text.mask(ambiguous, year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[4])


def _as_whole(numbers: pd.Series) -> pd.Series:
    """202403040900.0 and 2.02403040900E+11 by their digits, unless the latter form has lost some."""
    digits = numbers.str.replace(r"[.,]0*$", "", regex=True)
    return digits.str.replace(
        r"^(\d)[.,](?:(\d{7})[eE]\+?07|(\d{11})[eE]\+?11|(\d{13})[eE]\+?13)$", r"\1\2\3\4", regex=True
    )


def seconds(table: Table, column: str, date_order: str | None, notes: list[str]) -> pd.Series:
    """The column as Unix times. Numbers have the unit that their size suggests, and dates default to UTC."""
    if pd.api.types.is_datetime64_any_dtype(table.cells[column]):
        table.refuse(column, table.cells[column].isna(), "is empty")
        return _since_1970(table.cells[column])
    text = table.ids(column)
    is_number = text.str.fullmatch(r"[-+]?[0-9]+([.,][0-9]*)?([eE][-+]?[0-9]{1,2})?")
    if is_number.all() and (digits := _as_whole(text)).str.fullmatch(_COMPACT_DATE).all():
        dates = _parsed(digits.str.pad(17, "right", "0"), "%Y%m%d%H%M%S%f")
        table.refuse(column, dates.isna(), "is not a date, as the other times are")
        return dates
    if 2 * is_number.sum() > len(text):
        table.refuse(column, ~is_number, "is not a number, as the other times are")
        is_compact = text.str.fullmatch(_COMPACT_DATE)
        if is_compact.mean() > 0.9:
            table.refuse(column, ~is_compact, "is not a date, as the other times are")
        if text.str.fullmatch(r"\d[.,]?\d{0,5}E\+\d\d").all():
            table.refuse(column, is_number, "has lost its last digits. Export the column as whole numbers")
        values = text.str.replace(",", ".").astype("float64[pyarrow]").astype(float)
        if values.between(20_000, 80_000).all() and text.str.contains(r"[.,]\d{4}").any():
            notes.append(f"{table.source}: the times are read as a spreadsheet's days since 1900.")
            return ((values - _SPREADSHEET_1970) * 86_400).round(2)
        if values.max() < 1e8:
            notes.append(f"{table.source}: the times are too small for Unix times; they count as seconds.")
        return values / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], values.abs().median())

    text = _year_first(table, column, text, date_order)
    dates = _parsed(text, "ISO8601")
    text = text[dates.isna()]
    for pattern, plain in _TIDYING.items():
        text = text.str.replace(pattern, plain, regex=True)
    text = text[text.str.contains(r"\d{4}|\d-[A-Za-z]{3}-\d\d")]  # the parser would make up a missing year
    for spelling in _FORMATS:
        dates = dates.fillna(found := _parsed(text, spelling))
        text = text[found.isna()]
    table.refuse(column, dates.isna(), "is not a date or a Unix time")
    return dates
