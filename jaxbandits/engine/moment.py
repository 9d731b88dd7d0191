"""What a metric sees of a round, and the kinds of metric that the engine treats apart."""

import dataclasses
from collections.abc import Callable

from jax import Array

from jaxbandits.core.errors import InputError
from jaxbandits.core.protocols import Environment, HasUtilities, Policy, inspected, provides
from jaxbandits.core.pytree import PyTree
from jaxbandits.core.records import Action, Context, Feedback

Metric = Callable[["Moment"], PyTree]
Metrics = tuple[tuple[str, Metric], ...]
Measures = dict[str, PyTree]


class Unmeasurable(InputError):
    """A metric needs what this policy or environment lacks."""


def true_utilities(environment: Environment, truth: PyTree, context: Context) -> Array:
    """Those of the pool on offer [pool]."""
    if not provides(environment, HasUtilities):
        raise Unmeasurable("The environment has no method `utilities`.")
    return environment.utilities(truth, context.offer)


@dataclasses.dataclass(frozen=True)
class Moment:
    """A round or question that has just been played, as a metric sees it."""

    policy: Policy
    environment: Environment
    truth: PyTree  # this round's
    state: PyTree  # the policy's, after `update`
    context: Context
    action: Action
    feedback: Feedback  # after any corruption
    state_before: PyTree  # the policy's, as it chose

    @property
    def estimate(self) -> Array:
        """What the policy's `inspect` gives under that name; for a built-in one, θ̂."""
        seen = inspected(self.policy, self.state, self.context)
        if "estimate" not in seen:
            raise Unmeasurable("The policy has no estimate: its `inspect` must give one.")
        return seen["estimate"]

    @property
    def utilities(self) -> Array:
        """The true ones [pool]."""
        return true_utilities(self.environment, self.truth, self.context)


@dataclasses.dataclass(frozen=True)
class StoppingRule:
    """A metric: the first round in which `condition(moment)` holds. The run plays on after it.

    A run that has not stopped gives the current round. NAME_stopped tells the two apart.

    >>> @jaxbandits.StoppingRule
    ... def found_best(moment):
    ...     return moment.action.index[0] == moment.utilities.argmax()
    """

    condition: Metric

    @property
    def __name__(self) -> str:
        return getattr(self.condition, "__name__", "stopping_round")

    def __call__(self, moment: Moment) -> Array:
        return self.condition(moment)


@dataclasses.dataclass(frozen=True)
class Costly:
    """A metric that is measured only in the first round and the recorded ones. In between it stands still."""

    measure: Metric

    @property
    def __name__(self) -> str:
        return self.measure.__name__

    def __call__(self, moment: Moment) -> Array:
        return self.measure(moment)
