"""The rule `warm_up`: random actions before round 1, from which the policy learns at no regret."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.core.protocols import refitter, truth_at
from jaxbandits.core.pytree import PyTree, pytree
from jaxbandits.core.records import Offer
from jaxbandits.core.streams import Stream
from jaxbandits.engine.effects.effect import Effect, Start
from jaxbandits.engine.exchange import Exchange, action_of, context_of
from jaxbandits.engine.run import Run, Turn
from jaxbandits.feedback.registry import model_of
from jaxbandits.numerics.sampling import pick, split


def _one_group(key: Array, offer: Offer) -> Offer:
    """The offer with only one of its groups in use, at random."""
    if offer.groups is None:
        return offer
    groups = jnp.asarray(offer.groups)
    return dataclasses.replace(offer, mask=offer.mask & (groups == groups[pick(key, offer.mask)]))


def _random_exchange(run: Run, state: PyTree, truth: PyTree, count: Array) -> Exchange:
    """The policy's own choice is put aside, but for its note, which its `update` may need."""
    action_key, answer_key, update_key, group_key, arm_key = split(run.key(Stream.WARM_UP, count), 5)
    turn = Turn(jnp.int32(1), count, run.draw(count, Stream.WARM_UP_OFFER), action_key, answer_key)
    context = dataclasses.replace(context_of(run, truth, turn, count), key=update_key, is_warm_up=True)
    action = model_of(run.setup).at_random(arm_key, _one_group(group_key, context.offer))
    action = dataclasses.replace(action, note=action_of(run, state, truth, turn, context).note)
    return Exchange(context, action, run.environment.respond(answer_key, truth, context, action))


@pytree
class WarmUp(Effect):
    """Its answers are honest and prompt, and the world does not react to them."""

    moves_answers = True

    @classmethod
    def start(cls, start: Start) -> Self | None:
        """A policy gets none if it plays a second kind that these users answer beside their own."""
        setup = start.run.setup
        return cls() if setup.rules.warm_up and start.round().action.kind == model_of(setup).kind else None

    def answers_after(self, run: Run, answers: Array, rounds: Array) -> Array:
        """With those of the warm-up."""
        return answers + run.setup.rules.warm_up

    def warm_up(self, run: Run, state: PyTree, history: PyTree, truth: PyTree) -> tuple[PyTree, PyTree]:
        """The policy's state and history after the whole warm-up, and one refit to it."""
        fit, length = refitter(run.policy), run.setup.rules.warm_up
        truth = truth_at(run.environment, truth, jnp.int32(1))

        def learn(state: PyTree, count: Array) -> tuple[PyTree, PyTree]:
            played = _random_exchange(run, state, truth, count)
            row = fit.observation(state, *played) if fit else None
            return run.policy.update(state, *played), row

        state, rows = jax.lax.scan(learn, state, jnp.arange(length, dtype=jnp.int32))
        if not fit:
            return state, history
        history = jax.tree.map(lambda old, new: old.at[:length].set(new), history, rows)
        return fit.refit(state, history, jnp.int32(length), run.setup), history
