"""A table of utilities from a long list of ratings."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbandits.core.errors import InputError
from jaxbandits.data.problem import check_table_size
from jaxbandits.io.amounts import MISSING, read_numbers
from jaxbandits.io.tables import Table, coded, note_lookalikes, read_table
from jaxbandits.io.vectors import ITEM_SPELLINGS, Vectors

_REQUIRED = {"item": ITEM_SPELLINGS, "rating": ("rating", "ratings", "utility", "score", "reward")}
_OPTIONAL = {"user": ("user", "user_id", "customer", "customer_id")}


def _without(table: Table, dropped: pd.Series, cause: str, notes: list[str]) -> Table:
    if dropped.any():
        row = dropped.idxmax()
        example = f"{table.row_word} {row}, with the item {table.text('item')[row]!r}"
        if dropped.all():
            raise InputError(f"{table.source}: all rows {cause}, as does {example}.")
        notes.append(
            f"{table.source}: {dropped.sum():,} of {len(dropped):,} rows {cause}, and are dropped; the first "
            f"is {example}."
        )
    return table.where(~dropped)


def _arm_rows(table: Table, arms: Vectors, notes: list[str]) -> pd.Series:
    """Each rating's arm; NaN for an item that the arms lack."""
    if arms.rows is not None:
        return table.ids("item").map(arms.rows)
    # Here an unknown item is refused: if the ids count from 1, all the others are wrong too.
    rows = table.ids("item").map({str(row): row for row in range(len(arms.values))})
    cause = (
        f"is not a row of {arms.source}, from 0 to {len(arms.values) - 1:,}. Give the items a column 'item'"
    )
    table.refuse("item", rows.isna(), cause)
    notes.append(f"{arms.source} has no ids, so the items of {table.source} are its rows, counted from 0.")
    return rows


def read_utilities(path: Path, arms: Vectors, notes: list[str]) -> np.ndarray:
    """The ratings as a table [users, arms], with users in the order of their ids, and NaN for none."""
    table = read_table(path, repr(str(path)), _REQUIRED, _OPTIONAL)
    notes += table.notes
    table.note_unused([*_REQUIRED, *_OPTIONAL], notes)
    if "user" not in table.cells:
        notes.append(f"{table.source} has no column 'user', so all its ratings are one user's.")
        table = dataclasses.replace(table, cells=table.cells.assign(user="all"))
    table = _without(table, table.text("rating").str.casefold().isin(MISSING), "have no rating", notes)
    rows = _arm_rows(table, arms, notes)
    table = _without(table, rows.isna(), f"name an item that is not in {arms.source}", notes)
    users, user_ids = coded(table.ids("user"))
    note_lookalikes(table.source, "users", user_ids, notes)
    check_table_size(len(user_ids), len(arms.values))

    values, rows = read_numbers(table, ["rating"])[:, 0], rows.dropna().astype(int)
    ratings = pd.DataFrame({"user": users, "arm": rows, "rating": values})
    is_repeat = ratings.duplicated()
    cause = "has an earlier, different rating from the same user. Keep one of them, or their mean"
    table.refuse("item", ratings.duplicated(["user", "arm"]) & ~is_repeat, cause)
    _without(table, is_repeat, "repeat an earlier one", notes)
    if unrated := len(arms.values) - rows.nunique():
        notes.append(f"{unrated:,} of {len(arms.values):,} items have no rating, so they are never offered.")
    utilities = np.full((len(user_ids), len(arms.values)), np.nan)
    utilities[users, rows] = values
    return utilities
