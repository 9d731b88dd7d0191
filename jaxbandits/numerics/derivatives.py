"""Derivatives of functions with a loop of unknown length, for which JAX has no reverse mode."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
from jax.custom_derivatives import SymbolicZero

P = ParamSpec("P")
T = TypeVar("T")


def derivative_from(twin: Callable[P, T]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Give a function of pytrees the derivative of `twin`, which finds the same values by other means."""

    def rule(arguments: tuple[object, ...], changes: tuple[object, ...]) -> tuple[T, T]:
        leaves, structure = jax.tree.flatten(arguments)
        moving = {
            place: change
            for place, change in enumerate(jax.tree.leaves(changes))
            if not isinstance(change, SymbolicZero)
        }

        def at(moved: dict[int, jax.Array]) -> T:
            return twin(*jax.tree.unflatten(structure, [moved.get(i, x) for i, x in enumerate(leaves)]))  # type: ignore[call-arg]

        return jax.jvp(at, ({place: leaves[place] for place in moving},), (moving,))

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        wrapped = jax.custom_jvp(function)
        wrapped.defjvp(rule, symbolic_zeros=True)
        return functools.wraps(function)(wrapped)

    return decorate
