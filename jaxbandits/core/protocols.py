"""All that the engine calls. Policies and environments are pytrees of pure methods, written for one run.

The functions here find an ability with `getattr`. From Python 3.12, `isinstance` misses one that a wrapper
forwards with `__getattr__`.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeGuard, TypeVar, runtime_checkable

import jax
from jax import Array

from jaxbandits.core.errors import InputError
from jaxbandits.core.pytree import PyTree
from jaxbandits.core.records import Action, AnySetup, Context, Feedback, Offer, Setup

State = TypeVar("State")
Seen = TypeVar("Seen", contravariant=True)


class Policy(Protocol[State]):
    """One learner. It may also have `ask`, `diagnostics`, and any of the abilities below."""

    def init(self, key: Array, setup: Any, capacity: int) -> State:
        """The first state. `update` will be called at most `capacity` times."""

    def select(self, key: Array, state: State, context: Context) -> Action: ...

    def update(self, state: State, context: Context, action: Action, feedback: Feedback) -> State: ...


@runtime_checkable
class Refits(Protocol[State]):
    """A learner that now and then fits its whole history, which the engine keeps for it outside the round."""

    @property
    def refit_every(self) -> int | str | None:
        """Rounds between refits, or "doubling"; None keeps no history. With 1 they follow questions too."""

    def observation(self, state: State, context: Context, action: Action, feedback: Feedback) -> Any:
        """The row that the history gains. `state` is the one before `update`."""

    def refit(self, state: State, history: Any, count: Array, setup: Any) -> State:
        """`history` has the rows along its first axis. Those past the first `count` are zero."""


@runtime_checkable
class Inspects(Protocol[Seen]):
    def inspect(self, state: Seen, context: Context) -> dict[str, Array]:
        """Any of "estimate", "candidates" and "solver_residual", for traces and metrics."""


@runtime_checkable
class MeasuresFit(Protocol[Seen]):
    def residual(self, state: Seen, history: Any, count: Array, setup: Setup) -> Array:
        """How far the estimate is from the exact fit to the history."""


@runtime_checkable
class Softens(Protocol):
    def softened(self, temperature: float) -> Any:
        """A twin whose choices are draws, with `log_chances(state, context, action)`."""


class Clairvoyant:
    """A policy that is given the pool's true utilities, in place of its state, when it selects."""


class HasEstimator:
    """A policy whose state is that of its `estimator`, which may refit and diagnose in its place."""

    estimator: object


def provides(thing: object, ability: Callable[..., State]) -> TypeGuard[State]:
    """Whether it has a protocol's members. On Python 3.12 `isinstance` misses those that are forwarded."""
    return all(hasattr(thing, name) for name in vars(ability) if not name.startswith("_"))


def _learning_part(policy: object) -> Any:
    return policy.estimator if isinstance(policy, HasEstimator) else policy


def asker(policy: object) -> Callable[[Array, PyTree, Context], Action] | None:
    """(key, state, context) -> a question on key-terms; None if the policy asks none."""
    return getattr(policy, "ask", None)


def asks(policy: object, setup: AnySetup) -> bool:
    return setup.has_key_terms and asker(policy) is not None


def refitter(policy: object) -> Refits[PyTree] | None:
    """The part of a policy that refits, if it keeps a history."""
    part = _learning_part(policy)
    return part if hasattr(part, "refit") and getattr(part, "refit_every", None) is not None else None


def refit_due(refit_every: Any, round: Any, is_question: Any) -> Any:
    """Whether a refit follows this observation. It takes NumPy's arrays and JAX's."""
    closes = round & (round - 1) == 0 if refit_every == "doubling" else round % refit_every == 0
    return closes if refit_every == 1 else closes & (is_question ^ True)


def diagnostics_of(policy: object, state: PyTree) -> dict[str, Array]:
    """Running counts, which are reported with the regret."""
    return method(state) if (method := getattr(_learning_part(policy), "diagnostics", None)) else {}


def inspected(policy: object, state: PyTree, context: Context) -> dict[str, Array]:
    return method(state, context) if (method := getattr(policy, "inspect", None)) else {}


class Environment(Protocol):
    """A set of users. `truth` is whatever one run hides from its policy.

    It may have `users`, `at` and the abilities below.
    """

    @property
    def setup(self) -> AnySetup: ...

    def init(self, key: Array, user: Array) -> Any:
        """The truth of one run. All users of a seed get the same key."""

    def draw(self, key: Array) -> Any:
        """One round's randomness, which all users and policies of a seed share.

        It is drawn for a whole chunk of rounds at once, so keep it small.
        """

    def offer(self, truth: Any, draw: Any) -> Offer: ...

    def respond(self, key: Array, truth: Any, context: Context, action: Action) -> Feedback: ...

    def regrets(self, truth: Any, context: Context, action: Action) -> dict[str, Array]:
        """This round's expected regret under the key "regret", and any other kinds beside it."""


@runtime_checkable
class Reacts(Protocol):
    def update(self, truth: PyTree, context: Context, action: Action, feedback: Feedback) -> PyTree:
        """The truth after a round or a question. It is given the truth without `at`."""


@runtime_checkable
class FixesOffer(Protocol):
    @property
    def fixed_offer(self) -> bool:
        """Whether every round of a seed has the same draw."""


@runtime_checkable
class HasUtilities(Protocol):
    def utilities(self, truth: Any, offer: Offer) -> Array:
        """[pool], for simple regret and the oracle."""


@runtime_checkable
class MeasuresError(Protocol):
    def error(self, truth: Any, context: Context, estimate: Array) -> Array | None:
        """How far a policy's estimate is from the truth; None if that has no meaning."""


@runtime_checkable
class KeepsSettings(Protocol):
    @property
    def study_settings(self) -> tuple[tuple[str, Any], ...]:
        """What it was made with that a study or a policy reads, such as the schedule and the link."""


def user_count(environment: Environment) -> int:
    return getattr(environment, "users", 1)


def truth_at(environment: Environment, truth: Any, round: Array) -> Any:
    """The truth in one round, which is what the environment's other methods are then given."""
    return at(truth, round) if (at := getattr(environment, "at", None)) else truth


def kept_settings(environment: object) -> dict[str, Any]:
    """The `study_settings` of an environment, or else of those that it holds in its fields."""
    kept: dict[str, Any] = {}
    for part in jax.tree.leaves(environment, is_leaf=lambda node: isinstance(node, KeepsSettings)):
        for key, value in part.study_settings if isinstance(part, KeepsSettings) else ():
            if kept.setdefault(key, value) != value:
                raise InputError(
                    f"The environment holds worlds with {key}={kept[key]!r} and {key}={value!r}. Make them "
                    "agree, or give it a property `study_settings` with the (key, value) pairs that count."
                )
    return kept


@runtime_checkable
class RegretsByArm(Protocol):
    def shortfalls(self, truth: Any, context: Context) -> Array:
        """[pool]; an action's regret is the mean of these over its arms."""


@runtime_checkable
class SplitsRegret(Protocol):
    """Splits regret into `best_value − value`, so that the optimum can be found outside the round."""

    def best_value(self, truth: Any, offer: Offer) -> Array: ...

    def value(self, truth: Any, offer: Offer, action: Action) -> Array: ...
