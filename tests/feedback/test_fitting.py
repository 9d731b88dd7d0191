import doctest

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from sklearn.linear_model import LogisticRegression

from jaxbandits import InputError, fit_choices, fit_duels
from jaxbandits.feedback import best_set as assortments
from jaxbandits.feedback import fitting
from jaxbandits.numerics import spanner


def duels(seed=0, scale=1.0):
    rng = np.random.default_rng(seed)
    differences = rng.normal(size=(200, 3))
    return scale * differences, rng.random(200) < expit(differences @ [1, -0.5, 0.2])


def choices():
    rng = np.random.default_rng(0)
    features, mask = rng.normal(size=(150, 4, 3)), rng.random((150, 4)) < 0.7
    utilities = np.column_stack([np.zeros(150), np.where(mask, features @ [1, -0.5, 0.2], -np.inf)])
    return (
        np.where(mask[..., None], features, np.nan),
        (utilities + rng.gumbel(size=(150, 5))).argmax(1) - 1,
        mask,
    )


@pytest.mark.parametrize("module", [assortments, fitting, spanner])
def test_docstring_examples(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed


@pytest.mark.parametrize(("scale", "ridge"), [(1, 3.0), (1, 1e-9), (1000, 1.0)])
def test_duels_match_scikit_learn(scale, ridge):
    differences, wins = duels(scale=scale)
    oracle = LogisticRegression(C=1 / ridge, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    fit = fit_duels(differences, wins, regularization=ridge)
    assert fit.converged
    np.testing.assert_allclose(fit.theta, oracle.fit(differences, wins).coef_[0], rtol=1e-4)


def test_choices_of_varying_size_match_scipy():
    features, chosen, mask = choices()

    def loss(theta):
        utilities = np.column_stack([np.where(mask, features @ theta, -np.inf), np.zeros(len(chosen))])
        return (
            logsumexp(utilities, axis=1) - utilities[np.arange(len(chosen)), chosen]
        ).sum() + theta @ theta

    fit = fit_choices(features, chosen, mask=mask, regularization=2)
    assert fit.converged
    np.testing.assert_allclose(fit.theta, minimize(loss, np.zeros(3)).x, atol=1e-4)


@pytest.mark.thorough
def test_fits_work_under_jit_and_vmap():
    differences, wins = (np.stack(parts) for parts in zip(duels(1), duels(2), strict=True))
    batch = jax.jit(jax.vmap(lambda z, y, ridge: fit_duels(z, y, regularization=ridge)))(
        differences, wins, np.array([1.0, 9.0])
    )
    np.testing.assert_allclose(batch.theta[1], fit_duels(*duels(2), regularization=9).theta, atol=1e-5)
    features, chosen, mask = choices()
    traced = jax.jit(jax.vmap(lambda x, c, m: fit_choices(x, c, mask=m, regularization=2)))
    unshown = np.where(mask.all(1), chosen, mask.argmin(1))
    batch = traced(np.stack([features] * 2), np.stack([chosen, unshown]), np.stack([mask] * 2))
    assert batch.converged.tolist() == [True, False]
    np.testing.assert_allclose(
        batch.theta[0], fit_choices(features, chosen, mask=mask, regularization=2).theta, atol=1e-5
    )


@pytest.mark.parametrize("scale", [1, 1000])
def test_separable_data_gives_a_finite_fit_that_admits_it(scale):
    differences, _ = duels(scale=scale)
    wins = differences[:, 0] > 0
    for fit in (
        fit_duels(differences, wins, regularization=0),
        fit_choices(differences[:, None], wins - 1, regularization=0),
        fit_duels(differences, wins, regularization=1, steps=1),
    ):
        assert np.isfinite(fit.theta).all() and not fit.converged and fit.residual > 0.01
    assert fit_duels(differences, wins, regularization=1).converged


def test_no_data_gives_zero():
    fit = fit_duels(np.zeros((0, 2)), [], regularization=1)
    assert fit.converged and fit.theta.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_duels([[1.0]], [1, 0], regularization=1), "1 rows, but wins has 2"),
        (lambda: fit_duels([[1.0]], [-1], regularization=1), r"wins\[0\] is -1"),
        (lambda: fit_duels([[np.inf]], [1], regularization=1), r"differences\[0, 0\] is inf"),
        (lambda: fit_duels([1.0], [1], regularization=1), r"shape \[n, d\]"),
        (lambda: fit_duels([[1.0]], [1], regularization=-2), "regularization is -2"),
        (lambda: fit_choices([[[1.0], [2.0]]], [2], regularization=1), r"chosen\[0\] is 2.*not shown"),
        (lambda: fit_choices([[[1.0], [2.0]]], [1], mask=[[1, 0]], regularization=1), "is 1.*not shown"),
        (lambda: fit_choices([[[1.0], [np.nan]]], [0], regularization=1), r"features\[0, 1, 0\] is nan"),
        (lambda: fit_choices([[[1.0]]], [0, 0], regularization=1), r"chosen \[2\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_published_baseball_estimates(public_data):
    games = pd.read_csv(public_data / "choices" / "baseball.csv")
    published = {"Boston": 1.1077, "Cleveland": 0.6839, "Detroit": 1.4364, "Milwaukee": 1.5814}
    published |= {"New York": 1.2476, "Toronto": 1.2945}
    home, away = (games[side].to_numpy()[:, None] == list(published) for side in ("home.team", "away.team"))
    counts = np.concatenate([games["home.wins"], games["away.wins"]])
    differences = np.repeat(np.tile(home.astype(float) - away, (2, 1)), counts, axis=0)
    wins = np.repeat(np.repeat([1, 0], len(games)), counts)
    fit = fit_duels(differences, wins, regularization=0)
    assert fit.converged
    np.testing.assert_allclose(fit.theta, list(published.values()), atol=1e-4)
    with_home = fit_duels(np.column_stack([differences, np.ones(len(wins))]), wins, regularization=0)
    assert with_home.theta[-1] == pytest.approx(0.3023, abs=1e-4)


def test_published_travel_mode_estimates(public_data):
    table = pd.read_csv(public_data / "choices" / "modechoice.csv", sep=None, engine="python")
    air, train, bus = (table["mode"] == mode for mode in (1, 2, 3))
    columns = [table["gc"], table["ttme"], table["hinc"] * air, air, train, bus]
    features = np.column_stack(columns).astype(float).reshape(-1, 4, 6)
    chosen = table["choice"].to_numpy().reshape(-1, 4).argmax(1)
    fit = fit_choices(features[:, :3] - features[:, 3:], np.where(chosen == 3, -1, chosen), regularization=0)
    assert fit.converged
    np.testing.assert_allclose(
        fit.theta, [-0.015502, -0.096125, 0.013287, 5.20743, 3.86904, 3.16319], atol=1e-4
    )
