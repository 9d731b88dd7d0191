"""One round or one question of one run, as a pure function."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.errors import InputError
from jaxbandits.core.protocols import (
    Clairvoyant,
    Environment,
    FixesOffer,
    HasUtilities,
    Policy,
    Reacts,
    SplitsRegret,
    asker,
    inspected,
    refitter,
    truth_at,
)
from jaxbandits.core.pytree import PyTree, pytree, static
from jaxbandits.core.records import Action, AnySetup, Context, Feedback, Setup
from jaxbandits.core.streams import Stream, stream_key
from jaxbandits.environments.users import Users

VALID_ACTIONS = (
    "All that is shown must be on offer, so no padded slot; a set may hold nothing twice; and a click or "
    "duel uses all its slots."
)

Metric = Callable[["Moment"], PyTree]
Metrics = tuple[tuple[str, Metric], ...]
Measures = dict[str, PyTree]


@pytree
class Run:
    """What stays the same from the first round to the last."""

    policy: Policy
    environment: Environment
    seed: Array
    user: Array
    horizon: Array
    metrics: Metrics = static(default=())  # what to save of each round, beside its regrets
    has_user_code: bool = static(default=False)  # its actions are then checked
    question_metrics: Metrics = static(default=())  # what to save of each question

    @property
    def setup(self) -> AnySetup:
        setup = self.environment.setup
        if isinstance(setup, Setup):
            return dataclasses.replace(setup, ids_suffice=setup.has_ids and not self.has_user_code)
        return setup

    @property
    def splits_regret(self) -> bool:
        """Whether a round's "regret" is first its value, which the rollout then subtracts from the best."""
        return isinstance(self.environment, SplitsRegret) and not isinstance(self.environment, Reacts)

    def key(self, stream: ArrayLike, count: ArrayLike = 0) -> Array:
        return stream_key(stream, self.seed, self.user, count)

    def truth(self) -> PyTree:
        """The environment's, before the first round."""
        return self.environment.init(stream_key(Stream.TRUTH, self.seed), self.user)

    def draw(self, round: Array) -> PyTree:
        """The environment's randomness in a round, which all users of a seed share."""
        is_fixed = isinstance(self.environment, FixesOffer) and self.environment.fixed_offer
        count = jnp.ones_like(round) if is_fixed else round
        return self.environment.draw(stream_key(Stream.OFFER, self.seed, count=count))


class RunState(NamedTuple):
    """What a step changes."""

    state: PyTree  # the policy's
    truth: PyTree  # the environment's
    invalid_round: Array | None  # of the first invalid action, or 0; None if actions are not checked


class Turn(NamedTuple):
    """When a step comes, and its randomness."""

    round: Array  # counts from 1
    step: Array  # observations so far
    draw: PyTree  # the environment's
    action_key: Array
    answer_key: Array


class StepInfo(NamedTuple):
    observation: PyTree  # the history's new row; None if the policy keeps none
    measures: Measures


class Unmeasurable(InputError):
    """A metric needs what this policy or environment lacks."""


@dataclasses.dataclass(frozen=True)
class Moment:
    """A round or question that has just been played, as a metric sees it."""

    policy: Policy
    environment: Environment
    truth: PyTree  # this round's
    state: PyTree  # the policy's, after `update`
    context: Context
    action: Action
    feedback: Feedback
    state_before: PyTree  # the policy's, as it chose

    @property
    def estimate(self) -> Array:
        """What the policy's `inspect` gives under that name; for a built-in one, θ̂."""
        if "estimate" not in (seen := inspected(self.policy, self.state, self.context)):
            raise Unmeasurable("The policy has no estimate: its `inspect` must give one.")
        return seen["estimate"]

    @property
    def utilities(self) -> Array:
        """The true ones [pool]."""
        return _utilities(self.environment, self.truth, self.context)


def _utilities(environment: Environment, truth: PyTree, context: Context) -> Array:
    if not isinstance(environment, HasUtilities):
        raise Unmeasurable("The environment has no method `utilities`.")
    return environment.utilities(truth, context.offer)


def _is_valid(context: Context, action: Action) -> Array:
    index, mask = action.index, action.mask
    table = context.setup.catalogue.key_terms if action.is_question else context.offer.features
    exist = (~mask | (index >= 0) & (index < len(table))).all()
    if not action.is_question and context.offer.usable is not None:
        exist &= (~mask | context.offer.mask[index]).all()
    if action.kind in ("click", "pair"):
        return exist & mask.all()
    return exist & (((index[:, None] == index) & mask[:, None] & mask).sum() == mask.sum())


def _measures(run: Run, moment: Moment) -> Measures:
    environment, truth, context, action = run.environment, moment.truth, moment.context, moment.action
    if action.is_question:
        return {name: metric(moment) for name, metric in run.question_metrics}
    if run.splits_regret and isinstance(environment, SplitsRegret):
        regrets = {"regret": environment.value(truth, context.offer, action)}
    else:
        regrets = environment.regrets(truth, context, action)
    return regrets | {name: metric(moment) for name, metric in run.metrics}


def step(run: Run, before: RunState, turn: Turn, is_question: bool) -> tuple[RunState, StepInfo]:
    """The environment makes an offer, the policy acts, the user answers, and both sides update."""
    policy, environment = run.policy, run.environment
    truth = truth_at(environment, before.truth, turn.round)
    offer = environment.offer(truth, turn.draw)
    offer = offer if isinstance(environment, Users) else offer.completed()
    context = Context(run.setup, offer, turn.round, turn.step, run.horizon, run.key(Stream.UPDATE, turn.step))

    known = _utilities(environment, truth, context) if isinstance(policy, Clairvoyant) else before.state
    act = ask if is_question and (ask := asker(policy)) else policy.select
    action = act(turn.action_key, known, context)
    feedback = environment.respond(turn.answer_key, truth, context, action)

    after = before._replace(state=policy.update(before.state, context, action, feedback))
    if isinstance(environment, Reacts):
        after = after._replace(truth=environment.update(before.truth, context, action, feedback))
    if (invalid := before.invalid_round) is not None:
        is_first_fault = (invalid == 0) & ~_is_valid(context, action)
        after = after._replace(invalid_round=jnp.where(is_first_fault, turn.round, invalid))

    observation = (
        fit.observation(before.state, context, action, feedback) if (fit := refitter(policy)) else None
    )
    moment = Moment(policy, environment, truth, after.state, context, action, feedback, before.state)
    return after, StepInfo(observation, _measures(run, moment))
