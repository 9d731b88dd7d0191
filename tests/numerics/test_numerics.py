import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, gumbel_r, kstest

from jaxbandits import InputError, barycentric_spanner
from jaxbandits.core.records import Feedback
from jaxbandits.core.streams import Stream, stream_key
from jaxbandits.feedback.likelihoods import ChoiceLikelihood, Duel, DuelLikelihood, expand
from jaxbandits.numerics import gram, newton, sampling
from jaxbandits.numerics.spanner import affine_spanner
from jaxbandits.policies import schedules


def over_keys(function, count=6000):
    return np.asarray(
        jax.jit(jax.vmap(lambda user: function(stream_key(Stream.SELECT, 0, user))))(jnp.arange(count))
    )


def assert_uniform(values, support):
    found, counts = np.unique(values, return_counts=True)
    assert found.tolist() == list(support)
    assert chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize(("scale", "spread"), [(1, 1), (1, 1e-3), (1000, 1), (1000, 1e-3)])
def test_widths_stay_within_a_percent_over_50000_updates(scale, spread, full_precision):
    rng = np.random.default_rng(0)
    rows = scale * (rng.normal(size=(50_000, 1)) * rng.normal(size=6) + spread * rng.normal(size=(50_000, 6)))
    rows = rows.astype(np.float32)
    probes = np.vstack([rows[:20], rng.normal(size=(20, 6))]).astype(np.float32)
    factor = np.linalg.qr(np.vstack([np.eye(6), rows.astype(float)]), mode="r")
    exact = np.linalg.norm(np.linalg.solve(factor.T, probes.T.astype(float)), axis=0)
    np.testing.assert_allclose(gram.widths(probes, gram.add_rows(jnp.eye(6), rows)), exact, rtol=0.01)


def test_a_million_tiny_updates_are_not_lost():
    whitener = gram.add_rows(jnp.eye(1), jnp.full((1_000_000, 1), 0.5))
    assert float(whitener[0, 0]) == pytest.approx(250_001**-0.5, rel=0.01)


def test_whitener_inverts_a_matrix_and_survives_a_singular_one():
    rows = np.random.default_rng(0).normal(size=(9, 5))
    whitener = gram.whitener_of(jnp.asarray(rows.T @ rows))
    np.testing.assert_allclose(whitener.T @ whitener, np.linalg.inv(rows.T @ rows), atol=1e-4)
    assert np.isfinite(gram.whitener_of(jnp.asarray(1e6 * rows[:2].T @ rows[:2]))).all()


@pytest.mark.parametrize(("population", "count"), [(7, 2), (5, 5), (300, 290)])
def test_samples_are_distinct_and_reach_every_index(population, count):
    samples = over_keys(lambda key: sampling.sample_distinct(key, population, count))
    assert (np.diff(np.sort(samples), axis=1) > 0).all()
    assert_uniform(samples, range(population))


def test_every_subset_is_equally_likely():
    samples = over_keys(lambda key: sampling.sample_distinct(key, 4, 2))
    assert_uniform((2**samples).sum(1), [3, 5, 6, 9, 10, 12])


@pytest.mark.parametrize("make_key", [lambda i: stream_key(Stream.SELECT, 0, i), jax.random.key])
@pytest.mark.parametrize(
    ("draw", "law"),
    [(sampling.uniform, "uniform"), (sampling.normal, "norm"), (sampling.gumbel, gumbel_r.cdf)],
)
def test_draws_follow_their_law_and_are_independent_even_from_consecutive_keys(make_key, draw, law):
    def numbers(i):
        return jax.vmap(lambda key: draw(key, 6))(sampling.split(make_key(i), 3)).ravel()

    draws = np.asarray(jax.jit(jax.vmap(numbers))(jnp.arange(40_000)))
    assert kstest(draws.ravel(), law).pvalue > 1e-4
    neighbours = np.hstack([draws[1:], draws[:-1]])
    assert np.abs(np.corrcoef(neighbours.T) - np.eye(36)).max() < 4.5 / 40_000**0.5


@pytest.mark.thorough
def test_every_order_of_four_far_apart_positions_is_equally_likely():
    scores = np.where(np.isin(np.arange(5000), [0, 1, 64, 4999]), 0.0, -np.inf)
    orders = over_keys(lambda key: sampling.pick_largest(key, scores, 4), 4800)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and chisquare(counts).pvalue > 1e-4


def test_one_nan_is_noticed_in_a_batch_of_any_size():
    scores = np.where(np.eye(300, 50), np.nan, np.random.default_rng(0).normal(size=(300, 50)))
    picks = jax.jit(jax.vmap(sampling.pick_best, (None, 0)))(jax.random.key(0), scores)
    np.testing.assert_array_equal(picks, np.where(np.arange(300) < 50, -1, scores.argmax(1)))


def test_pick_is_uniform_and_flags_an_empty_mask():
    assert_uniform(over_keys(lambda key: sampling.pick(key, np.arange(50) % 7 == 0)), range(0, 50, 7))
    assert (over_keys(lambda key: sampling.pick(key, np.zeros(50, bool))) == -1).all()


@pytest.mark.parametrize(
    ("scores", "best"),
    [([1, np.inf, 0], 1), ([-np.inf, -3e38], 1), ([-np.inf] * 2, -1), ([1, np.nan], -1), ([2, 7, 1], 1)],
)
def test_pick_best_at_the_ends_of_the_number_line(scores, best):
    assert sampling.pick_best(jax.random.key(0), scores) == best


def test_a_maximum_that_was_rounded_otherwise_still_counts_as_largest():
    values = np.array([0.4, np.nextafter(np.float32(0.4), 0), 0.3999, -np.inf], np.float32)
    assert jax.jit(sampling.is_largest)(values).tolist() == [True, True, False, False]


def test_a_tie_is_half_a_win_for_each_side(float64):
    z, theta = np.array([[0.3, -1.2]]), jnp.array([0.7, 0.4])
    tie = expand(DuelLikelihood(), theta, Duel(z, np.array([True])))
    both = expand(DuelLikelihood(), theta, Duel(np.vstack([z, -z])))
    jax.tree.map(lambda one, two: np.testing.assert_allclose(one, two / 2), tie, both)


def test_scores_that_differ_by_rounding_are_ties():
    scores = np.array([1, 1 + 2e-7, 0.999, 1 - 2e-7, 1], np.float32)
    assert_uniform(over_keys(lambda key: sampling.pick_best(key, scores)), [0, 1, 3, 4])
    assert_uniform(over_keys(lambda key: sampling.pick_largest(key, scores, 2)), [0, 1, 3, 4])


@pytest.mark.parametrize("likelihood", [DuelLikelihood(), DuelLikelihood("linear"), ChoiceLikelihood()])
def test_derivatives_are_those_of_the_loss(likelihood, float64):
    rng = np.random.default_rng(0)
    shown, theta = rng.normal(size=(9, 2, 3)), rng.normal(size=3)
    feedback = Feedback(rng.integers(-1, 2, 9), tie=rng.random(9) < 0.3)
    observations = jax.vmap(likelihood.encode)(shown, np.ones((9, 2), bool), feedback)
    at = jax.jit(lambda point: expand(likelihood, point, observations))
    here = jax.device_get(at(theta))
    for k, nudge in enumerate(1e-6 * np.eye(3)):
        up, down = jax.device_get((at(theta + nudge), at(theta - nudge)))
        assert (up.loss - down.loss) / 2e-6 == pytest.approx(here.gradient[k], abs=1e-6)
        np.testing.assert_allclose((up.gradient - down.gradient) / 2e-6, here.hessian[k], atol=1e-6)


def test_newton_recovers_from_a_start_at_which_plain_steps_diverge():
    duels = Duel(jnp.array([[1000.0]] * 3 + [[-1000.0]]))
    final = newton.minimize(lambda theta: expand(DuelLikelihood(), theta, duels), jnp.array([0.05]), 1.0, 20)
    assert float(final.theta[0]) == pytest.approx(np.log(3) / 1000, rel=1e-3)
    assert final.decrement < 1e-3


@given(
    seed=st.integers(0, 10**6), count=st.integers(1, 40), dimension=st.integers(1, 6), rank=st.integers(1, 6)
)
def test_spanners_give_every_vector_with_small_coefficients(seed, count, dimension, rank):
    rng = np.random.default_rng(seed)
    vectors = (rng.normal(size=(count, rank)) @ rng.normal(size=(rank, dimension)))[
        rng.integers(count, size=count)
    ]
    basis = vectors[barycentric_spanner(vectors)]
    coefficients = np.linalg.lstsq(basis.T, vectors.T)[0]
    assert len(basis) == np.linalg.matrix_rank(vectors, tol=1e-9)
    assert np.abs(coefficients).max() <= 1 + 1e-6
    np.testing.assert_allclose(coefficients.T @ basis, vectors, atol=1e-8)
    corners = vectors[affine_spanner(vectors)]
    differences_rank = np.linalg.matrix_rank(vectors - vectors[0], tol=1e-9)
    assert np.linalg.matrix_rank(corners - corners[0], tol=1e-9) == differences_rank == len(corners) - 1


def test_spanner_of_degenerate_input():
    rng = np.random.default_rng(0)
    assert (
        len(barycentric_spanner((rng.normal(size=(99, 3)) @ rng.normal(size=(3, 8))).astype("float32"))) == 3
    )
    assert len(barycentric_spanner(np.zeros((3, 2)))) == 0
    with pytest.raises(InputError, match=r"vectors\[1, 0\] is nan"):
        barycentric_spanner([[1.0], [np.nan]])


def test_schedules_total_their_formulas():
    assert schedules.periodic(120).cumsum()[[48, 49, 98, 99, 119]].tolist() == [0, 10, 10, 20, 20]
    assert schedules.logarithmic(21, questions=5).cumsum()[[1, 2, 6, 7, 19, 20]].tolist() == [
        0,
        5,
        5,
        10,
        10,
        15,
    ]
    assert schedules.linear(1000, rate=0.29).cumsum().tolist() == [29 * t // 100 for t in range(1, 1001)]
    assert schedules.explicit(4, question_counts=(2, 0, 1)).tolist() == [2, 0, 1, 0]


def test_infinite_scores_rank_first_and_last():
    scores = np.array([1.0, -np.inf, np.inf, 2.0])
    assert sampling.pick_largest(jax.random.key(0), scores, 4).tolist() == [2, 3, 0, -1]


def test_a_few_large_rows_give_the_exact_inverse(float64):
    """Many small rows would hide an update that is right only to first order."""
    rows = np.random.default_rng(0).normal(size=(3, 5)) * 4
    whitener = jax.jit(gram.add_rows)(jnp.eye(5), rows)
    np.testing.assert_allclose(whitener.T @ whitener, np.linalg.inv(np.eye(5) + rows.T @ rows), atol=1e-12)
