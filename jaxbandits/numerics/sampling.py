"""Random numbers and random choices: distinct indices, one element of a mask, a maximum with fair ties.

The engine draws a Philox key for each decision, many at a time. Within a round that key is expanded as in
SplitMix, by hashing a counter, which XLA fuses with the code that uses the numbers. Each call of `jax.random`
would be a loop of its own, to compile and to run.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.streams import key_from

TIE_ULPS = 16
"""Scores this close to the best are ties: unit vectors differ in length by a rounding error."""

_GOLDEN, _MIXERS = 0x9E3779B9, (0x85EBCA6B, 0xC2B2AE35)


def _mix(x: Array) -> Array:
    """MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * np.uint32(_MIXERS[0])
    x = (x ^ (x >> 13)) * np.uint32(_MIXERS[1])
    return x ^ (x >> 16)


def bits(key: Array, *shape: int) -> Array:
    """Random words of 32 bits."""
    words = jax.random.key_data(key)
    counters = np.arange(1, math.prod(shape) + 1, dtype=np.uint32) * np.uint32(_GOLDEN)
    return _mix(_mix(words[-1] + counters.reshape(shape)) ^ words[0])


def split(key: Array, count: int = 2) -> Array:
    """Independent keys [count]."""
    return key_from(bits(key, count, 2))


def uniform(key: Array, *shape: int) -> Array:
    """Between 0 and 1, never either. It has 23 bits, so that both precisions see the same numbers."""
    return ((bits(key, *shape) >> 9).astype(jnp.int32).astype(float) + 0.5) * 2.0**-23


def normal(key: Array, *shape: int) -> Array:
    """Standard normal draws, by the inverse of their distribution function."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, *shape) - 1)


def gumbel(key: Array, *shape: int) -> Array:
    """Standard Gumbel draws."""
    return -jnp.log(-jnp.log(uniform(key, *shape)))


def categorical(key: Array, logits: Array) -> Array:
    """A position with the chances softmax(logits[n]); −1 if a logit is NaN."""
    sums = jnp.cumsum(jnp.exp(logits - logits.max()))
    return jnp.where(jnp.isnan(sums[-1]), -1, (sums[:-1] <= uniform(key) * sums[-1]).sum(dtype=jnp.int32))


def sample_distinct(key: Array, population: int, count: int) -> Array:
    """A uniformly random subset of range(population), as [count] indices in no particular order."""
    if count == population:
        return jnp.arange(count, dtype=jnp.int32)
    if count * count > 256 * population:
        return jax.random.permutation(key, jnp.arange(population, dtype=jnp.int32))[:count]
    return distinct_from(bits(key, count), population)


def distinct_from(words: Array, population: int | Array) -> Array:
    """Floyd's algorithm, with one random word for each index. Its cost is count², whatever the population."""
    slots = jnp.arange(len(words), dtype=jnp.int32)
    tops = population - len(words) + slots
    # The remainder is uniform to within population/2³².
    draws = jax.lax.rem(words, (tops + 1).astype(jnp.uint32)).astype(jnp.int32)

    def settle(slot: Array, draws: Array) -> Array:
        """Later draws that repeat this one move to their own top, which no earlier draw can have reached."""
        return jnp.where((slots > slot) & (draws == draws[slot]), tops, draws)

    return jax.lax.fori_loop(0, len(words) - 1, settle, draws)


_RANKS, _LEAST_RANK = np.uint32(2**30 - 1), np.uint32(2**29)


def _shuffle(x: Array, first: int, second: int) -> Array:
    """A bijection on 30 bits. The multipliers' inverses, in the other order, undo it."""
    for multiplier in (first, second):
        x = (x ^ (x >> 15)) * np.uint32(multiplier) & _RANKS
    return x ^ (x >> 15)


class RandomOrder(NamedTuple):
    """A random order of n positions, which breaks ties: the highest priority goes first.

    A priority is a float whose bits encode its position. So one maximum finds the winner, where `argmax`
    takes a CPU several times as long.
    """

    priorities: Array  # [n]
    salt: Array

    @classmethod
    def of(cls, key: Array, count: int) -> "RandomOrder":
        """A new order of `count` positions."""
        salt, steps = bits(key), np.arange(count, dtype=np.uint32) * np.uint32(_GOLDEN)
        return cls((_shuffle(salt + steps & _RANKS, *_MIXERS) + _LEAST_RANK).view(jnp.float32), salt)

    def _position(self, priority: Array) -> Array:
        golden, first, second = (pow(odd, -1, 2**32) for odd in (_GOLDEN, *_MIXERS))
        rank = priority.view(jnp.uint32) - _LEAST_RANK
        position = (_shuffle(rank, second, first) - self.salt) * np.uint32(golden) & _RANKS
        return jnp.where(rank <= _RANKS, position.astype(jnp.int32), -1)

    def first(self, mask: Array) -> Array:
        """The first position where mask[n] is True; −1 if there is none."""
        return self._position(jnp.where(mask, self.priorities, 0).max())

    def best(self, scores: Array, tie_ulps: int = TIE_ULPS) -> Array:
        """The first of the largest scores[n]; −1 if one is NaN, or if none is above −∞."""
        return self._position(self._best_priority(scores, tie_ulps))

    def _best_priority(self, scores: Array, tie_ulps: int) -> Array:
        best, limits = scores.max(), jnp.finfo(scores.dtype)
        least = jnp.maximum(best - tie_ulps * limits.eps * jnp.minimum(jnp.abs(best), limits.max), limits.min)
        tied = jnp.where(scores >= least, self.priorities, 0)
        return jnp.where(jnp.isnan(scores), jnp.inf, tied).max()

    def largest(self, scores: Array, count: int, tie_ulps: int = TIE_ULPS) -> Array:
        """The positions [count] of the largest scores above −∞, from the top down, padded with −1."""

        def take(left: Array, _: None) -> tuple[Array, Array]:
            priority = self._best_priority(left, tie_ulps)
            return jnp.where(self.priorities == priority, -jnp.inf, left), priority

        below_infinity = jnp.nan_to_num(jax.lax.stop_gradient(scores), nan=jnp.nan, neginf=-jnp.inf)
        return self._position(jax.lax.scan(take, below_infinity, length=count)[1])


def shortfall(best: Array, values: Array) -> Array:
    """best − values, and 0 for a tie: XLA may work out one number twice, and round it differently."""
    gaps = best - values
    return jnp.where(gaps <= TIE_ULPS * jnp.finfo(gaps.dtype).eps * jnp.abs(best), 0, gaps)


def is_largest(values: Array) -> Array:
    """The mask [n] of the largest values. On a GPU, `values == values.max()` can be False everywhere."""
    return shortfall(values.max(), values) == 0


def pick(key: Array, mask: Array) -> Array:
    """A uniformly random position where mask[n] is True; −1 if there is none."""
    return RandomOrder.of(key, len(mask)).first(mask)


def pick_best(key: Array, scores: Array, mask: Array | None = None) -> Array:
    """The position of the largest of scores[n] where mask[n] is True, ties at random.

    It is −1, which stops a study, if a score is NaN or none is above −∞.
    """
    values = jnp.asarray(scores)
    values = values if jnp.issubdtype(values.dtype, jnp.floating) else values.astype(float)
    values = values if mask is None else jnp.where(jnp.asarray(mask), values, -jnp.inf)
    return RandomOrder.of(key, len(values)).best(values)


def pick_best_other(key: Array, scores: Array, taken: Array, mask: Array | None = None) -> Array:
    """The best position but `taken`, unless that is the only one."""
    others = jnp.arange(len(scores)) != taken
    if mask is None:
        return pick_best(key, scores, others | (len(scores) == 1))
    return pick_best(key, scores, mask & (others | (mask.sum() == 1)))


def pick_largest(key: Array, scores: Array, count: int) -> Array:
    """The positions [count] of the largest of scores[n], from the top down, ties at random."""
    return RandomOrder.of(key, len(scores)).largest(scores, count)


def pick_distinct(key: Array, size: int, count: int, mask: Array | None) -> Array:
    """Up to `count` of the positions where mask[size] is True, at random, padded with −1."""
    if mask is None:
        return sample_distinct(key, size, count)
    return pick_largest(key, jnp.where(mask, 0.0, -jnp.inf), count)
