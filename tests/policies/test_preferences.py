"""The preference bandit against a NumPy twin that fits in the primal, in float64 and with the same draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxbandits
from jaxbandits._xla import quick_jit
from jaxbandits.core.records import Action, Context, Feedback, Offer
from jaxbandits.core.streams import Stream
from jaxbandits.engine.rollout import rollout
from jaxbandits.engine.run import Run
from jaxbandits.engine.timetable import Timetable
from jaxbandits.policies.duel.preferences import Comparison, preferences
from tests import primal
from tests.helpers import POOL
from tests.primal import FEATURES, USERS
from tests.reference import Draws, best_of

SEED, EXPLORATION = 1, 0.8
RIDGES = {key: primal.RIDGES[key] for key in ("user_ridge", "average_ridge")}


def crowd():
    sizes = {"dimension": FEATURES, "pool_size": POOL, "arm_count": 40, "key_term_count": 5}
    return jaxbandits.make_environment("duel-crowd", users=USERS, clusters=2, preference_scale=3, **sizes)


def primal_tastes(users, differences, rewards, loss):
    """The exact w, and the offsets [users, d]."""
    log = primal.Log(0 * users, users, differences[:, :0], differences, rewards)
    fit = primal.solve(log, "preferences", loss, "none")
    return fit["average"], fit["beta"].reshape(USERS, FEATURES)


class Twin:
    """It inverts A and B_j whenever it needs them, and refits by Newton's method on the dense primal."""

    def __init__(self, loss):
        self.loss, self.average, self.offsets = loss, np.zeros(FEATURES), np.zeros((USERS, FEATURES))
        self.users, self.z, self.rewards = np.zeros(0, int), np.zeros((0, FEATURES)), np.zeros(0)
        self.bends = np.zeros(0)

    def bend(self, scores):
        return np.ones_like(scores) if self.loss == "squared" else expit(scores) * expit(-scores)

    def inverses(self, user):
        weights = {"average_ridge": self.bends, "user_ridge": self.bends * (self.users == user)}
        return [
            np.linalg.inv(RIDGES[k] * np.eye(FEATURES) + self.z.T * h @ self.z) for k, h in weights.items()
        ]

    def pair(self, user, pool, rankings):
        scores = pool @ (self.average + self.offsets[user])
        best = best_of(scores, rankings[0])
        differences = pool - pool[best]
        widths = np.sqrt((differences @ sum(self.inverses(user)) * differences).sum(1))
        return [best, best_of(scores + EXPLORATION * widths, rankings[1])]

    def learn(self, user, z, reward, steps):
        score = z @ (self.average + self.offsets[user])
        if steps:
            pulls = [inverse @ z for inverse in self.inverses(user)]
            variance = z @ sum(pulls)
            miss = reward - score if self.loss == "squared" else reward * expit(-reward * score)
            step = miss / (1 + self.bend(score) * variance)
            if self.loss == "logistic":
                step *= 2 / max(abs(step) * variance, 2)
            self.average += step * pulls[0]
            self.offsets[user] += step * pulls[1]
        self.users, self.z = np.append(self.users, user), np.vstack([self.z, z])
        self.rewards, self.bends = np.append(self.rewards, reward), np.append(self.bends, self.bend(score))

    def refit(self):
        self.average, self.offsets = primal_tastes(self.users, self.z, self.rewards, self.loss)
        self.bends = self.bend((self.z * (self.average + self.offsets[self.users])).sum(1))


@pytest.mark.parametrize(
    ("loss", "every", "solver"),
    [
        ("squared", "doubling", None),
        ("logistic", "doubling", None),
        ("squared", 1, "conjugate-residuals"),
        ("logistic", 15, "nesterov"),
    ],
)
@pytest.mark.thorough
def test_it_plays_the_pairs_of_the_twin(loss, every, solver, float64):
    rounds = 150
    options = {"loss": loss, "refit_every": every, "solver": solver, "tolerance": 1e-10}
    policy = preferences(exploration=EXPLORATION, **RIDGES, **options)

    def seen(moment):
        offer = moment.context.offer
        taste = policy.inspect(moment.state_before, moment.context)["estimate"]
        return offer.visit[0], offer.features, moment.action.index, moment.feedback.chosen, taste

    run = Run(policy, crowd(), jnp.int32(SEED), jnp.int32(0), jnp.int32(rounds), (("", seen),))
    last, saved = quick_jit(lambda run: rollout(run, Timetable(policy, np.zeros(rounds, int))))(run)
    visits, twin = jax.device_get(saved.rounds[""]), Twin(loss)
    for t, (user, pool, pair, chosen, taste) in enumerate(zip(*visits, strict=True), 1):
        np.testing.assert_allclose(taste, twin.average + twin.offsets[user], atol=1e-7)
        assert pair.tolist() == twin.pair(user, pool, Draws(SEED, 0)(Stream.SELECT, t, "two rankings", POOL))
        twin.learn(user, pool[pair[0]] - pool[pair[1]], 1 - 2 * chosen, steps=every == "doubling")
        if t.bit_count() == 1 if every == "doubling" else t % every == 0:
            twin.refit()
    self_duels = (twin.z == 0).all(1).sum()
    assert 0 < self_duels < rounds / 2 and last.run_state.state.unconverged_fits == 0


@pytest.mark.parametrize(("loss", "solver"), [("squared", "conjugate-residuals"), ("logistic", "nesterov")])
@pytest.mark.thorough
def test_a_refit_in_the_dual_is_the_primal_fit_in_float32(loss, solver):
    """The history's last rows are not filled."""
    log, filled, setup = primal.random_log("logistic", size=128), 100, crowd().setup
    columns = log.users, log.item_features, log.rewards
    fit = preferences(loss=loss, solver=solver, tolerance=1e-4, **RIDGES).estimator
    refit = quick_jit(lambda history: fit.refit(fit.init(setup, 128), history, jnp.int32(filled), setup))
    state = refit(Comparison(*columns))
    average, offsets = primal_tastes(*(column[:filled] for column in columns), loss)
    np.testing.assert_allclose(state.blocks["average"].weights[0], average, atol=5e-4)
    np.testing.assert_allclose(state.blocks["user"].weights, offsets, atol=5e-4)
    assert state.unconverged_fits == 0


def test_a_duel_that_waits_for_its_answer_narrows_the_widths_and_moves_no_taste():
    setup, fit = crowd().setup, preferences(loss="logistic", **RIDGES).estimator
    pool = np.random.default_rng(0).normal(size=(POOL, FEATURES))
    context = Context(setup, Offer(None, jnp.asarray(pool), visit=(jnp.int32(2), jnp.zeros(0))), 1, 0)

    @quick_jit
    def beliefs():
        duel, lost = Action.showing([0, 1], "pair"), Feedback(jnp.int32(1))
        before = fit.update(fit.init(setup, 2), context, duel, lost)
        states = before, fit.expect(before, context, duel), fit.update(before, context, duel, lost)
        return [fit.belief(state, context) for state in states]

    before, waiting, answered = beliefs()
    np.testing.assert_array_equal(waiting.theta, before.theta)
    np.testing.assert_allclose(waiting.whitener, answered.whitener, atol=1e-7)
    assert abs(waiting.whitener - before.whitener).max() > 1e-3 < abs(answered.theta - before.theta).max()
