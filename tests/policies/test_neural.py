"""The network against float64 NumPy, which forms every gradient and writes Adam out."""

import jax
import numpy as np
import pytest
from scipy.special import expit

import jaxbandits
from jaxbandits.core.streams import Stream, stream_key
from jaxbandits.numerics.sampling import bits
from jaxbandits.policies.duel.neural import Weights, network
from tests import reference
from tests.helpers import ARMS, DIMENSION, POOL, play, policy_named, small_problem, users_of

UNITS, STEPS, BATCH, REMEMBERED, ROUNDS, SEED = 6, 3, 7, 45, 70, 11
ALPHA, RIDGE, RATE = 1.3, 0.4, 0.03
SETTINGS = {"hidden_units": UNITS, "training_steps": STEPS, "batch_size": BATCH, "learning_rate": RATE}
SETTINGS |= {"remembered_duels": REMEMBERED, "exploration": ALPHA, "regularization": RIDGE}


def flat(weights):
    return np.concatenate([np.ravel(layer) for layer in weights])


def utility(theta, x):
    """It takes complex weights too."""
    first, second, last = np.split(theta, np.cumsum([(DIMENSION + 1) * UNITS, (UNITS + 1) * UNITS]), -1)
    x = np.broadcast_to(x, (*theta.shape[:-1], *x.shape))
    for layer in (first, second):
        layer = layer.reshape(*theta.shape[:-1], -1, UNITS)
        x = x @ layer[..., :-1, :] + layer[..., -1:, :]
        x = np.sqrt(2 / UNITS) * x * (x.real > 0)
    return (x @ last[..., None])[..., 0]


def gradients(theta, x):
    """[arms, weights], by a complex step, which is exact to rounding."""
    return utility(theta + 1e-30j * np.eye(len(theta)), x).imag.T / 1e-30


def played_in_numpy(start, user, pools, answers):
    theta, diagonal, mean, square, duels = start, RIDGE + 0 * start, 0, 0, {}
    for t, (pool, answer) in enumerate(zip(pools, answers, strict=True)):
        scores, g = utility(theta, pool), gradients(theta, pool)
        rankings = reference.Draws(SEED, user)(Stream.SELECT, t + 1, "two rankings", POOL)
        a = reference.best_of(scores, rankings[0])
        b = reference.best_of(scores + ALPHA * np.sqrt(((g - g[a]) ** 2 / diagonal).sum(1)), rankings[1])
        diagonal, duels[t % REMEMBERED] = diagonal + (g[a] - g[b]) ** 2, (pool[a], pool[b], answer)
        words = bits(stream_key(Stream.UPDATE, SEED, user, t), STEPS, BATCH)
        for step, rows in enumerate(np.asarray(words) % len(duels), start=t * STEPS + 1):
            ours, theirs, wins = map(np.array, zip(*(duels[row] for row in rows), strict=True))
            errors = expit(utility(theta, ours) - utility(theta, theirs)) - wins
            slope = errors @ (gradients(theta, ours) - gradients(theta, theirs)) / BATCH
            slope += RIDGE * (theta - start) / len(duels)
            mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
            theta = theta - RATE * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-4)
        yield [a, b], theta


@pytest.mark.parametrize("source", ["ids", "features"])
@pytest.mark.thorough("ids")
def test_the_network_plays_and_learns_as_in_numpy(source, float64):
    problem, user = small_problem(), 3
    draws = reference.Draws(SEED, user)
    pools = problem.arms[[draws(Stream.OFFER, t + 1, "subset", ARMS, POOL) for t in range(ROUNDS)]]
    users = users_of(ties=0.3)
    if source == "features":
        users = jaxbandits.utility_environment(
            lambda user, round, x: x[:, 0] ** 2,
            lambda key, round: jax.numpy.asarray(pools)[round - 1],
            users=4,
        )
    states, outcomes = play(
        policy_named("neural-ucb", **SETTINGS), users, np.zeros(ROUNDS, int), SEED, [1, user]
    )
    answers = 1.0 - outcomes.feedback.chosen[1]
    if source == "ids":
        answers[outcomes.feedback.tie[1]] = 0.5
        assert (answers == 0.5).any()
    start, last = (flat(layer[1] for layer in weights) for weights in (states.start, states.weights))
    pairs, thetas = zip(*played_in_numpy(start, user, pools, answers), strict=True)
    np.testing.assert_array_equal(outcomes.action.index[1], pairs)
    np.testing.assert_allclose(last, thetas[-1], atol=1e-6)
    assert np.abs(last - start).max() > 0.3 and (states.start.first[0] != states.start.first[1]).any()


def test_inputs_and_slopes_multiply_to_the_gradient(float64):
    rng = np.random.default_rng(0)
    weights = Weights(*map(rng.standard_normal, [(DIMENSION + 1, UNITS), (UNITS + 1, UNITS), (UNITS, 1)]))
    arms = rng.normal(size=(POOL, DIMENSION))
    seen = jax.device_get(jax.jit(network)(weights, arms))
    found = [flat(np.outer(x[i], s[i]) for x, s in zip(*seen[1:], strict=True)) for i in range(POOL)]
    np.testing.assert_allclose(seen.utilities, utility(flat(weights), arms), atol=1e-12)
    np.testing.assert_allclose(found, gradients(flat(weights), arms), atol=1e-12)


@pytest.mark.thorough
def test_past_its_capacity_it_turns_nan_and_drops_no_duel():
    policy, setup = jaxbandits.make_policy("neural-ucb", **SETTINGS), users_of().setup
    key, offer = jax.random.key(0), jaxbandits.Offer(np.arange(POOL), setup.catalogue.arms[:POOL])

    @jax.jit
    def update(state, step):
        context = jaxbandits.Context(setup, offer, step + 1, step, None, key)
        return policy.update(
            state, context, jaxbandits.Action.showing([0, 1], "pair"), jaxbandits.Feedback(0 * step)
        )

    state, is_nan = policy.init(key, setup, 3), []
    for step in range(5):
        state = update(state, step)
        is_nan.append(np.isnan(flat(state.weights)).mean())
    assert is_nan == [0, 0, 0, 1, 1]
