"""The policies on a matrix, against NumPy twins, SciPy and the field's C++."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from scipy.special import betainc

import jaxbandits
from jaxbandits import Action, Context, Feedback, InputError
from jaxbandits.policies.matrix.beta import beta
from jaxbandits.policies.matrix.versatile import tsallis_chances
from jaxbandits.policies.registry import MATRIX_POLICIES
from jaxbandits.worlds.matrices import matrix_duels
from tests.helpers import play, users_of
from tests.matrix.twins import TWINS

ROUNDS, RUNS = 250, 8


def matrix(*upper):
    """From the entries above the diagonal, row by row."""
    arms = round((1 + (1 + 8 * len(upper)) ** 0.5) / 2)
    margins = np.zeros((arms, arms))
    margins[np.triu_indices(arms, 1)] = np.array(upper) - 0.5
    return 0.5 + margins - margins.T


WITH_WINNER = matrix(0.6, 0.2, 0.8, 0.4, 0.25, 0.7, 0.9, 0.85, 0.7, 0.35)  # arm 2, and 0 > 1 > 4 > 0
WITHOUT = matrix(0.95, 0.9, 0.05, 0.1, 0.95, 0.9, 0.05, 0.95, 0.8, 0.95)
OTHER_SETTINGS = {
    "rucb": {"exploration": 0.2},
    "rmed1": {"slack": 0.0},
    "d-ts": {"exploration": 0.2},
    "versatile-db": {"step_scale": 4.0},
    "self-sparring": {"duel_weight": 0.3},
}


def test_every_policy_has_a_twin():
    assert set(TWINS) == set(MATRIX_POLICIES)


@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("has_winner", [True, False], ids=["winner", "cycle"])
@pytest.mark.thorough
def test_each_duel_is_one_that_the_twin_could_play_and_comes_as_often(name, has_winner, float64):
    chances, settings = (WITH_WINNER, {}) if has_winner else (WITHOUT, OTHER_SETTINGS[name])
    policy, rng = MATRIX_POLICIES[name](**settings), np.random.default_rng(0)
    states, played = play(policy, matrix_duels(chances), np.zeros(ROUNDS, int), 0, range(RUNS))
    surplus, variance = np.zeros((2, RUNS, *chances.shape))
    for run in range(RUNS):
        twin = TWINS[name](len(chances), **settings)
        for t, (pair, chosen) in enumerate(zip(played.action.index[run], played.feedback.chosen[run]), 1):  # noqa: B905
            expected = twin.chances(t, rng)
            assert expected[tuple(pair)] > 0, (run, t)
            if name == "versatile-db":
                weights = [twin.weights[side][pair[side]] for side in (0, 1)]
                np.testing.assert_allclose(played.action.note[run, t - 1], weights, rtol=1e-7)
            error = -expected
            error[tuple(pair)] += 1
            surplus[run] += error
            variance[run] += error**2
            twin.update(t, pair, chosen)
        np.testing.assert_array_equal(states.wins[run], twin.wins)
    # Each is a martingale: that of a pair, and that of an arm on either side.
    for axes in (0, (0, 1), (0, 2)):
        assert (abs(surplus.sum(axes)) < 4 * np.sqrt(variance.sum(axes) + 2)).all()


def test_rucb_plays_the_remembered_arm_half_the_time():
    world, policy = matrix_duels(WITH_WINNER), MATRIX_POLICIES["rucb"]()
    context = Context(world.setup, world.offer((), ()), jnp.int32(100), jnp.int32(99))
    known = {"worst_deficits": jnp.array([0.0, 9, 0, 0, 9]), "is_remembered": jnp.arange(5) == 3}
    state = policy.init(None, world.setup, 0)._replace(**known)
    select = jax.jit(jax.vmap(lambda key: policy.select(key, state, context).index[0]))
    firsts = select(jax.random.split(jax.random.key(0), 10_000))
    np.testing.assert_allclose(np.bincount(firsts, minlength=5) / 10_000, [0.25, 0, 0.25, 0.5, 0], atol=0.02)


@pytest.mark.parametrize(("a", "b"), [(1, 1), (1, 40), (2.5, 1.3), (3e6, 3.001e6)])
def test_beta_draws_follow_scipys_distribution(a, b):
    draws = jax.jit(beta)(jax.random.key(1), *np.full((2, 50_000), [[a], [b]], np.float32))
    assert scipy.stats.kstest(np.array(draws, float), scipy.stats.beta(a, b).cdf).pvalue > 0.001


def test_the_chance_of_a_lead_stays_exact_in_float32_through_a_long_swing():
    world, policy = matrix_duels(matrix(0.5)), MATRIX_POLICIES["d-ts"]()
    context = Context(world.setup, world.offer((), ()), jnp.int32(1), jnp.int32(0))
    chances = np.repeat([0.45, 0.55, 0.5], [30_000, 30_000, 40_000])
    answers = (np.random.default_rng(0).random(len(chances)) < chances).astype(np.int32)

    def update(state, chosen):
        state = policy.update(state, context, Action.showing([0, 1], "pair"), Feedback(chosen))
        return state, state.leads[0, 1]

    _, leads = jax.lax.scan(update, policy.init(None, world.setup, 0), answers)
    exact = betainc(answers.cumsum() + 1, (1 - answers).cumsum() + 1, 0.5)
    assert exact.max() > 1 - 1e-12 and exact[50_000:].min() < 0.9
    np.testing.assert_allclose(leads, exact, atol=2e-4)


def test_tsallis_chances_sum_to_one_at_any_size_and_spread():
    scales = np.geomspace(1e-3, 1e4, 50)[:, None]
    for gaps in (np.arange(1024) > 0, np.arange(1024), np.arange(1024) > 30):
        np.testing.assert_allclose(jax.vmap(tsallis_chances)(scales * gaps).sum(1), 1, atol=1e-5)


def test_a_pool_that_lacks_some_arms_is_refused():
    with pytest.raises(InputError, match="needs all arms on offer in every round, but a pool has 9 of 41"):
        jaxbandits.simulate("rucb", users_of(), horizon=5)


CPP = {"uniform": (600, 0), "rucb": (400.5, 3.2), "rmed1": (199.6, 2.8), "d-ts": (93.6, 3.9)}


@pytest.mark.thorough
def test_the_regrets_on_six_rankers_are_those_of_the_authors_programs(public_data):
    results = jaxbandits.run("duel-matrix", data=public_data / "matrices/arxiv.txt", policies=list(CPP))
    for row in results.summary.itertuples():
        regret, error = CPP[row.policy]
        assert abs(row.regret - regret) < 3 * np.hypot(row.regret_se, error), row.policy
