"""The standard errors of a fit."""

import numpy as np
import scipy.sparse

from jaxbandits.core.errors import InputError
from jaxbandits.fitting.answers import OUTSIDE
from jaxbandits.fitting.design import Design
from jaxbandits.fitting.identification import Identification
from jaxbandits.fitting.logit import DAMPING, LossTerms

MOST_TERMS = 4000  # of one user; the inverse is dense
_ENTRIES_AT_ONCE = 2**22


def _variances(
    design: Design, hessians: np.ndarray, columns: np.ndarray, references: np.ndarray, ridge: float
) -> np.ndarray:
    """The variance [users, terms] of each term less its reference, in the units of the log's features."""
    diagonal = np.arange(columns.shape[1])
    # With a group's level integrated out, the ridge acts on the items' distances from their mean.
    together = (references[:, :, None] == references[:, None]) & (references != OUTSIDE)[:, None]
    hessians -= together * (ridge / np.maximum(together.sum(2, keepdims=True), 1))
    hessians[:, diagonal, diagonal] += ridge
    curvatures = hessians[:, diagonal, diagonal]
    moves = (columns != references) & (curvatures > 0)
    scales = moves / np.sqrt(np.where(moves, curvatures, 1))
    hessians *= scales[:, :, None] * scales[:, None]
    hessians[:, diagonal, diagonal] = 1 + DAMPING
    inverses, terms = np.linalg.inv(hessians), design.terms[columns]
    # As in `Design.in_given_units`, a term becomes scale·θ − offset·(centers·θ).
    scales, offsets = scales / design.scaling.scales[terms], design.offsets[terms]
    centers = scales * design.scaling.centers[terms]
    shared = (inverses @ centers[..., None])[..., 0]
    of_shift = (centers * shared).sum(1, keepdims=True)
    return scales**2 * inverses[:, diagonal, diagonal] - 2 * scales * offsets * shared + offsets**2 * of_shift


def standard_errors(
    design: Design, at: LossTerms, ridge: float, identification: Identification
) -> np.ndarray:
    """Each column's standard error. A reference's is 0, and that of an undetermined term is infinite."""
    if (most := np.bincount(design.users).max()) > MOST_TERMS:
        limit = f"with standard errors the limit is {MOST_TERMS:,}"
        raise InputError(f"A fit has {most:,} terms; {limit}. Leave out --estimates.")
    rivals = np.arange(len(design.answers))
    roots = at.chances * np.sqrt(design.weights[design.answers])
    means = (scipy.sparse.csr_array((roots, (design.answers, rivals))) @ design.matrix).tocsc()
    rows = (scipy.sparse.diags_array(np.sqrt(at.masses)) @ design.matrix).tocsc()
    sizes, variances = np.bincount(design.users), np.zeros(len(design.users))
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > 0]):
        alike, at_once = starts[sizes == size], max(_ENTRIES_AT_ONCE // size**2, 1)
        for first in range(0, len(alike), at_once):
            columns = alike[first : first + at_once, None] + np.arange(size)
            x, mean = rows[:, columns.ravel()], means[:, columns.ravel()]
            entries = (x.T @ x - mean.T @ mean).tocoo()
            hessians = np.zeros((len(columns), size, size))
            hessians[entries.row // size, entries.row % size, entries.col % size] = entries.data
            variances[columns] = _variances(
                design, hessians, columns, identification.references[columns], ridge
            )
    return np.sqrt(np.where(identification.is_free & (ridge == 0), np.inf, variances))
