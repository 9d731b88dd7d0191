"""Whether a policy chooses among the groups on offer. One that does not is handed a single group."""

import contextlib
import dataclasses

import jax
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxbandits.core.protocols import Environment, Policy
from jaxbandits.core.pytree import PyTree
from jaxbandits.engine.history import placeholder_action, placeholder_context


def reads_groups(policy: Policy, environment: Environment) -> bool:
    """Whether what `select` returns depends on `context.offer.groups`."""

    def select(groups: Array, setup: PyTree) -> Array:
        context = placeholder_context(setup)
        context = dataclasses.replace(context, offer=dataclasses.replace(context.offer, groups=groups))
        return placeholder_action(policy, context).index

    setup: PyTree = environment.setup
    with contextlib.suppress(Exception):  # a fault in a user's policy is put in plain words by its checks
        traced = jax.make_jaxpr(select)(setup.group_of_each_slot, setup)
        return dce_jaxpr(traced.jaxpr, True)[1][0]
    return True
