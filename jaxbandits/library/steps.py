"""The pure steps of an `Agent`: a policy's own methods, on pools that a caller supplies."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.errors import InputError
from jaxbandits.core.pytree import on_host, restored
from jaxbandits.core.records import Action, Context, Feedback, Offer, Setup
from jaxbandits.core.streams import Stream, stream_key
from jaxbandits.engine.history import StateAndHistory
from jaxbandits.numerics.sampling import uniform


class AgentTurn(NamedTuple):
    """All that a step needs beside the state."""

    policy: Any
    setup: Setup
    offer: Offer
    clock: Any  # seed, round, step, and the horizon if there is one

    def key(self, stream: Stream, count: Array) -> Array:
        return stream_key(stream, self.clock[0], 0, count)

    @property
    def context(self) -> Context:
        _, round, step, *horizon = self.clock
        return Context(
            self.setup, self.offer, round, step, next(iter(horizon), None), self.key(Stream.UPDATE, step)
        )


def select(turn: AgentTurn, state: Any) -> Action:
    context = turn.context
    return turn.policy.select(turn.key(Stream.SELECT, context.round), state, context)


def ask(turn: AgentTurn, state: Any) -> Action:
    context = turn.context
    return turn.policy.ask(turn.key(Stream.ASK, context.step - (context.round - 1)), state, context)


def update(turn: AgentTurn, state: Any, action: Action, answer: Array) -> Any:
    """`answer` is the slot, or `TIE`. The coin that then stands in `chosen` is the round's own."""
    context, is_tie = turn.context, answer == TIE
    coin = (uniform(turn.key(Stream.RESPOND, context.step)) < 0.5).astype(jnp.int32)
    feedback = Feedback(jnp.where(is_tie, coin, answer), tie=is_tie if turn.setup.has_ties else None)
    return turn.policy.update(state, context, action, feedback)


TIE = -2


def reads_mask(turn: AgentTurn, state: Any) -> bool:
    """A policy that never looks at the mask would play a padded slot."""

    def masked(mask: Array) -> Action:
        return select(turn._replace(offer=dataclasses.replace(turn.offer, mask=mask)), state)

    traced = jax.make_jaxpr(masked)(turn.offer.mask).jaxpr
    return any(variable is traced.invars[0] for equation in traced.eqns for variable in equation.invars)


def grown(old: Any, new: Any) -> Any:
    """The state `old` within the larger buffers of the first state `new`."""

    def fill(own: np.ndarray, room: np.ndarray) -> np.ndarray:
        if any(size > space for size, space in zip(own.shape, room.shape, strict=True)):
            raise InputError(
                "This policy's state depends on the pool's size, so all its pools need one size."
            )
        room = room.copy()
        room[tuple(map(slice, own.shape))] = own
        return room

    def widen(own: np.ndarray, room: np.ndarray) -> np.ndarray:
        """Pools in a history gain copies of an arm, as padding is."""
        spare = [(0, space - size) for size, space in zip(own.shape[1:], room.shape[1:], strict=True)]
        return np.pad(own, [(0, 0), *spare], "edge")

    if isinstance(old, StateAndHistory):
        old = old._replace(history=jax.tree.map(widen, *jax.device_get((old.history, new.history))))
    return jax.device_put(restored(new, map(fill, on_host(old), on_host(new))))
