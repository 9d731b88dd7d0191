"""The hooks that an effect may use, and the answer that passes through them."""

from collections.abc import Callable
from typing import NamedTuple, Self

from jax import Array

from jaxbandits.core.pytree import PyTree
from jaxbandits.core.records import Feedback
from jaxbandits.engine.exchange import Exchange
from jaxbandits.engine.moment import Measures, Moment
from jaxbandits.engine.run import Run, Turn


class Answer(NamedTuple):
    """An answer on its way to the policy."""

    turn: Turn
    truth: PyTree  # this round's
    given: Feedback  # the answer in this turn, as metrics see it
    told: Exchange  # what the policy is told now, which may be from an earlier round
    arrives: Array | None  # False if it is told nothing; None stands for True, and saves a branch

    @classmethod
    def of(cls, played: Exchange, truth: PyTree, turn: Turn) -> Self:
        """As the user gave it. A question that was declined brings none."""
        return cls(turn, truth, played.feedback, played, played.action.condition)


class Start(NamedTuple):
    """What an effect may look at to decide whether a run needs it."""

    run: Run
    state: PyTree  # the policy's first
    capacity: int  # the most steps of the run
    round: Callable[[], Exchange]  # the shapes of a round. They are traced only if asked for
    question: Callable[[], Exchange | None]  # likewise; None if the policy asks none


class Effect:
    """A pytree whose leaves are its state. Each hook does nothing unless a subclass says otherwise."""

    moves_answers = False
    """Whether the number of answers that a policy has had can differ from the number of steps."""

    @classmethod
    def start(cls, start: Start) -> Self | None:
        """The first state; None if the run has no such effect, which then adds no work."""
        raise NotImplementedError

    def warm_up(self, run: Run, state: PyTree, history: PyTree, truth: PyTree) -> tuple[PyTree, PyTree]:
        """The policy's state and history before round 1."""
        return state, history

    def answers_after(self, run: Run, answers: Array, rounds: Array) -> Array:
        """How many answers the policy has had after so many rounds, if it would otherwise be `answers`."""
        return answers

    def delivers_in(self, run: Run, round: Array) -> Array | bool:
        """Whether this round brings an answer. One that does not brings no refit either."""
        return True

    def pass_on(self, run: Run, answer: Answer) -> tuple[Self, Answer]:
        """Take in the answer to a round or a question, and hand it on, perhaps changed."""
        return self, answer

    def measure(self, run: Run, moment: Moment, measures: Measures) -> tuple[Self, Measures]:
        """Add to a round's measures, or change them."""
        return self, measures
