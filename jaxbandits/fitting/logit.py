"""The multinomial logit of every user at once, by Newton steps that conjugate gradients solve.

An answer's loss is weight·log(1 + Σ exp(x·θ)) over its rivals' rows x, so a step takes time and memory in
proportion to the log, however many items it has.
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import numpy as np
import scipy.linalg

from jaxbandits.fitting.answers import OUTSIDE
from jaxbandits.fitting.design import Design

_STEPS, _HALVINGS = 60, 40
_SETTLED = 1e-7  # the most that the last step may move a utility
_ROUGH, _FINE = 1e-2, 1e-6  # the relative residual of a step's linear system, far from the optimum and near
_DIAGONAL_ITERATIONS, _BANDWIDTH = 50, 64
DAMPING = 1e-12
"""Relative to the Hessian's diagonal. It keeps rounding out of the directions that the log leaves free."""


class LossTerms(NamedTuple):
    """The loss at one θ, with what its gradient and Hessian are made of."""

    losses: np.ndarray  # [users], the negative log-likelihood
    chances: np.ndarray  # [rivals]
    masses: np.ndarray  # [rivals], the chances times the answers' weights


class Optimum(NamedTuple):
    theta: np.ndarray  # [columns]
    converged: np.ndarray  # [users]
    loss_terms: LossTerms


def loss_terms(design: Design, theta: np.ndarray) -> LossTerms:
    chex.assert_shape(theta, design.users.shape)
    utilities, top = design.matrix @ theta, np.zeros(len(design.weights))
    np.maximum.at(top, design.answers, utilities)
    odds = np.exp(utilities - top[design.answers])
    rest = design.by_answer(odds) + np.expm1(-top)  # the total less 1, which stays exact as a win grows sure
    losses = np.bincount(design.answer_users, design.weights * (top + np.log1p(rest)), len(design.user_ids))
    chances = odds / (1 + rest)[design.answers]
    return LossTerms(losses, chances, chances * design.weights[design.answers])


def hessian_at(design: Design, at: LossTerms) -> Callable[[np.ndarray], np.ndarray]:
    """The function that multiplies a vector [columns] by the Hessian of the loss."""
    curvatures = at.masses * (1 - at.chances) if design.is_duels else at.masses

    def product(vector: np.ndarray) -> np.ndarray:
        change = design.matrix @ vector
        if not design.is_duels:
            change -= design.by_answer(at.chances * change)[design.answers]
        change *= curvatures
        return design.matrix.T @ change

    return product


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(len(bottom)), where=bottom > 0)


def _band_solver(design: Design, at: LossTerms, shift: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The inverse of a band of Hessian + shift, in `design.band_order`. Of a ladder, that band is all."""
    order, curvatures = design.band_order, at.masses * (1 - at.chances)
    places = np.argsort(order)
    earlier, later = np.sort(places[design.ends], axis=0)
    kept = (design.ends != OUTSIDE).all(0) & (earlier < later) & (later - earlier <= _BANDWIDTH)
    band = np.zeros(((later - earlier)[kept].max(initial=0) + 1, len(order)))
    np.subtract.at(band, ((later - earlier)[kept], earlier[kept]), curvatures[kept])
    diagonal = (design.squares.T @ curvatures + shift)[order]
    band[0] = np.where(diagonal > 0, diagonal, 1)
    factor = scipy.linalg.cholesky_banded(band, lower=True, check_finite=False), True
    return lambda vector: scipy.linalg.cho_solve_banded(factor, vector[order], check_finite=False)[places]


def solve(
    design: Design, at: LossTerms, ridge: float, target: np.ndarray, residual: float | np.ndarray
) -> np.ndarray:
    """(Hessian + ridge)⁻¹·target. Each user has step lengths of their own, as if solved alone.

    The diagonal is preconditioner enough where items meet widely. Where only neighbours meet, it would take
    an iteration for each item, so a slow solve starts again with a band.
    """
    diagonal = design.squares.T @ at.masses + ridge  # an upper bound of it
    shift, hessian = ridge + DAMPING * diagonal, hessian_at(design, at)

    def iterate(precondition: Callable[[np.ndarray], np.ndarray], most: int) -> tuple[np.ndarray, bool]:
        solution, left, direction = np.zeros(len(target)), target.copy(), precondition(target)
        size = design.by_user(left * direction)
        enough = residual**2 * size
        for _ in range(most):
            if not (active := size > enough).any():
                break
            product = hessian(direction) + shift * direction
            length = (active * _ratio(size, design.by_user(direction * product)))[design.users]
            solution += length * direction
            left -= length * product
            before, size = size, design.by_user(left * (descent := precondition(left)))
            direction = descent + (active * _ratio(size, before))[design.users] * direction
        return solution, not (size > enough).any()

    most = 10 * np.bincount(design.users).max() + 10
    has_band = design.ends.size and np.isfinite(diagonal).all()
    solution, done = iterate(lambda x: _ratio(x, diagonal), _DIAGONAL_ITERATIONS if has_band else most)
    return iterate(_band_solver(design, at, shift), most)[0] if has_band and not done else solution


@np.errstate(over="ignore", invalid="ignore")  # a fit that overflows does not converge, and says so
def maximize(design: Design, ridge: float) -> Optimum:
    """Maximise each user's likelihood less ridge·‖θ‖²/2.

    The step decides convergence, and not the gradient, which on separable answers vanishes as θ runs away.
    """
    theta, row_users = np.zeros(len(design.users)), design.answer_users[design.answers]
    at, converged = loss_terms(design, theta), np.zeros(len(design.user_ids), bool)
    residuals = np.full(len(converged), _ROUGH)

    def objective(theta: np.ndarray, at: LossTerms) -> np.ndarray:
        return at.losses + ridge * design.by_user(theta**2) / 2

    for _ in range(_STEPS):
        gradient = (design.matrix.T @ at.masses + ridge * theta) * ~converged[design.users]
        step = -solve(design, at, ridge, gradient, residuals)
        moves = np.zeros(len(converged))
        np.maximum.at(moves, row_users, np.abs(design.matrix @ step))
        # A move this small cannot overshoot, and the change in the loss may be only rounding.
        allowed = np.where(moves < 0.1, np.inf, objective(theta, at))
        for _ in range(_HALVINGS):
            at = loss_terms(design, theta + step)
            if not (worse := objective(theta + step, at) > allowed).any():
                break
            step[worse[design.users]] /= 2
        theta += step
        if (converged := (moves <= _SETTLED) & (residuals == _FINE)).all():
            break
        residuals = np.where(moves < 0.01, _FINE, _ROUGH)
    is_finite = np.isfinite(design.by_user(design.squares.T @ at.masses))
    return Optimum(theta, converged & is_finite, at)
