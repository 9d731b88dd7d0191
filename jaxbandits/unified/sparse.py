"""Gathers, scatters, and a sparse matrix whose product is nearly all gathers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.pytree import pytree

_LARGEST_PAGE = 12


def gather(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(totals: Array, index: Array, values: Array) -> Array:
    return totals.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def sum_by(values: Array, index: Array, count: int) -> Array:
    """The sums [count, …] of the values that share an index."""
    return add_at(jnp.zeros((count, *values.shape[index.ndim :]), values.dtype), index, values)


@pytree
class PagedMatrix:
    """Each row's entries in pages of one size. The rows' first pages come first, in order."""

    columns: Array  # [page size, pages]
    values: Array  # [page size, pages], padded with zeros
    later_rows: Array  # the row of each later page

    def __matmul__(self, vector: Array) -> Array:
        def sums(pages: slice) -> Array:
            entries = zip(self.values[:, pages], self.columns[:, pages], strict=True)
            return functools.reduce(jnp.add, (values * gather(vector, places) for values, places in entries))

        rows = self.values.shape[1] - len(self.later_rows)
        return add_at(sums(slice(rows)), self.later_rows, sums(slice(rows, None)))


def paged(bounds: np.ndarray, columns: np.ndarray, values: np.ndarray) -> PagedMatrix:
    """The matrix whose row r has the entries from bounds[r] to bounds[r + 1], as in SciPy's CSR."""
    lengths = np.diff(bounds)
    size = int(np.clip(np.quantile(lengths, 0.75), 1, _LARGEST_PAGE))  # most rows then need no scatter
    extra = np.maximum(lengths - 1, 0) // size
    later_rows = np.repeat(np.arange(len(lengths), dtype=np.int32), extra)
    turns = 1 + np.arange(len(later_rows)) - (np.cumsum(extra) - extra)[later_rows]
    places = np.append(bounds[:-1], bounds[later_rows] + size * turns) + np.arange(size)[:, None]
    padded = values.take(places, mode="clip") * (places < np.append(bounds[1:], bounds[later_rows + 1]))
    indices = columns.take(places, mode="clip").astype(np.int32)
    return PagedMatrix(*jax.device_put([indices, padded, later_rows]))
