"""The unified paper's literal replay of a log: one pull for each click, +1 on a hit and −1 otherwise."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.protocols import Policy, diagnostics_of
from jaxbandits.core.pytree import pytree
from jaxbandits.core.records import NOTHING, Action, Context, Feedback, Offer, Population
from jaxbandits.engine.rollout import rollout
from jaxbandits.engine.step import Moment, Run
from jaxbandits.engine.timetable import Timetable


class Clicks(NamedTuple):
    users: Array  # [T]
    contexts: Array  # [T, d]
    items: Array  # [T]


@pytree
class _ClickLog:
    """An environment whose truth in round t is the log's t-th click."""

    setup: Population
    item_features: Array
    clicks: Clicks

    def init(self, key: Array, user: Array) -> None:
        return None

    def at(self, truth: None, round: Array) -> Clicks:
        return jax.tree.map(lambda column: jnp.asarray(column)[round - 1], self.clicks)

    def draw(self, key: Array) -> None:
        return None

    def offer(self, click: Clicks, draw: None) -> Offer:
        return Offer(jnp.arange(self.setup.items), self.item_features, visit=(click.users, click.contexts))

    def respond(self, key: Array, click: Clicks, context: Context, action: Action) -> Feedback:
        hit = action.index[0] == click.items
        return Feedback(jnp.where(hit, 0, NOTHING), jnp.where(hit, 1, -1).astype(self.item_features.dtype))

    def regrets(self, click: Clicks, context: Context, action: Action) -> dict[str, Array]:
        return {}


def _pulled(moment: Moment) -> Array:
    return moment.action.index[0]


def replay(
    policy: Policy, setup: Population, item_features: Array, clicks: Clicks, seed: Array
) -> tuple[dict[str, Array], Array]:
    """The policy's last diagnostics, and the item [T] that it pulled at each click."""
    size, log = len(clicks.items), _ClickLog(setup, item_features, clicks)
    run = Run(policy, log, seed, jnp.int32(0), jnp.int32(size), (("pulled", _pulled),))
    last, saved = rollout(run, Timetable(policy, np.zeros(size, int)))
    return diagnostics_of(policy, last.run_state.state), saved.rounds["pulled"]
