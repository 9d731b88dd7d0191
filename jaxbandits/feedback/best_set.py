"""The multinomial-logit choice among a set, and the set that earns most."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.errors import InputError
from jaxbandits.core.streams import key_from
from jaxbandits.core.validation import numbers
from jaxbandits.feedback.logits import choice_chances
from jaxbandits.numerics.indexing import take, take_clipped
from jaxbandits.numerics.sampling import TIE_ULPS, RandomOrder, is_largest

_MOST_PRUNED = 16
"""Pruning a set saves about half the steps, but costs the square of its size."""


class Assortment(NamedTuple):
    """A set of items, and what it earns."""

    index: Array  # type: ignore[assignment]  # [size], −1 in unused slots
    mask: Array  # [size], True where the slot is used
    revenue: Array  # expected


class _Search(NamedTuple):
    index: Array  # type: ignore[assignment]  # [size], the best set so far
    level: Array  # R, its revenue
    terms: Array  # [n], the logarithms of exp(z)(r − R)
    goes_on: Array


def _revenue(utilities: Array, revenues: Array, mask: Array) -> Array:
    return (choice_chances(utilities, mask).shown * jnp.where(mask, revenues, 0)).sum()


def expected_revenue(utilities: Array, revenues: Array, index: Array, mask: Array) -> Array:
    """The revenue of the items index[q] among utilities[n] and revenues[n]; NaN for a bad index."""
    return _revenue(take(utilities, index), take(revenues, index), mask)


def _prune(utilities: Array, revenues: Array, index: Array) -> tuple[Array, Array]:
    """A set's best subset, and its revenue. That subset is all the items above some revenue."""
    utilities, revenues, used = take_clipped(utilities, index), take_clipped(revenues, index), index >= 0
    if len(index) > _MOST_PRUNED:
        return index, _revenue(utilities, revenues, used)
    earnings = jax.vmap(lambda least: _revenue(utilities, revenues, used & (revenues >= least)))(revenues)
    least = jnp.where(used & is_largest(earnings), revenues, jnp.inf).min()
    return jnp.where(revenues >= least, index, -1), earnings.max()


def _holds_largest(index: Array, terms: Array) -> Array:
    """Whether the set is just the largest terms above −∞, so that another step would find it again."""
    weakest = jnp.where(index >= 0, take_clipped(terms, index), jnp.finfo(terms.dtype).min).min()
    rivals = jnp.where(terms >= weakest, 1.0, 0.0).sum()
    return rivals == (index >= 0).sum()


def _best_set(order: RandomOrder, utilities: Array, revenues: Array, size: int, tie_ulps: int) -> Array:
    """A set earns more than R exactly when Σ exp(z)(r − R) > R.

    So take the largest positive terms, raise R to their revenue, and repeat.
    """
    # Without this margin, rounding stalls the iteration.
    margin = 8 * jnp.finfo(revenues.dtype).eps * jnp.maximum(revenues.max(), 0)

    def log_terms(level: Array) -> Array:
        return utilities + jnp.log(jnp.maximum(revenues - (level + margin), 0))

    def improve(search: _Search) -> _Search:
        trial, earned = _prune(utilities, revenues, order.largest(search.terms, size, tie_ulps))
        better, terms = earned > search.level, log_terms(earned)
        return _Search(
            jnp.where(better, trial, search.index), earned, terms, better & ~_holds_largest(trial, terms)
        )

    zero = jnp.zeros((), revenues.dtype)
    start = _Search(jnp.full(size, -1, jnp.int32), zero, log_terms(zero), jnp.array(True))
    index = jax.lax.while_loop(lambda search: search.goes_on, improve, start).index
    # A NaN must not pass for an empty set; an index out of range turns the revenue into NaN.
    return jnp.where(jnp.where(jnp.isfinite(utilities + revenues), 0.0, 1.0).max() > 0, len(utilities), index)


def optimal_set(utilities: Array, revenues: Array, size: int, key: Array | None = None) -> Assortment:
    """The best set. With a key, items that tie to within rounding are equally likely to be in it."""
    chex.assert_equal_shape([utilities, revenues])
    order = RandomOrder.of(key_from(jnp.zeros(2, jnp.uint32)) if key is None else key, len(utilities))
    index = _best_set(
        order, *jax.lax.stop_gradient((utilities, revenues)), size, 0 if key is None else TIE_ULPS
    )
    return Assortment(index, index >= 0, expected_revenue(utilities, revenues, index, index >= 0))


_compiled_optimal_set = jax.jit(optimal_set, static_argnames="size")


def best_assortment(utilities: ArrayLike, revenues: ArrayLike, size: int) -> Assortment:
    """The set of at most `size` items that maximises Σ r·exp(z) / (1 + Σ exp(z)), exactly.

    The set is often smaller than `size`, and may be empty. This works under `vmap`, and under
    `jit` with a static `size`.

    Args:
        utilities: [n], the z.
        revenues: [n], the r, of either sign.
        size: From 1 to n.

    >>> best = best_assortment([0.0, 0.0, 0.0], [1.0, 0.1, -1.0], 2)
    >>> best.index[best.mask].tolist(), float(best.revenue)
    ([0], 0.5)
    """
    z, r = numbers("utilities", utilities, "n"), numbers("revenues", revenues, "n")
    if len(z) != len(r):
        raise InputError(f"utilities has {len(z)} items, but revenues has {len(r)}.")
    if not isinstance(size, int | np.integer) or not 1 <= size <= len(z):
        raise InputError(
            f"size is {size!r}, but it must be a static whole number from 1 to the {len(z)} items."
        )
    return _compiled_optimal_set(jnp.asarray(z, float), jnp.asarray(r, float), int(size))
