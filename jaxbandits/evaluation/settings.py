"""The keys that `evaluate` accepts in `--set`, beside those of its policies."""

import dataclasses
from typing import Annotated

from jaxbandits.core.settings import Setting, choice, one_of, settings_of, whole
from jaxbandits.data.scaling import SCALINGS
from jaxbandits.io.times import DATE_ORDERS


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogSettings:
    """How the log is read. These settings take one value each, and no grid."""

    logger: Annotated[
        str | None, Setting(one_of(["uniform"]), "uniform: the log showed every item with the same chance")
    ] = None
    scaling: Annotated[str, choice(SCALINGS, "Of numbers in contexts and item features")] = "standard"
    date_order: Annotated[str | None, choice(DATE_ORDERS, "For dates such as 03/04/2024")] = None
    missing_items: Annotated[str, choice(["refuse", "keep"], "Logged items that --items lacks")] = "refuse"
    id_features: Annotated[int, Setting(whole(1, 256), "Features that code an item, without --items")] = 16
    precision: Annotated[str, choice(["float32", "float64"], "Of the policies")] = "float32"


def seed_of(
    *,
    seed: Annotated[int, Setting(whole(0, 2**31 - 1), "Seed of the policies' draws and replay's coins")] = 0,
) -> int:
    return seed


EVALUATE_SETTINGS = settings_of(LogSettings, seed_of)
