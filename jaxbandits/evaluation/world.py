"""A log as an environment of the engine. A pass names the row that it plays in its action's note."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.pytree import pytree
from jaxbandits.core.records import NOTHING, Action, Context, Feedback, Offer, Population


@pytree
class LoggedRows(Population):
    """The setup of a pass over a log. The policy inside it sees only `population`."""

    shown: ArrayLike  # [rows], the logged items
    visitors: ArrayLike  # [rows]
    contexts: ArrayLike  # [rows, d]
    rewards: ArrayLike  # [rows]
    item_features: ArrayLike  # [items, k]
    model: tuple[ArrayLike, ...] = ()  # the inputs, stages and weights of a RewardModel
    candidates: ArrayLike | None = None  # [rows + a window]: the rows that won replay's coin, and then −1

    @property
    def population(self) -> Population:
        return Population(self.items, self.users, self.context_dimension, self.item_dimension)

    def context_of(self, row: Array, clock: Context) -> Context:
        """What the policy sees in a row, at the round and step of `clock`."""
        visit = jnp.asarray(self.visitors)[row], jnp.asarray(self.contexts)[row]
        offer = Offer(jnp.arange(self.items), jnp.asarray(self.item_features), visit=visit).completed()
        return Context(self.population, offer, clock.round, clock.step, clock.horizon, clock.key)

    def advantage(self, row: Array, items: Array | slice) -> Array:
        """The reward that the model predicts for these items in a row, less that for the logged item."""
        inputs, stages, weights = map(jnp.asarray, self.model)
        logged = weights[stages[row], jnp.asarray(self.shown)[row]]
        return ((weights[stages[row], items] - logged) * inputs[row]).sum(-1)


class Played(NamedTuple):
    row: Array
    action: Action  # as the policy learns from it
    measures: dict[str, Array]
    progress: Array | None  # a replay's count of candidates; or whether the policy chose the logged item


@pytree
class LoggedWorld:
    setup: LoggedRows

    def init(self, key: Array, user: Array) -> tuple[()]:
        return ()

    def draw(self, key: Array) -> tuple[()]:
        return ()

    def offer(self, truth: tuple[()], draw: tuple[()]) -> Offer:
        return Offer(jnp.arange(self.setup.items), jnp.asarray(self.setup.item_features))

    def respond(self, key: Array, truth: tuple[()], context: Context, action: Action) -> Feedback:
        reward = jnp.asarray(self.setup.rewards)[action.note.row]
        return Feedback(jnp.where(reward > 0, 0, NOTHING), reward)

    def regrets(self, truth: tuple[()], context: Context, action: Action) -> dict[str, Array]:
        """A log knows no regret, so the engine records the pass's own measures."""
        return action.note.measures
