"""Random choices: distinct indices, one element of a mask, and a maximum with fair ties."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.lanes import over_lanes, positions

TIE_ULPS = 16
"""Scores this close to the best are ties: unit vectors differ in length by a rounding error."""


def sample_distinct(key: Array, population: int, count: int) -> Array:
    """A uniformly random subset of range(population), as [count] indices in no particular order."""
    if count == population:
        return jnp.arange(count, dtype=jnp.int32)
    if count * count > 256 * population:
        return jax.random.permutation(key, jnp.arange(population, dtype=jnp.int32))[:count]

    # Floyd's algorithm: its cost is count², whatever the population.
    tops = jnp.arange(population - count, population, dtype=jnp.int32)
    # The remainder is uniform to within population/2³², at a third of the cost of randint.
    bits = jax.lax.optimization_barrier(jax.random.bits(key, (count,), jnp.uint32))
    draws = (bits % (tops + 1).astype(jnp.uint32)).astype(jnp.int32)

    def place(i: Array, taken: Array) -> Array:
        return taken.at[i].set(jnp.where((taken == draws[i]).any(), tops[i], draws[i]))

    return jax.lax.fori_loop(0, count, place, jnp.full(count, -1, jnp.int32))


def _scramble(index: Array, salt: Array) -> Array:
    # MurmurHash3's finaliser is a bijection, so no two indices get the same value.
    x = salt + index.astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _salt(key: Array) -> Array:
    return jax.random.bits(key, dtype=jnp.uint32)


def priorities(key: Array, count: int) -> Array:
    """The random ranking [count] by which `pick` and `pick_best` decide: the highest wins."""
    return _scramble(jnp.arange(count), _salt(key))


def _highest_priority(mask: Array, salt: Array) -> Array:
    index = positions(mask)
    priority = _scramble(index, salt)
    top = jnp.where(mask, priority, 0).max(0)
    return jnp.where(mask & (priority == top), index, -1).max(0)


_pick = over_lanes(_highest_priority)


@over_lanes
def _pick_best(scores: Array, salt: Array) -> Array:
    best = scores.max(0)
    return _highest_priority(scores >= best - TIE_ULPS * jnp.finfo(scores.dtype).eps * jnp.abs(best), salt)


def pick(key: Array, mask: Array) -> Array:
    """A uniformly random position where mask[n] is True; −1 if there is none."""
    return _pick(mask, _salt(key))


def pick_best(key: Array, scores: Array) -> Array:
    """The position of the largest of scores[n], ties at random."""
    return _pick_best(scores, _salt(key))
