"""The ridges of a unified model: given, or chosen by the rank on a validation split."""

import dataclasses
import functools
import math
from collections.abc import Callable

import pandas as pd

from jaxbandits.core.errors import InputError
from jaxbandits.ranking.metrics import standard_error

DEFAULT_RIDGE, LARGEST_RIDGE = 10.0, 10_000.0
_STANDARD_ERRORS = 2  # a smaller gain is as likely to be the validation split's noise
_ROWS_PER_AVERAGE_RIDGE = 2000
_ROWS_PER_LEAST_RIDGE = 50_000

Ridges = dict[str, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class GivenRidges:
    ridge: float | None = None
    item_ridge: float | None = None
    user_ridge: float | None = None
    average_ridge: float | None = None
    intercept_ridge: float | None = None
    regularization: float | None = None  # the paper's λ
    user_ratio: float | None = None  # the paper's μ

    def __post_init__(self) -> None:
        if self.regularization and (self.ridge or self.item_ridge or self.user_ridge):
            raise InputError("Give ridges, or the paper's regularization and user_ratio, but not a mix.")
        if self.user_ratio and not self.regularization:
            raise InputError("user_ratio is the paper's μ, which goes with regularization.")

    def fixed(self, rows: int) -> Ridges:
        """The ridges that were given, by term."""
        common = self.regularization * rows if self.regularization else self.ridge
        ridges = {
            "item": self.item_ridge or common,
            "user": self.user_ridge or (common and common * (self.user_ratio or 1)),
            "average": self.average_ridge or common,
            "intercept": self.intercept_ridge,
        }
        return {name: ridge for name, ridge in ridges.items() if ridge}


def completed(ridges: Ridges, rows: int, default: float = DEFAULT_RIDGE) -> Ridges:
    """The ridges with defaults for the rest. The average term's grows with the rows, to bound the steps."""
    defaults = {"item": default, "user": default, "average": max(rows / _ROWS_PER_AVERAGE_RIDGE, 1.0)}
    return defaults | {"intercept": ridges.get("item", default)} | ridges


def least_ridge(largest_group: int) -> float:
    """The least power of ten worth trying. The solver's steps grow as √(a group's rows / its ridge)."""
    return 10.0 ** max(math.ceil(math.log10(largest_group / _ROWS_PER_LEAST_RIDGE)), -1)


def choose_ridges(least: Ridges, validate: Callable[[Ridges], pd.DataFrame]) -> Ridges:
    """Walk from the default ridge in powers of ten while that clearly helps: all terms, then each alone.

    `least` has a bound for each term to choose. `validate` gives each click's `rank` and `session`.
    """

    def ridges_at(powers: tuple[int, ...]) -> Ridges:
        return {name: 10.0**power for name, power in zip(least, powers, strict=True)}

    judged = functools.cache(lambda powers: validate(ridges_at(powers)))

    def improves(old: tuple[int, ...], new: tuple[int, ...]) -> bool:
        if not all(least[name] <= ridge <= LARGEST_RIDGE for name, ridge in ridges_at(new).items()):
            return False
        gains = judged(old)["rank"] - judged(new)["rank"]
        return gains.mean() > _STANDARD_ERRORS * standard_error(gains, judged(old)["session"])

    best = tuple(round(math.log10(max(DEFAULT_RIDGE, bound))) for bound in least.values())
    for moved in [list(least), *([name] for name in least)]:
        for step in (1, -1):
            shift = [step * (name in moved) for name in least]
            while improves(best, trial := tuple(map(sum, zip(best, shift, strict=True)))):
                best = trial
    return ridges_at(best)
