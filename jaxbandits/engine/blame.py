"""Errors in a user's own code, in words for its author."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from traceback import walk_tb

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.errors import InputError
from jaxbandits.core.pytree import PyTree, named_leaves, shapes_of

_LIBRARIES = ("jax", "jaxlib", "numpy", "jaxbandits", "contextlib")


def type_of(leaf: PyTree) -> str:
    return f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}"


@contextlib.contextmanager
def blaming(method: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = [(frame.f_globals.get("__name__", ""), line) for frame, line in walk_tb(error.__traceback__)]
        theirs = [(module, line) for module, line in frames if module.partition(".")[0] not in _LIBRARIES]
        place = " ({}, line {})".format(*theirs[-1]) if theirs else ""
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            raise InputError(
                f"`{method}`{place} needs the value of an array while it is compiled. Use jnp.where for `if` "
                "and for masks, and jax.numpy for NumPy; declare a field that sets a shape with `static()`."
            ) from error
        cause = str(error).partition("\n")[0]
        raise InputError(f"`{method}`{place} raised {type(error).__name__}: {cause}") from error


def watched(owner: object, **checks: Callable[..., object] | None) -> dict[str, Callable[..., PyTree]]:
    """Those of the named methods that `owner` has, each blamed for its errors.

    A method's check is given its result, and then its arguments.
    """

    def call(method: str, *arguments: PyTree) -> PyTree:
        with blaming(method):
            result = getattr(owner, method)(*arguments)
            if check := checks[method]:
                check(result, *arguments)
        return result

    return {method: partial(call, method) for method in checks if callable(getattr(owner, method, None))}


def check_unchanged(method: str, name: str, after: PyTree, before: PyTree) -> None:
    """A state or a truth must keep its structure, shapes and types."""
    if (old := shapes_of(before)[0]) != (new := shapes_of(after)[0]):
        raise InputError(
            f"`{method}` changed the {name}'s structure from {old} to {new}. It must return what `init` "
            "does, with new values."
        )
    for (path, was), now in zip(named_leaves(name, before).items(), jax.tree.leaves(after), strict=True):
        if type_of(was) != type_of(now):
            raise InputError(
                f"`{method}` changed {path} from {type_of(was)} to {type_of(now)}. Shapes and types must "
                "stay as `init` made them, so make room there for all that will be kept."
            )


def check_leaves(name: str, tree: object, *, may_hold_integers: bool = False) -> None:
    for path, leaf in named_leaves(name, tree).items():
        if isinstance(leaf, str) or (isinstance(leaf, int) and not may_hold_integers):
            raise InputError(
                f"{path} is {leaf!r}, but a field that is not static must hold floats. Write it with a "
                "decimal point, or declare it with `jaxbandits.static(default=…)`."
            )
        if not isinstance(leaf, int | float | np.ndarray | np.generic | Array):
            raise InputError(
                f"{path} is a {type(leaf).__name__}, which JAX cannot look into. Put `@jaxbandits.pytree` on "
                "its class, or declare the field with `jaxbandits.static(default=…)`."
            )
