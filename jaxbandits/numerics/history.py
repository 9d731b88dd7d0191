"""A fixed-size buffer of observations, read in time proportional to its filled part."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.likelihoods import Expansion, Likelihood, expand

_SLAB = 64
"""Rows read at a time: few enough for a block's slab to stay in cache."""


def empty_history(observation: Any, capacity: int) -> Any:
    """Room for `capacity` observations shaped like this one."""
    rows = -(-capacity // _SLAB) * _SLAB
    return jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape), leaf.dtype), observation)


def record(history: Any, position: Array, observation: Any) -> Any:
    return jax.tree.map(
        lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, position, 0), history, observation
    )


def expand_history(likelihood: Likelihood, theta: Array, history: Any, count: Array) -> Expansion:
    """The summed loss of the first `count` observations, up to a constant."""

    def add_slab(slab: Array, total: Expansion) -> Expansion:
        rows = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, slab * _SLAB, _SLAB), history)
        return jax.tree.map(jnp.add, total, expand(likelihood, theta, rows))

    zero = Expansion(*(jnp.zeros(theta.shape * order, theta.dtype) for order in range(3)))
    return jax.lax.fori_loop(0, -(-count // _SLAB), add_slab, zero)
