"""With many features distances come from matrix products, and a history holds ids."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jaxbandits import Problem
from jaxbandits.core.limits import FEW_FEATURES
from jaxbandits.engine.memory import run_bytes
from jaxbandits.engine.run import Run
from jaxbandits.numerics.gram import whitener_of
from jaxbandits.numerics.pairs import Points
from jaxbandits.policies.duel.conduel import Candidates
from jaxbandits.policies.schedules import periodic
from tests import reference
from tests.helpers import ARMS, POOL, play, policy_named, small_problem, users_of

SEED, PLAYERS, QUESTIONS = 11, [3, 1], periodic(70, questions=3, period=7)
WIDE, IN_PANELS = FEW_FEATURES + 3, 70


def run_of(problem, users, user):
    world = problem.arms, problem.key_terms, problem.users[user], POOL, np.asarray(users.catalogue.spanner)
    return world, reference.Draws(SEED, user), QUESTIONS


@pytest.mark.parametrize(
    ("dimension", "arm_pair", "refit_every"),
    [(IN_PANELS, "random-farthest", "doubling"), (WIDE, "farthest", 1)],
    ids=["doubling", "literal"],
)
@pytest.mark.thorough
def test_conduel_plays_the_same_arms_as_numpy(dimension, arm_pair, refit_every, float64):
    small = small_problem(dimension)
    # Most of the spread lies in one feature, so that arms are eliminated within so few rounds.
    stretch = np.append(3 * dimension**0.5, np.full(dimension - 1, 0.5))
    problem = Problem(
        arms=small.arms * stretch, users=small.users + np.eye(dimension)[0], key_terms=small.key_terms
    )
    policy = policy_named("conduel", arm_pair=arm_pair, refit_every=refit_every, newton_steps=8)
    users = users_of(problem)
    _, outcomes = play(policy, users, QUESTIONS, SEED, PLAYERS)
    for place, user in enumerate(PLAYERS):
        run = reference.conduel(
            *run_of(problem, users, user), arm_pair, "spanner", scheduled=refit_every != 1
        )
        played, regrets = map(np.array, zip(*run, strict=True))
        np.testing.assert_array_equal(outcomes.action.index[place], played)
        np.testing.assert_allclose(outcomes.regrets["regret"][place], regrets[:, 0], atol=1e-12)
        assert regrets[-20:, 0].mean() < regrets[:5, 0].mean() / 2


@pytest.mark.thorough
def test_conmnl_offers_the_same_sets_as_numpy(float64):
    problem, prices = small_problem(WIDE), np.random.default_rng(1).uniform(-0.3, 1, ARMS)
    users = users_of(problem, "assortment", prices, assortment_size=3)
    _, outcomes = play(policy_named("conmnl", newton_steps=6), users, QUESTIONS, SEED, PLAYERS)
    for place, user in enumerate(PLAYERS):
        orders = np.where(outcomes.action.mask[place], outcomes.action.index[place], -1)
        run = reference.conmnl(*run_of(problem, users, user), "spanner", prices, orders, scheduled=True)
        sets, regrets = zip(*run, strict=True)
        assert [sorted(order[order >= 0]) for order in orders] == list(sets)
        np.testing.assert_allclose(outcomes.regrets["regret"][place], regrets, atol=1e-12)


@pytest.mark.parametrize("size", [65, 96, 131])
def test_panels_give_the_inverse_cholesky_factor(size, float64):
    rows = np.random.default_rng(size).normal(size=(size + 9, size))
    matrix = rows.T @ rows + np.eye(size)
    np.testing.assert_allclose(
        jax.jit(whitener_of)(matrix), np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-12
    )


def test_panels_stay_finite_on_a_singular_matrix():
    rows = np.random.default_rng(0).normal(size=(40, 100)).astype(np.float32)
    rows[:, 50] = 0
    whitener = np.asarray(jax.jit(whitener_of)(rows.T @ rows), float)
    assert np.isfinite(whitener).all()
    np.testing.assert_allclose(np.linalg.norm(rows @ whitener[:40].T, axis=0), 1, atol=0.01)


@pytest.mark.parametrize("count", [37, 300], ids=["in one table", "one at a time"])
def test_pairs_of_wide_points_match_all_comparisons(count, float64):
    rng = np.random.default_rng(count)
    points, utilities, radius = rng.normal(5, 1, (WIDE, count)), rng.normal(size=count), 0.2
    distances = cdist(points.T, points.T)

    @jax.jit
    def compare(points, utilities):
        pool = Points.of(points.T, np.eye(WIDE))
        kept = Candidates(pool, utilities, radius, np.ones(count, bool)).mask()
        return kept, pool.reaches(kept), pool.distances(4)

    kept, reaches, from_one = jax.device_get(compare(points, utilities))
    np.testing.assert_array_equal(kept, (utilities[:, None] - utilities + radius * distances >= 0).all(1))
    np.testing.assert_allclose(reaches[kept], distances[kept][:, kept].max(1))
    np.testing.assert_allclose(from_one, distances[4])
    assert 1 < kept.sum() < count / 2


def test_a_wide_history_holds_ids():
    setup, policy = Run(None, users_of(small_problem(IN_PANELS)), 0, 0, 1).setup, policy_named("conduel")
    assert run_bytes(policy, setup, 2**20) - run_bytes(policy, setup, 2**19) < 20 * 2**19
