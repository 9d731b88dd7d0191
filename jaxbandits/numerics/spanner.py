"""Small subsets that stand for many vectors. They are found once per problem, on the host."""

import numpy as np
from numpy.typing import ArrayLike

from jaxbandits.core.validation import numbers

_LONGEST, _DIRECTIONS = 2000, 512


def _coordinates(vectors: np.ndarray, scale: float, dtype: np.dtype) -> np.ndarray:
    """Coordinates [K, rank] in the vectors' span, less what is only the rounding of `dtype` at `scale`."""
    rounding = np.finfo(dtype).eps if dtype.kind == "f" else 0.0
    left, singular_values, _ = np.linalg.svd(vectors, full_matrices=False)
    return left[:, singular_values > max(4 * float(rounding), 1e-12) * scale]


def _spanner(coordinates: np.ndarray) -> np.ndarray:
    # A greedy start, then swaps: one on a coefficient c multiplies the basis's volume by |c|.
    rank, basis = coordinates.shape[1], []
    squares, directions = (coordinates**2).sum(1), np.zeros((rank, rank))
    for place in range(rank):
        basis.append(_first_largest(squares))
        remainder = coordinates[basis[-1]] - directions @ coordinates[basis[-1]] @ directions
        directions[place] = remainder / np.linalg.norm(remainder)
        squares -= (coordinates @ directions[place]) ** 2
    coefficients = coordinates @ np.linalg.inv(coordinates[basis])
    while basis and (sizes := np.abs(coefficients)).max() > 1 + 1e-9:
        vector, slot = divmod(_first_largest(sizes.ravel()), rank)
        basis[slot], row = vector, coefficients[vector]
        coefficients -= np.outer(coefficients[:, slot] / row[slot], row - (np.arange(rank) == slot))
    return np.sort(np.array(basis, dtype=np.int32))


def _first_largest(values: np.ndarray) -> int:
    """The first position that ties for the largest value, so that rounding does not decide."""
    return int((values >= values.max() * (1 - 1e-10)).argmax())


def barycentric_spanner(vectors: ArrayLike) -> np.ndarray:
    """Indices of rows of vectors[K, d] that give every row with coefficients in [−1, 1].

    There are as many indices as the rows' rank, which depends on their values, so this does not
    work under `jit`.

    >>> barycentric_spanner([[1, 0], [0, 2], [0.5, 1], [3, 0]]).tolist()
    [1, 3]
    """
    rows = numbers("vectors", vectors, "K", "d")
    exact = rows.astype(np.float64)
    return _spanner(_coordinates(exact, float(np.linalg.norm(exact)), rows.dtype))


def affine_spanner(vectors: np.ndarray) -> np.ndarray:
    """Up to d + 1 rows whose differences span the differences of all rows."""
    exact = vectors.astype(np.float64)
    centered = _coordinates(exact - exact.mean(0), float(np.linalg.norm(exact)), vectors.dtype)
    return _spanner(np.column_stack([centered, np.full(len(exact), len(exact) ** -0.5)]))


def extreme_rows(vectors: np.ndarray, count: int = 64) -> np.ndarray:
    """Up to `count` rows, added greedily, whose largest projection on a random direction is greatest."""
    if len(vectors) <= count:
        return np.arange(len(vectors), dtype=np.int32)
    centered = vectors - vectors.mean(0)
    longest = np.argsort(-np.linalg.norm(centered, axis=1), kind="stable")[:_LONGEST]
    # RandomState's stream is frozen, so the rows are the same under any NumPy.
    directions = np.random.RandomState(0).normal(size=(vectors.shape[1], _DIRECTIONS))
    projections, reach = (centered[longest] @ directions).astype(np.float32), np.float32(0)
    chosen: list[int] = []
    for _ in range(count):
        gains = np.maximum(projections, reach).sum(1)
        gains[chosen] = -np.inf
        chosen.append(int(gains.argmax()))
        reach = np.maximum(reach, projections[chosen[-1]])
    return np.sort(longest[chosen]).astype(np.int32)
