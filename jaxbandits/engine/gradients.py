"""Whole runs as single programs: their total regret, and its score-function gradient.

Neither differentiates through a rollout, so neither needs memory in the horizon beyond the policy's own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.protocols import Policy, asker, diagnostics_of, refitter, truth_at
from jaxbandits.core.pytree import PyTree, pytree, static
from jaxbandits.core.records import Action, Context, Feedback
from jaxbandits.engine.rollout import Carry, play_chunk, start
from jaxbandits.engine.step import Run

_RUNS = ("seeds", "lanes")


@pytree
class Shared:
    """What all runs share."""

    environment: Any
    chunks: np.ndarray
    horizon: Array
    page: int = static()
    capacity: int = static()
    has_user_code: bool = static()

    def run(self, policy: Any, seed: Array, user: Array) -> Run:
        return Run(policy, self.environment, seed, user, self.horizon, (), self.has_user_code)


class Total(NamedTuple):
    regret: Array  # NaN if the state was not finite
    unconverged_fits: Array
    gradient: Any = None  # shaped like the policy


def _play(run: Run, shared: Shared) -> tuple[PyTree, Array]:
    def play(before: Carry, rows: PyTree) -> tuple[Carry, Array]:
        after, saved = play_chunk(run, before, rows, page=shared.page)
        return after, saved.rounds["regret"].sum()

    last, sums = jax.lax.scan(play, start(run, capacity=shared.capacity, page=shared.page), shared.chunks)
    return last.run_state.state, jnp.where(last.is_sound(), sums.sum(), jnp.nan)


def _run_total(policy: Policy, shared: Shared, seed: Array, user: Array, is_real: Array) -> Total:
    state, regret = _play(shared.run(policy, seed, user), shared)
    return Total(regret, jnp.asarray(diagnostics_of(policy, state).get("unconverged_fits", 0)))


@pytree
class _Scorer:
    """Plays as a softened policy does, and adds up the gradient of its expected regret.

    Each slot of an action is one draw. Its expected regret is differentiated exactly, and then weighs the
    scores ∇log π of all earlier draws, less the mean over the block's other runs as a baseline.
    """

    policy: Any
    environment: Any
    truth: Any
    is_real: Array  # False in a block's padding, which repeats a run

    def init(self, key: Array, setup: Any, capacity: int) -> Any:
        zeros = jax.tree.map(jnp.zeros_like, self.policy)
        return self.policy.init(key, setup, capacity), zeros, zeros

    @property
    def ask(self) -> Any:
        ask = asker(self.policy)
        return ask and (lambda key, state, context: ask(key, state[0], context))

    def select(self, key: Array, state: Any, context: Context) -> Action:
        return self.policy.select(key, state[0], context)

    @property
    def refit_every(self) -> int | str | None:
        return fit.refit_every if (fit := refitter(self.policy)) else None

    def observation(self, state: Any, context: Context, action: Action, feedback: Feedback) -> Any:
        return self.policy.estimator.observation(state[0], context, action, feedback)

    def refit(self, state: Any, history: Any, count: Array, setup: Any) -> Any:
        return self.policy.estimator.refit(state[0], history, count, setup), *state[1:]

    def update(self, state: Any, context: Context, action: Action, feedback: Feedback) -> Any:
        own, scores, gradient = state
        if not action.is_question:
            costs = self.environment.shortfalls(
                truth_at(self.environment, self.truth, context.round), context
            )
            costs /= len(action.index)
            logs, pull_back = jax.vjp(lambda policy: policy.log_chances(own, context, action), self.policy)
            expected = (jnp.exp(logs) * costs).sum(1)
            others, count = (jax.lax.psum(x * self.is_real, _RUNS) - x for x in (expected, jnp.ones(())))
            excess = expected - others / jnp.maximum(count, 1)
            drawn = jax.nn.one_hot(action.index, len(costs), dtype=logs.dtype)
            later = excess.sum() - jnp.cumsum(excess)
            (now,), (score,) = pull_back(jnp.exp(logs) * costs + later[:, None] * drawn), pull_back(drawn)
            gradient = jax.tree.map(
                lambda total, new, old: total + new + excess.sum() * old, gradient, now, scores
            )
            scores = jax.tree.map(jnp.add, scores, score)
        return self.policy.update(own, context, action, feedback), scores, gradient


def _run_score(policy: Policy, shared: Shared, seed: Array, user: Array, is_real: Array) -> Total:
    scorer = _Scorer(policy, shared.environment, shared.run(policy, seed, user).truth(), is_real)
    (own, _, gradient), regret = _play(shared.run(scorer, seed, user), shared)
    return Total(regret, jnp.asarray(diagnostics_of(policy, own).get("unconverged_fits", 0)), gradient)


def _over_block(run: Callable[..., Total]) -> Callable[..., Total]:
    def block(policies: Policy, shared: Shared, seeds: Array, users: Array, is_real: Array) -> Total:
        """Policies and is_real are [seeds, lanes, …], and so is the result."""
        lanes = jax.vmap(run, (0, None, None, 0, 0), axis_name="lanes")
        with jax.default_matmul_precision("highest"):
            return jax.vmap(lanes, (0, None, 0, None, 0), axis_name="seeds")(
                policies, shared, seeds, users, is_real
            )

    block.__qualname__ = run.__name__  # programs are cached by name
    return block


block_totals, block_scores = _over_block(_run_total), _over_block(_run_score)
