"""All the effects of one run, as the one object that `step` calls."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.core.protocols import asks, truth_at
from jaxbandits.core.pytree import PyTree, pytree
from jaxbandits.engine.effects.corruption import Corruption
from jaxbandits.engine.effects.delay import Delay
from jaxbandits.engine.effects.effect import Answer, Effect, Start
from jaxbandits.engine.effects.inboxes import AtOnce, InBatches
from jaxbandits.engine.effects.measuring import CostlyMetrics, Stopping
from jaxbandits.engine.effects.questions import Declining, Prices
from jaxbandits.engine.effects.warm_up import WarmUp
from jaxbandits.engine.exchange import Exchange, exchange
from jaxbandits.engine.moment import Measures, Moment
from jaxbandits.engine.pages import Placed
from jaxbandits.engine.run import Run, Turn

T = TypeVar("T")

EFFECTS: tuple[type[Effect], ...] = WarmUp, Prices, Declining, Corruption, Delay, Stopping, CostlyMetrics
"""In the order in which an answer meets them, which is also that of their states in a checkpoint."""


def _shapes_of_exchange(run: Run, state: PyTree, truth: PyTree, is_question: bool) -> Exchange:
    def play() -> Exchange:
        turn = run.some_turn(is_question)
        played = exchange(run, state, truth_at(run.environment, truth, turn.round), turn, turn.step)
        # A mask that is known to be full needs no room in a buffer, and its shape would not tell that.
        offer = dataclasses.replace(played.context.offer, mask=played.context.offer.usable)
        return played._replace(context=dataclasses.replace(played.context, offer=offer))

    return jax.eval_shape(play)


@pytree
class Effects:
    """An answer passes along the chain, and what comes out of that goes into the inbox."""

    chain: tuple[Effect, ...]
    inbox: AtOnce | InBatches

    @classmethod
    def start(cls, run: Run, state: PyTree, truth: PyTree, capacity: int) -> Self:
        """Those that this run needs, in their first states."""
        shapes = functools.cache(functools.partial(_shapes_of_exchange, run, state, truth))
        has_questions = asks(run.policy, run.setup)
        start = Start(
            run, state, capacity, lambda: shapes(False), lambda: shapes(True) if has_questions else None
        )
        started = (kind.start(start) for kind in EFFECTS)
        return cls(tuple(each for each in started if each is not None), InBatches.start(start) or AtOnce())

    def warmed_up(self, run: Run, state: PyTree, history: PyTree, truth: PyTree) -> tuple[PyTree, PyTree]:
        """The policy's state and history before round 1."""
        for effect in self.chain:
            state, history = effect.warm_up(run, state, history, truth)
        return state, history

    @property
    def moves_answers(self) -> bool:
        """Whether an answer's place in the history can differ from the number of its step."""
        return any(effect.moves_answers for effect in self.chain)

    def answers_after(self, run: Run, steps: Array, rounds: Array) -> Array:
        """The answers that have come down the chain in so many steps, of which so many were rounds."""
        for effect in self.chain:
            steps = effect.answers_after(run, steps, rounds)
        return steps

    def delivers_in(self, run: Run, round: Array) -> Array | bool:
        """Whether this round brings an answer."""
        return functools.reduce(
            operator.and_, (effect.delivers_in(run, round) for effect in self.chain), True
        )

    def _answers_before(self, run: Run, turn: Turn) -> Array:
        return self.answers_after(run, turn.step, turn.round - 1) if self.moves_answers else turn.step

    def known(self, run: Run, state: PyTree, turn: Turn) -> tuple[PyTree, Array]:
        """The state that the policy chooses by, and the number of answers in it."""
        return self.inbox.known(run, state, self._answers_before(run, turn), turn)

    def _through(self, hook: Callable[[Effect, T], tuple[Effect, T]], value: T) -> tuple[Self, T]:
        chain = []
        for effect in self.chain:
            effect, value = hook(effect, value)
            chain.append(effect)
        return dataclasses.replace(self, chain=tuple(chain)), value

    def passed_on(self, run: Run, answer: Answer) -> tuple[Self, Answer]:
        """The answer as it comes out of the chain."""
        return self._through(lambda effect, answer: effect.pass_on(run, answer), answer)

    def taught(self, run: Run, state: PyTree, chosen_by: PyTree, answer: Answer) -> tuple[Self, PyTree]:
        """The policy's state after the answer has gone into the inbox."""
        inbox, state = self.inbox.teach(run, state, chosen_by, answer)
        return dataclasses.replace(self, inbox=inbox), state

    def placed(self, run: Run, row: PyTree, answer: Answer) -> PyTree:
        """A row for the history, with its place there if that is not its step's."""
        if not self.moves_answers:
            return row
        place = self._answers_before(run, answer.turn)
        return Placed(row, place if answer.arrives is None else jnp.where(answer.arrives, place, -1))

    def measured(self, run: Run, moment: Moment, measures: Measures) -> tuple[Self, Measures]:
        """A round's measures, with what the effects add. A question's stay as they are."""
        if moment.action.is_question:
            return self, measures
        return self._through(lambda effect, measures: effect.measure(run, moment, measures), measures)
