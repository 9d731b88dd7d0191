"""`fit_unified` against the primal, scikit-learn and finite differences."""

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import strategies
from scipy.special import expit, huber, rel_entr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

from jaxbandits import InputError, Kernel, Loss, fit_unified
from jaxbandits.unified.losses import LOGISTIC
from jaxbandits.unified.model import INTERCEPTS, MODELS
from jaxbandits.unified.prediction import FittedWeights
from jaxbandits.unified.terms import GridCells, SparseCells, Term, lay_out
from tests import primal
from tests.primal import ITEMS, RIDGES, USERS, random_log

COUNTS = {"item_count": ITEMS, "user_count": USERS}


def assert_matches(fit, expected, atol=1e-4):
    assert fit.converged
    for name in ("theta", "beta", "average", "bias"):
        np.testing.assert_allclose(np.ravel(getattr(fit, name)), expected.get(name, 0), atol=atol, rtol=0)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.thorough
def test_the_dual_gives_the_primal_solution_in_float32(model, loss):
    log = random_log(loss)
    for intercept in ["none"] if model == "preferences" else INTERCEPTS:
        fit = fit_unified(*log, model=model, loss=loss, intercept=intercept, **RIDGES)
        expected = primal.solve(log, model, loss, intercept)
        assert_matches(fit, expected)
    np.testing.assert_allclose(fit.predict(*log[:4]), expected["scores"], atol=3e-4)


@pytest.mark.parametrize("intercept", ["item", "penalized+global", "none"])
@pytest.mark.thorough("item")
def test_nesterov_gives_the_primal_solution_under_squared_loss_in_more_steps(intercept):
    log, options = random_log(), {"intercept": intercept, **RIDGES}
    fit = fit_unified(*log, solver="nesterov", **options)
    assert_matches(fit, primal.solve(log, "combined", "squared", intercept))
    assert fit_unified(*log, **options).steps < fit.steps < 300


@pytest.mark.parametrize(("loss", "solver"), [("squared", None), ("squared", "nesterov"), ("logistic", None)])
@pytest.mark.thorough
def test_a_fit_that_float32_cannot_reach_warns_and_is_no_worse_than_the_intercepts_alone(loss, solver):
    log = random_log(loss)
    log = log._replace(contexts=30_000 + 10_000 * log.contexts)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        fit = fit_unified(*log, loss=loss, solver=solver, max_steps=500, **RIDGES)

    def losses(y):
        return (y - log.rewards) ** 2 / 2 if loss == "squared" else np.logaddexp(0, -y * log.rewards)

    means = (np.bincount(log.items, log.rewards) / np.bincount(log.items))[log.items]
    plain = losses(means if loss == "squared" else 2 * np.arctanh(means)).sum()
    assert losses(np.asarray(fit.predict(*log[:4]), float)).sum() <= plain * (1 + 1e-6)
    np.testing.assert_allclose(fit.gap, plain, rtol=1e-5)  # the dual's objective is 0 at a = 0


def test_the_logistic_fit_matches_scikit_learn_and_takes_zeros_for_minus_one():
    log = random_log("logistic")
    fit = fit_unified(
        *log[:4], log.rewards > 0, item_ridge=2, user_ridge=2, loss="logistic", intercept="global"
    )
    matrix = np.hstack([columns for columns, _ in primal.design(log, "combined", "none").values()])
    expected = LogisticRegression(C=0.5, tol=1e-10, max_iter=1000).fit(matrix, log.rewards)
    np.testing.assert_allclose(np.append(fit.theta, fit.beta), expected.coef_[0], atol=1e-4)
    np.testing.assert_allclose(fit.bias, expected.intercept_[0], atol=1e-4)


def test_the_papers_lambda_and_mu_and_rewards_far_from_zero():
    log = random_log()
    log = log._replace(rewards=log.rewards + 100)
    fit = fit_unified(*log, regularization=0.01, user_ratio=3)
    expected = primal.solve(log, "combined", "squared", "item", {"item_ridge": 1.6, "user_ridge": 4.8})
    assert_matches(fit, expected, atol=1e-3)
    clicks_only = fit_unified(*log[:4], np.full(160, 0.1), regularization=0.01)
    assert_matches(clicks_only, {"bias": 0.1}, atol=1e-6)


@pytest.mark.usefixtures("float64")
@pytest.mark.thorough
def test_a_loss_given_only_by_its_conjugate():
    log = random_log("logistic")
    entropy = Loss(LOGISTIC.conjugate, curvature=0.25, bounds=LOGISTIC.bounds)
    assert_matches(
        fit_unified(*log, loss=entropy, **RIDGES), primal.solve(log, "combined", "logistic", "item")
    )

    log = random_log()
    blocks = primal.design(log, "combined", "item")
    matrix = np.hstack([columns for columns, _ in blocks.values()])
    penalty = np.concatenate([np.full(columns.shape[1], ridge) for columns, ridge in blocks.values()])

    def objective(w):
        misses = matrix @ w - log.rewards
        return huber(0.5, misses).sum() + penalty @ w**2 / 2, matrix.T @ misses.clip(-0.5, 0.5) + penalty * w

    best = scipy.optimize.minimize(objective, 0 * penalty, jac=True, tol=1e-12).x
    robust = Loss(lambda a, r: a * a / 2 - a * r, curvature=1.0, bounds=lambda r: (-0.5, 0.5))
    fit = fit_unified(*log, loss=robust, **RIDGES)
    assert fit.converged
    np.testing.assert_allclose(np.concatenate([fit.theta, fit.beta, fit.bias], axis=None), best, atol=1e-5)


@pytest.mark.thorough
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("loss", "solver"), [("squared", None), ("squared", "nesterov"), ("logistic", None)])
def test_a_fit_cut_short_warns_and_its_gap_is_primal_minus_dual(loss, solver):
    log = random_log(loss)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        fit = fit_unified(*log, loss=loss, solver=solver, max_steps=10, **RIDGES)
    y, a, r = np.asarray(fit.predict(*log[:4])), np.asarray(fit.dual), log.rewards
    penalty = RIDGES["item_ridge"] * (fit.theta**2).sum() + RIDGES["user_ridge"] * (fit.beta**2).sum()
    if loss == "squared":
        value, conjugate = (y - r) ** 2 / 2, a * a / 2 - a * r
    else:
        value, conjugate = np.logaddexp(0, -r * y), rel_entr(r * a, 1) + rel_entr(1 - r * a, 1)
    assert not fit.converged and fit.gap > 0.01 and fit.theta.any()
    np.testing.assert_allclose(fit.gap, value.sum() + penalty + conjugate.sum(), rtol=1e-6)
    np.testing.assert_allclose(np.bincount(log.items, a), 0, atol=1e-9)


def test_a_warm_start_saves_steps():
    log = random_log()
    cold = fit_unified(*log, **RIDGES)
    warm = fit_unified(*log, start=cold, **RIDGES)
    assert warm.steps < cold.steps / 2
    assert_matches(warm, primal.solve(log, "combined", "squared", "item"))


@pytest.mark.thorough
def test_under_jit_and_vmap_bad_input_is_flagged():
    log = random_log("logistic")
    one_class = np.where(log.items == 2, 1, log.rewards)
    items = np.stack([log.items, log.items + 1, *[log.items] * 3])
    rewards = np.stack([log.rewards, log.rewards, log.rewards * 2, one_class, log.rewards])

    def fit(items, rewards, ridge):
        options = RIDGES | COUNTS | {"item_ridge": ridge, "loss": "logistic"}
        return fit_unified(items, *log[1:4], rewards, **options)

    fits = jax.jit(jax.vmap(fit))(items, rewards, np.array([0.7, 0.7, 0.7, 0.7, -1]))
    assert fits.converged.tolist() == [True, False, False, False, False]
    assert_matches(
        jax.tree.map(lambda leaf: leaf[0], fits), primal.solve(log, "combined", "logistic", "item")
    )


@pytest.mark.parametrize("method", ["predict", "width"])
@pytest.mark.thorough
def test_under_jit_a_bad_id_gives_nan_and_not_the_last_item(method):
    log = random_log()
    answer = getattr(fit_unified(*log, widths=True, **RIDGES), method)
    items, users = np.array([-1, 0, 0.5, ITEMS - 1]), np.array([0, -1, 0, 0])
    vectors = log.contexts[:4], log.item_features[:4]
    found = jax.jit(answer)(items, users, *vectors)
    assert np.isnan(found[:3]).all()
    np.testing.assert_allclose(found[3], answer([ITEMS - 1] * 4, [0] * 4, *vectors)[3], rtol=1e-5)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("loss", "intercept", "kernel", "solver"),
    [
        ("squared", "item", Kernel(), None),
        ("squared", "global", Kernel(features=6), "nesterov"),
        ("logistic", "penalized+global", Kernel(features=6), None),
    ],
)
@pytest.mark.thorough("squared-item-kernel0-None")
def test_implicit_gradients_match_differences(loss, intercept, kernel, solver):
    log, held_out = random_log(loss, size=56), random_log(loss, size=20, seed=1)

    @jax.jit
    @jax.value_and_grad
    def error(point):
        item, user, bias, bandwidth, scale = jnp.exp(point)
        fit = fit_unified(
            *log[:3],
            log.item_features * scale,
            log.rewards * (scale if loss == "squared" else 1),
            item_ridge=item,
            user_ridge=user,
            intercept_ridge=bias,
            context_kernel=Kernel("rbf", bandwidth, kernel.features),
            loss=loss,
            intercept=intercept,
            solver=solver,
        )
        return ((fit.predict(*held_out[:4]) - held_out.rewards) ** 2).mean()

    point = np.array([-0.3, 0.5, 0.2, 0.4, 0.1])
    differences = [(error(point + step)[0] - error(point - step)[0]) / 2e-4 for step in 1e-4 * np.eye(5)]
    np.testing.assert_allclose(error(point)[1], differences, atol=1e-6)
    assert np.abs(differences)[[0, 1, 3, 4]].min() > 1e-3


@pytest.mark.parametrize(("loss", "model"), [("squared", "combined"), ("logistic", "long-avg")])
@pytest.mark.thorough
def test_widths_and_a_linear_kernel_equals_no_kernel(loss, model):
    log, queries = random_log(loss), random_log(size=9, seed=3)
    queries.items[0], queries.users[1], queries.contexts[2] = ITEMS + 4, USERS, 0
    options = {"loss": loss, "model": model, "intercept": "penalized", "widths": True, **RIDGES}
    plain = fit_unified(*log, **options)
    y = primal.solve(log, model, loss, "penalized")["scores"]
    h = np.ones(len(y)) if loss == "squared" else expit(y) * expit(-y)

    def variance(rows, own, query, ridges):
        return query @ np.linalg.solve(rows[own].T * h[own] @ rows[own] + np.diag(ridges), query)

    used = primal.CONTEXT * (model == "combined")
    with_one = np.column_stack([log.contexts[:, :used], np.ones(len(y))])
    expected = [
        variance(with_one, log.items == i, np.append(x[:used], 1), [0.7] * used + [0.4])
        + variance(log.item_features, log.users == j, z, [1.9] * 4)
        + (variance(log.item_features, h > 0, z, [2.3] * 4) if model == "long-avg" else 0)
        for i, j, x, z in zip(*queries[:4], strict=True)
    ]
    kernelized = fit_unified(*log, context_kernel="linear", item_kernel="linear", **options)
    assert kernelized.beta is None
    np.testing.assert_allclose(kernelized.predict(*queries[:4]), plain.predict(*queries[:4]), atol=1e-4)
    for fit in (plain, kernelized):
        np.testing.assert_allclose(fit.width(*queries[:4]), np.sqrt(expected), rtol=1e-4)


def test_an_unseen_group_has_no_score_and_the_width_of_its_ridge_alone(compilations):
    term = FittedWeights(np.ones((1, 2)), 0.1 * np.eye(2)[None], None, 4.0, None)
    groups, vectors = np.array([0, 1]), np.array([[3.0, 4.0]] * 2)
    np.testing.assert_allclose(jax.jit(FittedWeights.scores)(term, groups, vectors), [7, 0])
    for _ in range(2):
        compilations.clear()
        np.testing.assert_allclose(term.variances(groups, vectors, None), [25 * 0.1**2, 25 / 4], rtol=1e-6)
    assert compilations == []


@pytest.mark.thorough
def test_an_rbf_kernel_is_a_gaussian_process_for_each_item():
    log, queries = random_log(), random_log(size=9, seed=3)
    means, deviations = np.array(
        [
            GaussianProcessRegressor(RBF(1.5), alpha=0.7, optimizer=None)
            .fit(log.contexts[log.items == i], log.rewards[log.items == i])
            .predict(x[None], return_std=True)
            for i, x in zip(queries.items, queries.contexts, strict=True)
        ]
    )[..., 0].T
    options = {"model": "short", "item_ridge": 0.7, "widths": True}
    exact = fit_unified(*log, context_kernel=Kernel("rbf", 1.5), **options)
    np.testing.assert_allclose(exact.predict(*queries[:4]), means, atol=1e-4)
    np.testing.assert_allclose(exact.width(*queries[:4]), deviations / np.sqrt(0.7), atol=1e-4)
    approximate = fit_unified(*log, context_kernel=Kernel("rbf", 1.5, features=400), **options)
    np.testing.assert_allclose(approximate.predict(*queries[:4]), means, atol=0.15)
    np.testing.assert_allclose(approximate.width(*queries[:4]), deviations / np.sqrt(0.7), atol=0.1)


@pytest.mark.thorough
def test_preferences_under_a_kernel_are_antisymmetric():
    log, rivals = random_log(), random_log(seed=5).item_features
    fit = fit_unified(*log, model="preferences", rival_features=rivals, item_kernel="rbf", **RIDGES)
    z = log.item_features
    gram = sum(
        s * t * rbf_kernel(a, b, 0.5) for s, a in ((1, z), (-1, rivals)) for t, b in ((1, z), (-1, rivals))
    )
    gram *= (log.users[:, None] == log.users) / 1.9 + 1 / 2.3
    expected = gram @ np.linalg.solve(gram + np.eye(len(z)), log.rewards)
    np.testing.assert_allclose(fit.predict(*log[:4], rival_features=rivals), expected, atol=1e-4)
    np.testing.assert_allclose(fit.predict(*log[:3], rivals, rival_features=z), -expected, atol=1e-4)


@hypothesis.settings(max_examples=8)
@hypothesis.given(strategies.integers(0, 10**6), strategies.booleans())
def test_any_sparse_layout_multiplies_like_the_dense_matrix(seed, compares):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(11, 9)) * (rng.random((11, 9)) < rng.random((11, 1)) ** 2 * 0.8)
    table[:7, 0], table[-1] = 1, 0
    groups, (index, rivals), c = rng.integers(4, size=30), rng.integers(11, size=(2, 30)), rng.normal(size=30)
    c = jnp.asarray(c)
    count, cells = (4, GridCells) if seed % 3 == 0 else (500, SparseCells)
    layout = lay_out(Term(table, groups, count, index, rivals if compares else None))
    matrix = primal.spread(table[index] - compares * table[rivals], groups, count)
    weights, product = jax.jit(lambda layout: (layout.weights(c), layout.product(c)))(layout)
    assert isinstance(layout.cells, cells)
    np.testing.assert_allclose(weights.ravel(), c @ matrix, atol=1e-4)
    np.testing.assert_allclose(product, matrix @ (c @ matrix), atol=1e-4)


LOG = random_log("logistic")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.arange(160) % 5 + 1, "loss": "logistic"}, r"rewards\[1\] is 2, but logistic loss"),
        ({"rewards": np.arange(160) % 3 - 1, "loss": "logistic"}, "two classes, not three"),
        (
            {"rewards": np.where(LOG.items == 2, 1, LOG.rewards), "loss": "logistic"},
            "Item 2 has .* one class",
        ),
        ({"rewards": []}, "no rows"),
        ({"rewards": LOG.rewards[1:]}, "items has 160 rows, but rewards has 159"),
        ({"contexts": LOG.contexts * np.nan}, r"contexts\[0, 0\] is nan"),
        ({"items": LOG.items - 1}, "is -1, but ids are whole numbers"),
        ({"user_count": 2}, "user_count is 2"),
        ({"item_ridge": 0}, "item_ridge is 0, but it must be above 0"),
        ({"user_ridge": None}, "needs user_ridge"),
        ({"solver": "adam"}, "solver 'adam'"),
        ({"solver": "conjugate-residuals", "loss": "logistic"}, "needs the squared loss"),
        ({"regularization": 1}, "not a mix"),
        ({"intercept": "penalised"}, "Did you mean 'penalized'"),
        ({"model": "preferences", "intercept": "item"}, "antisymmetry"),
        ({"model": "preferences", "item_kernel": "rbf"}, "Give rival_features"),
        ({"item_count": 10**9}, r"weights would take about 22\.4 GiB"),
    ],
)
def test_bad_input_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        fit_unified(**LOG._asdict() | RIDGES | changes)


def test_an_exact_kernel_that_cannot_fit_is_refused_with_the_estimate():
    zeros, x = np.zeros(50_000, int), np.ones((50_000, 1))
    with pytest.raises(InputError, match=r"exact kernel would take about 9\.3 GiB"):
        fit_unified(zeros, zeros, x, x, zeros, model="short", item_ridge=1, context_kernel="rbf")
