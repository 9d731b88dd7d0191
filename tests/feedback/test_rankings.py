"""Plackett and Luce's rankings: their chances, their likelihood, the adversary, and the policies."""

import dataclasses
import itertools

import choix
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import chisquare

import jaxbandits
from jaxbandits import Action, Feedback, InputError, Offer, Rankings
from jaxbandits.core.streams import Stream, stream_key
from jaxbandits.feedback.likelihoods import DuelLikelihood, expand
from jaxbandits.numerics.newton import minimize
from jaxbandits.numerics.sampling import gumbel, normal, split
from jaxbandits.policies.schedules import periodic
from tests import reference
from tests.helpers import ARMS, DIMENSION, POOL, play, policy_named, small_problem, users_of

UTILITIES, FULL = np.array([0.3, -1.0, 1.1, 0.0]), np.ones(4, bool)
PROBLEM = small_problem()


def chance_of(order, utilities, mask):
    left, chance = list(np.flatnonzero(mask)), 1.0
    for slot in order:
        chance *= softmax(utilities[left])[left.index(slot)]
        left.remove(slot)
    return chance


def answers(orders):
    return Feedback(jnp.asarray(orders)[..., 0], detail=jnp.asarray(orders))


@pytest.mark.parametrize(("ranked", "mask"), [(4, FULL), (2, FULL), (1, FULL), (4, np.arange(4) != 1)])
def test_every_order_is_drawn_and_weighed_with_its_chance(ranked, mask, float64):
    model, filled = Rankings(4, ranked), min(ranked, int(mask.sum()))
    orders = list(itertools.permutations(np.flatnonzero(mask), filled))
    chances = np.array([chance_of(order, UTILITIES, mask) for order in orders])
    padded = np.pad(orders, [(0, 0), (0, ranked - filled)], constant_values=-1)

    logs = jax.jit(jax.vmap(lambda answer: model.log_likelihood(UTILITIES, mask, answer)))(answers(padded))
    np.testing.assert_allclose(np.exp(logs), chances, rtol=1e-12)
    assert chances.sum() == pytest.approx(1)

    keys = jax.random.split(jax.random.key(0), 40_000)
    drawn = jax.jit(jax.vmap(lambda key: model.draw(key, UTILITIES, mask)))(keys)
    counts = (np.asarray(drawn.detail)[:, None] == padded).all(2).sum(0)
    assert counts.sum() == len(keys) and (drawn.chosen == drawn.detail[:, 0]).all()
    assert chisquare(counts, chances * len(keys)).pvalue > 0.001


@jax.jit
def both_expansions(theta, pair, winner):
    answer = Feedback(winner, detail=jnp.stack([winner, 1 - winner]))
    return [
        expand(each, theta, jax.tree.map(lambda x: x[None], each.encode(pair, np.ones(2, bool), answer)))
        for each in (Rankings(2).likelihood(), DuelLikelihood())
    ]


@given(st.integers(0, 10**6), st.integers(0, 1), st.sampled_from([0.1, 1, 30]))
def test_a_ranking_of_two_arms_is_a_duel(seed, winner, scale):
    theta, *pair = np.random.default_rng(seed).normal(size=(3, 5))
    with jax.enable_x64(True):
        ranking, duel = both_expansions(scale * theta, np.array(pair), np.int32(winner))
    for ours, theirs in zip(ranking, duel, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("ranked", [4, 1])
def test_the_fit_is_that_of_choix_and_padding_says_nothing(ranked, float64):
    rng, items = np.random.default_rng(0), 6
    shown = np.array([rng.choice(items, 4, replace=False) for _ in range(300)])
    orders = np.argsort(-(np.linspace(-1, 1, items)[shown] + rng.gumbel(size=shown.shape)), 1)
    likelihood = Rankings(4, ranked).likelihood()

    @jax.jit
    def fitted(features, answer):
        rows = jax.vmap(likelihood.encode, (0, None, 0))(features, FULL, answer)
        rows = jax.tree.map(lambda x: jnp.concatenate([x, jnp.zeros_like(x[:9])]), rows)
        return minimize(lambda theta: expand(likelihood, theta, rows), jnp.zeros(items), 1e-9, 8, 0).theta

    in_order = np.take_along_axis(shown, orders, 1).tolist()
    if ranked == 1:
        expected = choix.ilsr_top1(items, [(row[0], row[1:]) for row in in_order])
    else:
        expected = choix.ilsr_rankings(items, in_order)
    theta = fitted(np.eye(items)[shown], answers(orders[:, :ranked]))
    np.testing.assert_allclose(theta - theta.mean(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("index", "used", "regret"), [([2, 0, 3], 3, 0), ([1, 0, 3], 3, 0.7), ([2, 0, 0], 2, 1 / 3)]
)
def test_regret_is_against_the_best_set_and_an_empty_slot_is_the_worst_arm(index, used, regret):
    offer = Offer(None, jnp.zeros((5, 1)), mask=jnp.arange(5) < 4)
    action = Action(jnp.array(index), jnp.arange(3) < used, "ranking")
    found = jax.jit(Rankings(3).regrets)(np.append(UTILITIES, 9), offer, action)
    assert found["regret"] == pytest.approx(regret, abs=1e-6)


@pytest.mark.parametrize("ranked", [4, 2, 1])
def test_the_adversary_reverses_the_whole_order_and_only_then_cuts_it(ranked):
    def honest_and_told(key):
        model = Rankings(4, ranked)
        told = model.corrupt(key, jnp.asarray(UTILITIES), FULL, model.draw(key, UTILITIES, FULL))
        return Rankings(4).draw(key, UTILITIES, FULL).detail, told

    orders, told = jax.device_get(jax.jit(jax.vmap(honest_and_told))(jax.random.split(jax.random.key(0), 50)))
    strikes = orders[:, :1] == UTILITIES.argmax()
    np.testing.assert_array_equal(told.detail, np.where(strikes, orders[:, ::-1], orders)[:, :ranked])
    assert (told.chosen == told.detail[:, 0]).all() and 0 < strikes.mean() < 1


def test_the_gram_matrix_gains_the_arms_less_their_mean_which_no_empty_slot_joins():
    shown, mask = PROBLEM.arms[:4] * (np.arange(4) < 3)[:, None], np.arange(4) < 3
    likelihood = Rankings(4).likelihood()
    rows = likelihood.design(jax.jit(likelihood.encode)(shown, mask, answers([2, 0, 1, -1])))
    np.testing.assert_allclose(rows[:3], shown[:3] - shown[:3].mean(0), atol=1e-6)
    assert not rows[3].any()


def derivatives(theta, history):
    gradient, hessian = 0, 0
    for shown, order in zip(*history, strict=True):
        left = list(range(len(shown)))
        for slot in order:
            chances = softmax(shown[left] @ theta)
            centred = shown[left] - chances @ shown[left]
            gradient = gradient - centred[left.index(slot)]
            hessian = hessian + centred.T * chances @ centred
            left.remove(slot)
    return gradient, hessian


@jax.jit
def draws_of_round(seed, user, round):
    noise_key, _ = split(stream_key(Stream.SELECT, seed, user, round))
    return normal(noise_key, DIMENSION), gumbel(stream_key(Stream.RESPOND, seed, user, round), 3)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "settings", "world"),
    [
        ("ucb-pl", {"exploration": 2.0, "regularization": 1.0}, {"ranked": 2, "corruption": 5}),
        ("ts-pl", {"exploration": 0.7, "regularization": 1.0, "refit_every": 1}, {}),
        ("greedy", {"regularization": 1.0}, {"ranked": 1, "delay": 3}),
    ],
)
def test_each_round_is_that_of_a_numpy_twin(name, settings, world, float64):
    horizon, (seed, user) = 40, (1, 2)
    users = users_of(feedback="ranking", set_size=3, **world)
    _, played = play(policy_named(name, **settings), users, np.zeros(horizon, int), seed, [user])
    fit = reference.Fit(DIMENSION, 1.0, 1.0, derivatives, scheduled=name != "ts-pl")
    budget, delay, waiting = world.get("corruption", 0), world.get("delay", 0), []
    for t in range(1, horizon + 1):
        pool = PROBLEM.arms[reference.Draws(seed, user)(Stream.OFFER, t, "subset", ARMS, POOL)]
        noise, luck = jax.device_get(draws_of_round(seed, user, t))
        scores = {
            "ucb-pl": pool @ fit.theta + 2 * reference.norms(pool - pool.mean(0), np.linalg.inv(fit.gram)),
            "ts-pl": pool @ (fit.theta + 0.7 * fit.hessian_root @ noise),
            "greedy": pool @ fit.theta,
        }[name]
        index = played.action.index[0, t - 1]  # all scores tie until greedy's first answer
        np.testing.assert_allclose(scores[index], np.sort(scores)[::-1][:3], atol=1e-7)

        utilities = pool @ PROBLEM.users[user]
        regret = np.sort(utilities)[-3:].mean() - utilities[index].mean()
        assert played.regrets["regret"][0, t - 1] == pytest.approx(regret, abs=1e-9)

        order = np.argsort(-(utilities[index] + luck))
        if budget and order[0] == utilities[index].argmax():
            order, budget = order[::-1], budget - 1
        order = order[: world.get("ranked", 3)]
        assert played.feedback.detail[0, t - 1].tolist() == order.tolist()
        waiting.append((pool[index] - pool[index].mean(0), order))
        if t > delay:
            fit.add(waiting[t - 1 - delay], waiting[t - 1 - delay][0], t)
    assert budget == 0


@pytest.mark.thorough
def test_questions_rank_key_terms_and_have_a_price():
    questions = periodic(40, questions=2, period=9)
    users = users_of(feedback="ranking", set_size=3, question_cost=0.5)
    states, played = play(policy_named("ucb-pl"), users, questions, 1, [2])
    silent, _ = play(policy_named("ucb-pl"), users, 0 * questions, 1, [2])
    cost = played.regrets["regret"] - played.regrets["regret_without_questions"]
    np.testing.assert_allclose(cost[0], questions / 2, atol=1e-6)
    assert np.linalg.det(states.gram_whitener) < 0.9 * np.linalg.det(silent.gram_whitener)


@pytest.mark.thorough
def test_wide_rankings_are_fitted_from_their_ids_as_from_their_features(float64):
    problem = small_problem(30)
    users, policy = users_of(problem, "ranking", ranked=2), policy_named("ucb-pl")
    states, played = play(policy, users, np.zeros(32, int), 1, [2])
    pools = [reference.Draws(1, 2)(Stream.OFFER, t, "subset", ARMS, POOL) for t in range(1, 33)]
    shown = problem.arms[np.take_along_axis(np.array(pools), played.action.index[0], 1)]
    gradient, _ = derivatives(states.theta[0], (shown, played.feedback.detail[0]))
    np.testing.assert_allclose(gradient + policy.estimator.regularization * states.theta[0], 0, atol=1e-6)


@pytest.mark.thorough
def test_more_places_mean_less_regret_and_the_yardsticks_bound_it():
    sizes = {"users": 16, "seeds": 2, "horizon": 300}
    summary = jaxbandits.run("ranking-synthetic", settings={"ranked": [1, 4]}, **sizes).summary
    regret = summary.pivot(index="policy", columns="ranked", values="regret")
    learners = regret.loc[["ucb-pl", "ts-pl", "greedy"]].to_numpy()
    assert (learners[:, 1] < 0.8 * learners[:, 0]).all() and not regret.loc["oracle"].any()
    assert learners.max() < 0.6 * regret.loc["uniform"].min()


@pytest.mark.thorough
def test_tune_lowers_too_much_exploration_under_delay_and_corruption():
    settings = {"exploration": 3, "delay": 3, "corruption": 5}
    sizes = {"users": 32, "seeds": 2, "horizon": 200, "steps": 8}
    tuning = jaxbandits.tune("ranking-synthetic", "ts-pl", ["exploration"], settings=settings, **sizes)
    assert tuning.regret < 0.8 * tuning.start_regret


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--set ranked=5", "ranked is 5, but set_size is only 4"),
        ("--set set_size=1", "set_size must be a whole number from 2 to 64, but is '1'"),
        ("--set set_size=51", "set_size is 51, but pool_size is only 50"),
        ("--policy conduel", "conduel"),
        ("--policy greedy --set link=linear", "link is a setting of duels"),
    ],
)
def test_what_cannot_be_ranked_is_refused(command, line, message):
    code, _, error = command(f"run ranking-synthetic --users 2 --set arm_count=60 {line}")
    assert code == 2 and message in " ".join(error.split())


def test_a_world_whose_detail_is_no_order_is_refused_by_the_fit():
    answer = dataclasses.replace(Rankings(3).some_answer(), detail=jnp.zeros(3))
    with pytest.raises(InputError, match="must hold the 3 best slots in order"):
        Rankings(3).log_likelihood(jnp.zeros(3), jnp.ones(3, bool), answer)
