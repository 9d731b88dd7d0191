"""Standardizing columns of numbers, so that a ridge or an exploration width means the same in any units."""

from typing import NamedTuple

import chex
import numpy as np

SCALINGS = ("standard", "none")


class ColumnScaling(NamedTuple):
    """A column x is used as (x − center) / scale."""

    centers: np.ndarray  # [columns]
    scales: np.ndarray  # [columns]


@np.errstate(over="ignore", invalid="ignore")  # a variance that overflows is infinite
def moments(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of each column of `values` [rows, columns]."""
    chex.assert_rank(values, 2)
    shifted = values - values[0]  # so that a constant column has a variance of exactly 0
    weights = np.ones(len(values)) if weights is None else weights
    means = weights @ shifted / weights.sum()
    return values[0] + means, weights @ (shifted - means) ** 2 / weights.sum()


def standardizing(means: np.ndarray, variances: np.ndarray) -> ColumnScaling:
    """Gives the columns that vary equal variances, which sum to 1.

    A row is then of about unit length, which the default ridges suit, however many columns there are.
    """
    return ColumnScaling(means, np.sqrt(np.where(variances > 0, variances * np.count_nonzero(variances), 1)))
