"""The history of a policy that refits, for whoever steps it: the engine, or a user's own loop."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.core.protocols import (
    Clairvoyant,
    Environment,
    Expects,
    MeasuresFit,
    Policy,
    asker,
    diagnostics_of,
    inspected,
    provides,
    refit_due,
    refitter,
    truth_at,
)
from jaxbandits.core.pytree import PyTree, Static, as_arrays, only_if, pytree, record
from jaxbandits.core.records import Action, AnySetup, Context, Feedback
from jaxbandits.engine.timetable import history_rows
from jaxbandits.feedback.registry import model_of


def first_state(policy: Policy, key: Array, setup: AnySetup, capacity: int) -> PyTree:
    """What the policy's `init` gives, with every leaf as an array."""
    return as_arrays(policy.init(key, setup, capacity))


def placeholder_context(setup: AnySetup) -> Context:
    """A round of zeros, to trace for its shapes."""
    one = jnp.int32(1)
    return Context(setup, setup.blank_offer().completed(), one, one, one, jax.random.key(0))


def _some_answer(context: Context, action: Action, world: Environment | None) -> Feedback:
    """From the world if there is one, since a user's may add a `detail` that its setup knows nothing of."""
    if world is not None:
        key = jax.random.key(0)
        truth = truth_at(world, as_arrays(world.init(key, jnp.int32(0))), context.round)
        context = dataclasses.replace(context, offer=world.offer(truth, world.draw(key)).completed())
        return world.respond(key, truth, context, action)
    answer = model_of(context.setup).answering(action).some_answer()
    return dataclasses.replace(answer, tie=jnp.array(False)) if context.setup.has_ties else answer


def empty_history(
    policy: Policy, state: PyTree, setup: AnySetup, rows: int, world: Environment | None = None
) -> PyTree:
    """Zeros for so many observations; None for a policy that does not refit."""
    fit = refitter(policy)
    if fit is None:
        return None

    def observe(state: PyTree, setup: AnySetup) -> PyTree:
        context = placeholder_context(setup)
        action = policy.select(jax.random.key(0), state, context)
        return fit.observation(state, context, action, _some_answer(context, action, world))

    row = jax.eval_shape(observe, state, setup)
    return jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape), leaf.dtype), row)


def placeholder_action(policy: Policy, context: Context) -> Action:
    """What the policy selects before it has learnt anything. It is for tracing, not for its values."""
    key = jax.random.key(0)
    if isinstance(policy, Clairvoyant):
        return policy.select(key, context.offer.features[:, 0], context)
    return policy.select(key, first_state(policy, key, context.setup, 8), context)


def action_shapes(policy: Policy, setup: AnySetup) -> Action:
    """What the policy selects, with shapes in place of arrays."""
    return jax.eval_shape(lambda setup: placeholder_action(policy, placeholder_context(setup)), setup)


def kind_of(policy: Policy, setup: AnySetup) -> str:
    """The kind of the actions that the policy selects."""
    return action_shapes(policy, setup).kind


class StateAndHistory(NamedTuple):
    """The state of a `WithHistory`."""

    state: PyTree
    history: PyTree
    capacity: Static  # the most observations that it takes


@pytree
class WithHistory:
    """A policy whose `update` also keeps the history and refits, so that it needs no engine.

    Nothing can raise under `jit`, so an update past the capacity turns the state NaN.
    """

    policy: Policy
    world: Environment | None = None  # needed only if the history holds a `detail` of its answers

    def init(self, key: Array, setup: AnySetup, capacity: int) -> StateAndHistory:
        """With an empty history."""
        state = first_state(self.policy, key, setup, capacity)
        history = empty_history(self.policy, state, setup, history_rows(capacity), self.world)
        return StateAndHistory(state, history, Static(capacity))

    @property
    def ask(self) -> Callable[[Array, StateAndHistory, Context], Action] | None:
        """The policy's, if it asks."""
        ask = asker(self.policy)
        return ask and (lambda key, both, context: ask(key, both.state, context))

    def select(self, key: Array, both: StateAndHistory, context: Context) -> Action:
        """The policy's."""
        return self.policy.select(key, both.state, context)

    @property
    def expect(self) -> Callable[[StateAndHistory, Context, Action], StateAndHistory] | None:
        """The policy's, if it has one."""
        policy = self.policy
        if not provides(policy, Expects):
            return None
        return lambda both, context, action: both._replace(state=policy.expect(both.state, context, action))

    def update(
        self, both: StateAndHistory, context: Context, action: Action, feedback: Feedback
    ) -> StateAndHistory:
        """Records the observation, updates, and refits if that is due."""
        fit = refitter(self.policy)
        assert fit is not None
        history = record(both.history, context.step, fit.observation(both.state, context, action, feedback))
        state = self.policy.update(both.state, context, action, feedback)
        answers, rules = context.step + 1, context.setup.rules
        if context.is_warm_up:
            is_due = answers == rules.warm_up
        else:
            is_due = refit_due(fit.refit_every, jnp.asarray(context.round), action.is_question, rules.batch)
        state = only_if(is_due, lambda state: fit.refit(state, history, answers, context.setup), state)
        fits = context.step < both.capacity.value
        state = jax.tree.map(
            lambda x: jnp.where(fits, x, jnp.nan) if jnp.issubdtype(x.dtype, jnp.floating) else x, state
        )
        return StateAndHistory(state, history, both.capacity)

    def diagnostics(self, both: StateAndHistory) -> dict[str, Array]:
        """The policy's."""
        return diagnostics_of(self.policy, both.state)

    def inspect(self, both: StateAndHistory, context: Context) -> dict[str, Array]:
        """The policy's, with its distance from the exact fit to the history."""
        seen = inspected(self.policy, both.state, context)
        fit = refitter(self.policy)
        if provides(fit, MeasuresFit):
            seen["solver_residual"] = fit.residual(both.state, both.history, context.step, context.setup)
        return seen


def self_contained(policy: Policy, world: Environment | None = None) -> Policy:
    """The policy with its history inside its state, if it keeps one. `world` is as for `WithHistory`."""
    return WithHistory(policy, world) if refitter(policy) else policy
