"""What each item earns when it is chosen."""

from pathlib import Path

import numpy as np

from jaxbandits.core.errors import InputError
from jaxbandits.data.arrays import read_array

REVENUE_RULES = ("utility", "uniform", "random")


def item_revenues(revenue: str, arm_count: int, notes: list[str]) -> np.ndarray | None:
    """Revenues [arms] by a rule or from a file; None for `utility`, which differs from user to user."""
    if revenue == "utility":
        return None
    if revenue == "uniform":
        return np.ones(arm_count)
    if revenue == "random":
        return np.random.default_rng(0).random(arm_count)
    values = read_array(Path(revenue).expanduser(), notes, single_column=True)
    if values.shape != (arm_count, 1):
        raise InputError(
            f"{revenue!r} must hold one revenue for each of the {arm_count:,} arms, but has "
            f"{len(values):,} rows of {values.shape[1]}."
        )
    return values[:, 0]
