"""Models to compare the unified ones with."""

from typing import Annotated

import numpy as np
import scipy.sparse

from jaxbandits.core.errors import SimulationError
from jaxbandits.core.limits import check_bytes
from jaxbandits.core.settings import POSITIVE, Setting, whole
from jaxbandits.ranking.factorization import factorize
from jaxbandits.ranking.features import Training, merged
from jaxbandits.ranking.recommender import Factor, factor, item_bias


def popularity(training: Training) -> list[Factor]:
    counts = np.bincount(training.sessions.events["item"], minlength=training.shape[1])
    return [item_bias(counts / (counts.max() + 1))]


def previous_item(training: Training) -> list[Factor]:
    """Scores how often an item followed the previous one. Popularity is below 1, so it only breaks ties."""
    clicks, items = training.sessions.clicks, training.shape[1]
    steps = clicks["previous"], clicks["item"]
    counts = scipy.sparse.csr_array((np.ones(len(clicks)), steps), (items, items))
    return [factor("previous", counts, scipy.sparse.eye_array(items, format="csr")), *popularity(training)]


def factorization(
    training: Training,
    *,
    factors: Annotated[int, Setting(whole(1, 2000), "Factors of the factorization")] = 200,
    factor_regularization: Annotated[
        float, Setting(POSITIVE, "The factorization's penalty for each row")
    ] = 0.1,
) -> list[Factor]:
    """A matrix factorisation of the same clicks and negatives as the unified models see."""
    check_bytes(16 * sum(training.shape) * factors, "The factorization", "Lower factors.")
    rows = merged(training.rewarded().drop(columns="previous"))
    users, items, rewards, counts = (rows[name].to_numpy() for name in ("user", "item", "reward", "count"))
    fit = factorize(users, items, rewards, counts, training.shape, factors, factor_regularization)
    if not fit.converged:
        raise SimulationError("The factorization did not converge. Raise factor_regularization.")
    return [factor("user", fit.users[:, :-1], fit.items[:, :-1]), item_bias(fit.mean + fit.items[:, -1])]


BASELINES = {
    "popularity": ("Training clicks on each item", popularity),
    "previous-item": ("How often each item followed the previous one, then popularity", previous_item),
    "factorization": ("The paper's baseline: matrix factorisation of users × items", factorization),
}
