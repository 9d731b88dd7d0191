"""Columns of numbers, such as prices, however they are spelt."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxbandits.io.tables import Column, Table

FEW_VALUES = 20
"""A column with no more distinct values than this holds categories, even if they are numbers."""

MISSING = ("", "na", "n/a", "#n/a", "nan", "null")

_AMOUNT = r"^([^\w\s.,+-]|[a-z]{3} )? ?([-+]?\d[\d.,' ]*?(?:e[-+]?\d+)?) ?([^\d\s.,]{1,4})?$"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}({}\d{{3}})+"
_PLAIN = r"-?[0-9]{1,99}(\.[0-9]+)?(e-[0-9]+)?"  # and so finite
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"  # \d would admit other scripts' digits


def bare_numbers(text: pd.Series) -> pd.Series:
    """The text without a currency, spaces between thousands, or a typographic minus."""
    text = text.str.replace("−", "-").str.replace(
        r"[$€£¥]|^(USD|EUR|GBP|CHF)|(USD|EUR|GBP|CHF)$", "", regex=True
    )
    return text.str.strip().str.replace("(\\d)[' \u00a0\u202f](\\d{3}\\b)", r"\1\2", regex=True)


def looks_numeric(text: pd.Series) -> pd.Series:
    """Whether each cell is meant as a number. Mistyped and missing ones are, so that they are refused."""
    missing = text.str.casefold().isin([*MISSING[1:], "inf", "-inf"])
    return bare_numbers(text).str.fullmatch(r"[-+]?[.,]?\d[-+\d.,; eE]*") | missing


def read_numbers(table: Table, columns: Sequence[Column], are_counts: bool = False) -> np.ndarray:
    """The columns as finite numbers [rows, columns]. They all have the same decimal mark.

    A mark that could also group thousands is refused. That is so for 1,250, and for 1.250 if these
    `are_counts`, or if whole numbers beside it suggest so.
    """
    values = np.empty((len(table.cells), len(columns)))
    spelt = {c: table.text(c) for c in columns if table.cells[c].dtype.kind not in "biuf"}
    # The usual case, in a fifth of the time: plain numbers, one of which shows that the point is decimal.
    if any(text.str.match(r"-?0\.").any() for text in spelt.values()) and all(
        text.str.fullmatch(_PLAIN).all() for text in spelt.values()
    ):
        return np.column_stack(
            [spelt[c].astype("float64[pyarrow]") if c in spelt else read_numbers(table, [c]) for c in columns]
        ).astype(float)
    spelt = {c: bare_numbers(text) for c, text in spelt.items()}

    def some(pattern: str) -> bool:
        return any(text.str.contains(pattern).any() for text in spelt.values())

    # Marks group thousands only where a cell shows it, with both marks or with one twice.
    thousands = next((mark for mark in ",." if some(rf"^[-+]?\d{{1,3}}[{mark}]\d{{3}}[.,]\d")), "")
    has_points = thousands == "," or (not thousands and some(r"\."))
    point = r"\." if has_points else ","
    marked = [text[text.str.contains(point)] for text in spelt.values()]
    could_group = not thousands and all(text.str.fullmatch(_GROUPED.format(point)).all() for text in marked)
    for place, column in enumerate(columns):
        if column in spelt:
            text = spelt[column]
            # Whoever writes 1.250 for one and a quarter also writes 50.000, and not 50.
            is_mixed = could_group and all(text.str.contains(x).any() for x in (r"\.\d\d0$", r"^[1-9]\d*$"))
            if could_group and (are_counts or is_mixed or not has_points or some(r"^[-+]?\d{3}$")):
                cause = "could have a decimal or a thousands mark. Save it without the latter"
                table.refuse(column, text.str.contains(point), cause)
            if thousands:
                grouped = text.str.fullmatch(_GROUPED.format(f"[{thousands}]") + rf"({point}\d*)?")
                text = text.mask(grouped, text.str.replace(thousands, ""))
            cause = "has a comma, but the file has decimal points" if has_points else "has a stray point"
            table.refuse(column, text.str.contains("," if has_points else r"\."), cause)
            text = text.str.replace(",", ".")
            table.refuse(column, ~text.str.fullmatch(_NUMBER), "is not a finite number")
            values[:, place] = text.str.lstrip("+").astype("float64[pyarrow]")
        else:
            values[:, place] = table.cells[column].to_numpy(float, na_value=np.nan)
        table.refuse(column, ~np.isfinite(values[:, place]), "is not a finite number")
    return values


def plain_amounts(table: Table, column: str) -> pd.Series:
    """The column's text. If it holds many amounts of one unit, they are written as plain numbers."""
    text = table.text(column)
    stated = text.str.normalize("NFKC").str.casefold().str.replace("−", "-")
    stated = stated[~stated.isin(MISSING)]
    parts = stated.str.extract(_AMOUNT)
    units = (parts[0].fillna("") + parts[2].fillna("")).where(parts[1].notna())
    if stated.nunique() <= FEW_VALUES or units.isna().all():
        return text
    alike = (units == units.mode()[0]).fillna(False)
    if alike.mean() < 0.9:
        return text
    table.refuse(column, ~alike, "is not a number like the column's others")
    digits = parts[1].str.replace(r"[' ]", "", regex=True)
    if digits.str.fullmatch(_GROUPED.format("[.,]")).all():  # either reading gives the same order
        digits = digits.str.replace(r"[.,]", "", regex=True)
    values = read_numbers(dataclasses.replace(table, cells=digits.to_frame(column)), [column], True)[:, 0]
    return text.mask(text.index.isin(digits.index), pd.Series(values, digits.index).astype("string"))


_YES, _NO = r"1([.,]0*)?(e[-+]?0+)?|true|yes|t|y", r"0([.,]0*)?(e[-+]?0+)?|false|no|f|n"


def looks_like_flag(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(f"{_YES}|{_NO}", case=False)


def read_flags(table: Table, column: str, remedy: str = "") -> np.ndarray:
    text = table.text(column)
    table.refuse(column, ~looks_like_flag(text), f"is not 1 or 0, yes or no, or true or false{remedy}")
    return text.str.fullmatch(_YES, case=False).to_numpy(bool)
