"""What is wrong with a policy, in words for its author. Each check raises InputError at the first fault."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits._xla import quick_jit
from jaxbandits.core.errors import InputError
from jaxbandits.core.protocols import Clairvoyant, Environment, Policy, asker, truth_at
from jaxbandits.core.pytree import named_leaves, shapes_of
from jaxbandits.core.records import Action, Context, Population
from jaxbandits.core.streams import Stream, stream_key
from jaxbandits.engine.blame import blaming, check_leaves, type_of
from jaxbandits.engine.history import first_state
from jaxbandits.engine.rollout import is_finite, rollout
from jaxbandits.engine.step import VALID_ACTIONS, Moment, Run
from jaxbandits.engine.timetable import Timetable


def _same_structure(one: Any, other: Any) -> bool:
    return shapes_of(one)[0] == shapes_of(other)[0]


def check_fields(policy: object) -> None:
    for method in ("init", "select", "update"):
        if not callable(getattr(policy, method, None)):
            raise InputError(f"A policy needs the methods init, select and update; this has no `{method}`.")
    check_leaves("policy", policy)


def _check_action(action: Any, method: str, setup: Any) -> None:
    if not isinstance(action, Action):
        raise InputError(f"`{method}` must return an Action, but returned a {type(action).__name__}.")
    slots = {"click": 1}
    if not isinstance(setup, Population):
        slots = (
            slots | {"pair": 2} if setup.question_kind == "pair" else {setup.question_kind: setup.set_size}
        )
    if action.kind not in slots:
        raise InputError(
            f"`{method}` gave the kind {action.kind!r}, but these users take: {', '.join(slots)}."
        )
    shape = [slots[action.kind]]
    for name, wanted in (("index", jnp.integer), ("mask", jnp.bool_)):
        array = getattr(action, name)
        if list(jnp.shape(array)) != shape or not jnp.issubdtype(jnp.result_type(array), wanted):
            raise InputError(
                f"`{method}` gave a {action.kind} whose {name} is {type_of(array)}, but it must be "
                f"{'booleans' if name == 'mask' else 'integers'} of the shape {shape}."
            )
    if action.is_question != (method == "ask"):
        raise InputError(f"An action from `{method}` must have is_question={method == 'ask'}.")


def _check_state(before: Any, after: Any) -> None:
    if not _same_structure(before, after):
        raise InputError(
            f"`update` changed the state's structure from {jax.tree.structure(before)} to "
            f"{jax.tree.structure(after)}. It must return what `init` does, with new values."
        )
    for (name, old), new in zip(named_leaves("state", before).items(), jax.tree.leaves(after), strict=True):
        if type_of(old) != type_of(new):
            raise InputError(
                f"`update` changed {name} from {type_of(old)} to {type_of(new)}. Shapes and types must stay "
                "as `init` made them; for a history, make room for `capacity` rows there."
            )


def check_shapes(policy: Policy, environment: Environment) -> None:
    """Nothing is compiled, so this is quick."""
    check_fields(policy)

    def trace(policy: Policy, zero: Array) -> None:
        key = stream_key(Stream.SELECT, zero)
        truth = truth_at(environment, environment.init(key, zero), zero)
        context = Context(
            environment.setup,
            environment.offer(truth, environment.draw(key)).completed(),
            zero + 1,
            zero,
            zero + 8,
            key,
        )
        with blaming("init"):
            state = first_state(policy, key, environment.setup, 8)
        for method, act in (
            ("select", policy.select),
            ("ask", environment.setup.has_key_terms and asker(policy)),
        ):
            if act:
                with blaming(method):
                    action = act(
                        key,
                        context.offer.features[:, 0] if isinstance(policy, Clairvoyant) else state,
                        context,
                    )
                _check_action(action, method, environment.setup)
                with blaming("update"):
                    feedback = environment.respond(key, truth, context, action)
                    _check_state(state, policy.update(state, context, action, feedback))

    jax.eval_shape(trace, policy, np.int32(0))


def _static_fields(name: str, node: Any) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(node) if dataclasses.is_dataclass(node) else ():
        path, value = f"{name}.{field.name}", getattr(node, field.name)
        yield from [(path, value)] if field.metadata.get("static") else _static_fields(path, value)


def check_recompilation(policy: Policy, rebuilt: Policy) -> None:
    """`rebuilt` comes from the same settings."""
    for name, value in _static_fields("policy", policy):
        if isinstance(value, float | np.ndarray | Array):
            raise InputError(
                f"{name} is static, so each new value compiles the policy again, and it has no gradient. "
                "Make it an ordinary field."
            )
    if not _same_structure(policy, rebuilt):
        raise InputError(
            "The same settings gave two policies that differ, so each would be compiled anew. Define classes "
            "and functions at the top of the module, not inside the function that builds the policy."
        )


def check_play(policy: Policy, environment: Environment, questions: np.ndarray) -> None:
    """Play one short run."""

    def finite(moment: Moment) -> dict[str, Array]:
        return {name: is_finite(leaf) for name, leaf in named_leaves("state", moment.state).items()}

    def play(policy: Policy, environment: Environment, zero: Array) -> Any:
        metrics = ("finite", finite), ("action", lambda moment: dataclasses.replace(moment.action, note=None))
        return rollout(Run(policy, environment, zero, zero, zero + len(questions), metrics, True), timetable)

    timetable = Timetable(policy, questions)
    last, (measures, _) = quick_jit(play)(policy, environment, np.int32(0))
    invalid, (actions, finite_leaves) = (
        int(last.run_state.invalid_round),
        jax.device_get((measures["action"], measures["finite"])),
    )
    for round, (index, mask, regret) in enumerate(
        zip(actions.index, actions.mask, measures["regret"].tolist(), strict=True)
    ):
        shown = index[mask].tolist()
        if round + 1 == invalid:
            if not all(0 <= place < environment.setup.pool_size for place in shown):
                raise InputError(
                    f"In round {invalid} `select` gave the positions {shown}, which are not all in the pool. "
                    "`pick_best` gives −1 if a score is NaN."
                )
            if actions.kind not in ("click", "pair") and len(set(shown)) < len(shown):
                raise InputError(f"In round {invalid} `select` offered an item twice: {shown}.")
            raise InputError(f"In round {invalid} an action was invalid. {VALID_ACTIONS}")
        for name in (name for name, flags in finite_leaves.items() if not flags[round]):
            raise InputError(
                f"{name} is not finite after round {round + 1}. The check's pools hold a zero vector and "
                "duplicates, so look for a division by zero or the root of a negative number."
            )
        if not np.isfinite(regret):
            raise InputError(f"In round {round + 1} the environment gave a regret that is not finite.")
