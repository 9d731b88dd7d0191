"""A unified model's ridges and kernel widths, by implicit gradients of the rank on held-out sessions."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import Array

from jaxbandits.core.errors import SimulationError
from jaxbandits.ranking.features import Training
from jaxbandits.ranking.ridges import LARGEST_RIDGE, least_ridge
from jaxbandits.ranking.unified import Options, indexed, training_rows
from jaxbandits.unified.dual import solve_dual

_STEPS, _LEARNING_RATE = 15, 0.6
_MOST_CLICKS, _RIVALS = 5000, 8
_SOFTNESS = 0.2  # of the step at a margin of 0, in units of the margins' root mean square
_BANDWIDTH_RANGE = 30


class HeldOutRank:
    """A smooth stand-in for the rank: how often a random item outscores the clicked one.

    The held-out rows join the dual with a count of 0, so that they are scored and never fitted.
    """

    def __init__(
        self, training: Training, options: Options, clicks: pd.DataFrame, rng: np.random.Generator
    ) -> None:
        clicks = clicks[["user", "previous", "item"]].sample(min(len(clicks), _MOST_CLICKS), random_state=rng)
        rivals = pd.concat([clicks] * _RIVALS)
        rivals["rival"] = rng.integers(training.shape[1], size=len(rivals))
        if options.model != "preferences":
            rivals = pd.concat([clicks, rivals.assign(item=rivals["rival"]).drop(columns="rival")])
        self.training, self.options, self.fitted = training, options, training_rows(training, options)
        self.rows = pd.concat([self.fitted, rivals.assign(reward=1, count=0)])
        self.start: Array = jnp.zeros(len(self.rows))

    def __call__(self, values: Mapping[str, float | Array]) -> tuple[Array, Array]:
        """The loss, and the scores to start the next solve from."""
        model, rows = self.options.assembled(values), indexed(self.training, self.rows)
        problem = model.problem(model.terms(rows), rows, self.rows["reward"], self.rows["count"])
        solution = solve_dual(problem, self.start, self.options.tolerance)
        scores = (solution.scores + problem.by_row(solution.intercepts))[len(self.fitted) :]
        if self.options.model != "preferences":
            by_click = scores.reshape(1 + _RIVALS, -1)
            scores = by_click[0] - by_click[1:]
        unit = _SOFTNESS * jnp.sqrt(jnp.mean(scores**2) + 1e-20)
        return jax.nn.sigmoid(-scores / unit).mean(), solution.scores

    def bounds(self, name: str, start: float) -> tuple[float, float]:
        if name.endswith("bandwidth"):
            return start / _BANDWIDTH_RANGE, start * _BANDWIDTH_RANGE
        counts = self.fitted["count"]
        if name != "average":
            counts = counts.groupby(self.fitted[name.replace("intercept", "item")]).sum()
        return least_ridge(counts.sum() if name == "average" else counts.max()), LARGEST_RIDGE


def tuned_values(
    loss: HeldOutRank, start: Mapping[str, float], fixed: Mapping[str, float]
) -> dict[str, float]:
    """The best point that Adam visits in log space, within bounds that keep the solver's steps few."""
    low, high = ({name: math.log(loss.bounds(name, x)[side]) for name, x in start.items()} for side in (0, 1))
    logs = optax.projections.projection_box({name: jnp.log(x) for name, x in start.items()}, low, high)
    optimizer = optax.adam(optax.linear_schedule(_LEARNING_RATE, _LEARNING_RATE / 4, _STEPS), b1=0.5, b2=0.8)
    differentiate = jax.value_and_grad(
        lambda logs: loss({**fixed, **jax.tree.map(jnp.exp, logs)}), has_aux=True
    )
    state, visited = optimizer.init(logs), []
    for _ in range(_STEPS):
        (value, loss.start), gradient = differentiate(logs)
        point = {name: float(f"{math.exp(log):.3g}") for name, log in logs.items()}
        if not np.isfinite(jax.tree.leaves(gradient)).all():
            raise SimulationError(
                f"{loss.options.model}: the dual or its gradient did not converge at {point}. Give larger "
                "ridges, or use validation=steps."
            )
        visited.append((float(value), point))
        updates, state = optimizer.update(gradient, state)
        logs = optax.projections.projection_box(optax.apply_updates(logs, updates), low, high)
    return min(visited, key=lambda visit: visit[0])[1]
