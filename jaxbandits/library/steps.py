"""A policy stepped from the host, on pools that a caller supplies. Those of one shape share programs."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandits._xla import Effort
from jaxbandits.core.errors import InputError
from jaxbandits.core.limits import is_wide
from jaxbandits.core.protocols import Policy, asker, inspected
from jaxbandits.core.pytree import PyTree, on_host, restored, shapes_of
from jaxbandits.core.records import Action, Context, Feedback, Offer, Setup
from jaxbandits.core.streams import Stream, stream_key
from jaxbandits.engine.history import StateAndHistory, first_state
from jaxbandits.engine.named import NamedPolicy
from jaxbandits.execution.programs import Program, program_for, remembered
from jaxbandits.numerics.sampling import uniform

Pool = tuple[np.ndarray, np.ndarray]  # features [pool, d] and revenues [pool]

TIE = -2
_REPLAY_DRAWS = 2**27  # beyond the count of any agent's choices
FIRST_CAPACITY, FIRST_SLOTS, _GROWTH = 256, 64, 4  # each growth needs new programs


class AgentTurn(NamedTuple):
    """All that a step needs beside the state."""

    policy: Policy
    setup: Setup
    features: ArrayLike  # [slots, d]
    revenues: ArrayLike  # [slots]
    mask: ArrayLike  # [slots]
    clock: np.ndarray  # seed, choices, questions, round, step, and the horizon if there is one

    def key(self, stream: Stream, count: Array) -> Array:
        return stream_key(stream, self.clock[0], 0, count)

    @property
    def context(self) -> Context:
        round, step, *horizon = self.clock[3:]
        offer = Offer(None, jnp.asarray(self.features), jnp.asarray(self.revenues), mask=self.mask)
        key = self.key(Stream.UPDATE, step)
        return Context(self.setup, offer, round, step, next(iter(horizon), None), key)


def _start(turn: AgentTurn, capacity: int) -> PyTree:
    return first_state(turn.policy, stream_key(Stream.INIT, turn.clock[0]), turn.setup, capacity)


def _select(turn: AgentTurn, state: PyTree) -> Action:
    return turn.policy.select(turn.key(Stream.SELECT, turn.clock[1] + 1), state, turn.context)


def _ask(turn: AgentTurn, state: PyTree) -> Action:
    ask = asker(turn.policy)
    assert ask is not None
    return ask(turn.key(Stream.ASK, turn.clock[2]), state, turn.context)


def _update(turn: AgentTurn, state: PyTree, action: Action, answer: Array) -> PyTree:
    """`answer` is the slot, or `TIE`, for which a fair coin stands in `chosen`."""
    context, is_tie = turn.context, answer == TIE
    coin = (uniform(turn.key(Stream.RESPOND, context.step)) < 0.5).astype(jnp.int32)
    feedback = Feedback(jnp.where(is_tie, coin, answer), tie=is_tie if turn.setup.has_ties else None)
    return turn.policy.update(state, context, action, feedback)


def _estimate(turn: AgentTurn, state: PyTree) -> Array | None:
    return inspected(turn.policy, state, turn.context).get("estimate")


def _reads_mask(turn: AgentTurn, state: PyTree) -> bool:
    """A policy that never looks at the mask would play a padded slot."""
    traced = jax.make_jaxpr(lambda mask, turn: _select(turn._replace(mask=mask), state))(
        turn.mask, turn
    ).jaxpr
    return any(variable is traced.invars[0] for equation in traced.eqns for variable in equation.invars)


def _grown(old: PyTree, new: PyTree) -> PyTree:
    """The state `old` within the larger buffers of the first state `new`."""

    def fill(values: np.ndarray, room: np.ndarray) -> np.ndarray:
        if any(size > space for size, space in zip(values.shape, room.shape, strict=True)):
            raise InputError(
                "This policy's state depends on the pool's size, so all its pools need one size."
            )
        room = room.copy()
        room[tuple(map(slice, values.shape))] = values
        return room

    def widen(values: np.ndarray, room: np.ndarray) -> np.ndarray:
        """Pools in a history gain copies of an arm, as padding is."""
        spare = [(0, space - size) for size, space in zip(values.shape[1:], room.shape[1:], strict=True)]
        return np.pad(values, [(0, 0), *spare], "edge")

    if isinstance(old, StateAndHistory):
        old = old._replace(history=jax.tree.map(widen, *jax.device_get((old.history, new.history))))
    return jax.device_put(restored(new, map(fill, on_host(old), on_host(new))))


@dataclasses.dataclass
class Counters:
    capacity: int
    slots: int
    choices: int = 0  # made, with or without an answer, so that each has a draw of its own
    questions: int = 0  # likewise
    rounds: int = 0  # answered
    steps: int = 0  # answered, with the questions
    learned: int = 0  # the rounds that came from a log; they do not use up the horizon


class SteppedPolicy:
    """A policy and its state. Pools are in the policy's units."""

    _pool: Pool | None = None  # the latest
    _padded: tuple[np.ndarray, np.ndarray, np.ndarray]  # its features, revenues and mask

    def __init__(self, policy: Policy, setup: Setup, seed: int, horizon: int | None) -> None:
        self.policy, self._seed, self._horizon = policy, seed, horizon
        self._programs: dict[Hashable, Program] = {}
        self._no_pool = np.zeros((1, setup.dimension)), np.zeros(1)
        self.restart(setup, Counters(FIRST_CAPACITY, setup.pool_size))
        find = partial(_reads_mask, turn := self._turn(self._no_pool), self.state)
        self._pads = (
            remembered(("pads", shapes_of(turn)), find) if isinstance(policy, NamedPolicy) else find()
        )

    def restart(self, setup: Setup, counters: Counters) -> None:
        """Take up the first state, in a setup whose catalogue may have other shapes."""
        self.counters = counters
        self.set_setup(dataclasses.replace(setup, pool_size=counters.slots))
        self._programs.clear()
        self.state = self._first_state(counters.capacity)

    def set_setup(self, setup: Setup) -> None:
        self.setup, self._leaves = setup, jax.tree.leaves((self.policy, setup))

    def _turn(self, pool: Pool, is_replay: bool = False) -> AgentTurn:
        counters, slots = self.counters, self.setup.pool_size
        choices = _REPLAY_DRAWS + counters.rounds if is_replay else counters.choices
        clock = [self._seed, choices, counters.questions, counters.rounds + 1, counters.steps]
        clock += [self._horizon + counters.learned] if self._horizon else []
        if pool is not self._pool or slots != len(self._padded[0]):  # a prompt answer reuses its choice's
            places, dtype = np.arange(slots), self.setup.catalogue.arms.dtype
            features, revenues = (values.astype(dtype).take(places, 0, mode="clip") for values in pool)
            self._pool, self._padded = pool, (features, revenues, places < len(pool[0]))
        return AgentTurn(self.policy, self.setup, *self._padded, np.array(clock, np.int32))

    def _call(
        self, name: Hashable, function: Callable[..., PyTree], turn: AgentTurn, *rest: PyTree
    ) -> PyTree:
        """Programs and the setup's leaves are kept at hand: finding them takes as long as a step."""
        if (program := self._programs.get(name := (name, self.setup.pool_size))) is None:
            with jax.default_matmul_precision("highest"):
                program = self._programs[name] = program_for(
                    function,
                    (turn, *rest),
                    jax.local_devices()[0],
                    has_user_code=not isinstance(self.policy, NamedPolicy),
                    effort=Effort(is_wide(self.setup.dimension)),
                    donated=1 if function is _update else None,
                )
        return program(self._leaves, turn[2:], *rest)

    def _first_state(self, capacity: int) -> PyTree:
        return self._call(capacity, partial(_start, capacity=capacity), self._turn(self._no_pool))

    def _make_room(self, pool_size: int) -> None:
        counters, before = self.counters, self.setup
        slots = counters.slots if self._pads else pool_size
        while slots < pool_size:
            slots *= _GROWTH
        capacity = counters.capacity * (_GROWTH if counters.steps >= counters.capacity else 1)
        if (capacity, slots) == (counters.capacity, counters.slots):
            return
        if capacity > counters.capacity:
            self._programs.clear()
        self.setup = dataclasses.replace(before, pool_size=slots)
        try:
            self.state = _grown(self.state, self._first_state(capacity))
        except InputError:
            self.setup = before
            raise
        counters.capacity, counters.slots = capacity, slots

    def act(self, pool: Pool, is_question: bool, is_replay: bool = False) -> Action:
        """The next choice or question. A replay, which is never shown, has draws of its own."""
        self._make_room(len(pool[0]))
        step = _ask if is_question else _select
        return self._call(step, step, self._turn(pool, is_replay), self.state)

    def update(self, pool: Pool, action: Action, answer: int) -> None:
        self._make_room(len(pool[0]))
        name = _update, action.is_question
        self.state = self._call(name, _update, self._turn(pool), self.state, action, np.int32(answer))
        self.counters.steps += 1
        self.counters.rounds += not action.is_question

    def estimate(self, pool: Pool) -> Array | None:
        return self._call(_estimate, _estimate, self._turn(pool), self.state)
