"""Rules that offer a set of items."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import pytree, static
from jaxbandits.core.records import Action, Belief, Context, Feedback, Setup
from jaxbandits.numerics.assortments import optimal_set
from jaxbandits.numerics.gram import widths
from jaxbandits.numerics.lanes import dot_rows
from jaxbandits.numerics.sampling import sample_distinct


def _offer_best(key: Array, utilities: Array, context: Context) -> Action:
    best = optimal_set(utilities, context.offer.priced(), context.setup.set_size, key)
    return Action(best.index, best.mask, "assortment")


@pytree
class OptimisticAssortment:
    """The best set under the utilities x·θ̂ + α‖x‖_{M⁻¹} (Eq. 18), after a phase of random sets."""

    random_rounds: int = static(default=0)  # T0

    def __call__(self, key: Array, belief: Belief, context: Context) -> Action:
        pool = context.offer.features

        def optimistic() -> Action:
            bounds = dot_rows(pool, belief.theta) + belief.radius * widths(pool, belief.whitener)
            return _offer_best(key, bounds, context)

        def random() -> Action:
            return Action.showing(sample_distinct(key, len(pool), context.setup.set_size), "assortment")

        if not self.random_rounds:
            return optimistic()
        return jax.lax.cond(context.round <= self.random_rounds, random, optimistic)


@pytree
class RevenueOnly:
    """Never learns, and offers the best set for utilities of 0. It shows what the revenues give away."""

    def init(self, key: Array, setup: Setup, capacity: int) -> tuple[()]:
        return ()

    def select(self, key: Array, state: tuple[()], context: Context) -> Action:
        return _offer_best(key, jnp.zeros(len(context.offer.features)), context)

    def update(self, state: tuple[()], context: Context, action: Action, feedback: Feedback) -> tuple[()]:
        return state
