"""Each policy against its NumPy reference, in float64, with the same draws."""

import dataclasses
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import expit

from jaxbandits.policies.registry import ASSORTMENT_POLICIES, DUEL_POLICIES
from jaxbandits.policies.schedules import periodic
from tests import reference
from tests import reference_baselines as plain
from tests.helpers import ARMS, DIMENSION, POOL, play, policy_named, small_problem, users_of

pytestmark = pytest.mark.usefixtures("float64")

PROBLEM, SEED, PLAYERS, QUESTIONS = small_problem(), 11, [3, 1], periodic(300, questions=3, period=7)
LITERAL = {"refit_every": 1, "newton_steps": 6}
PRICES = np.random.default_rng(1).uniform(-0.3, 1, ARMS)


def clustered_problem():
    """So that voi's prior is a mixture. The tastes are strong, so that it learns their scale."""
    rng = np.random.default_rng(2)
    arms = (
        rng.normal(size=(5, DIMENSION))[rng.integers(5, size=83)] / 2 + rng.normal(size=(83, DIMENSION)) / 8
    )
    return dataclasses.replace(PROBLEM, arms=arms, users=2 * PROBLEM.users)


PROBLEMS = {None: PROBLEM, "clustered": clustered_problem(), "wide": small_problem(26)}


def conduel(*rules, **options):
    return partial(reference.conduel, arm_pair=rules[0], key_term_pair=rules[1], **options)


def rconucb(store_difference, mix=0.5, alpha=0.25, alpha_tilde=0.25):
    return lambda *run: reference.rconucb(*run, store_difference, mix, alpha, alpha_tilde)


DUEL_CASES = [
    ("conduel", LITERAL, conduel("random-farthest", "spanner")),
    ("conduel", {"newton_steps": 6}, conduel("random-farthest", "spanner", scheduled=True)),
    (
        "conduel",
        {**LITERAL, "link": "linear", "arm_pair": "farthest", "key_term_pair": "affine-spanner"},
        conduel("farthest", "spanner", link="linear"),
    ),
    ("conduel-random", LITERAL, conduel("random-farthest", "random")),
    ("conduel-maxinp", LITERAL, conduel("random-farthest", "random-farthest")),
    ("conduel-maxinp", {**LITERAL, "key_term_pair": "farthest"}, conduel("random-farthest", "farthest")),
    ("maxinp", LITERAL, conduel("farthest", None)),
    (
        "coldb",
        {"newton_steps": 6, "pair_rule": "random-farthest"},
        conduel("random-farthest", None, scheduled=True),
    ),
    ("random-opt", LITERAL, conduel("random", None)),
    ("rconucb-posneg", {}, rconucb(False)),
    (
        "rconucb-diff",
        {"mix": 0.3, "exploration": 0.9, "key_term_exploration": 0.6},
        rconucb(True, 0.3, 0.9, 0.6),
    ),
    (
        # A small multiplier and a tight bound, so that elimination and projection both act.
        "conduel-theory",
        {**LITERAL, "exploration": 0.02, "norm_bound": 0.6},
        conduel("farthest", "independent-spanner", theory=(0.02, 0.6)),
    ),
]
ASSORTMENT_CASES = [
    ("conmnl", LITERAL, None, "spanner", {}),
    (
        "conmnl",
        {"newton_steps": 6, "random_rounds": 20},
        PRICES,
        "spanner",
        {"scheduled": True, "random_rounds": 20},
    ),
    ("conmnl-random", LITERAL, PRICES, "random", {}),
    ("conmnl-ucb", LITERAL, np.ones(ARMS), "ucb", {}),
    ("ucb-mnl", LITERAL, PRICES, None, {}),
    (
        "conmnl-theory",
        {**LITERAL, "exploration": 1e-3, "norm_bound": 0.7},
        PRICES,
        "spanner",
        {"theory": (1e-3, 0.7)},
    ),
    ("revenue-only", {}, None, "blind", {}),
]
DUEL_BASELINES = [
    ("uniform", {}, plain.Uniform),
    ("oracle", {}, plain.Oracle),
    ("greedy", {}, plain.Greedy),
    ("maxpair-ucb", {}, plain.MaxPair),
    ("maxpair-ucb", {"discount": 0.95, "key_term_selector": "random"}, plain.Forgetful),
    ("coldb", {}, plain.LoneColdb),
    ("rcdb", {"assumed_corruption": 20}, plain.Robust),
    ("double-ts", {}, plain.DoubleThompson),
    ("double-ts", {"self_duels": False}, plain.DistinctThompson),
    ("colstim", {"horizon": 2}, plain.Colstim),
    ("colstim", {"horizon": 2, "noise_bound": "published"}, plain.PublishedColstim),
    ("maxmin-lcb", {}, plain.MaxMin),
    ("fgts-cdb", {"refit_every": 1, "langevin_steps": 1, "exploration": 3, "horizon": 100}, plain.FeelGood),
    ("vacdb", {"layers": 2, "newton_steps": 12}, plain.Layered),
    (
        "vacdb",
        {
            "layers": 2,
            "newton_steps": 12,
            "wide_pair": "random",
            "radius_rule": "released",
            "exploration": 1,
            "horizon": 400,
        },
        plain.PublishedLayered,
    ),
    ("linucb", {}, plain.LinUcb),
    ("linucb", {"key_term_selector": "spanner"}, plain.SpannerDuels),
    ("lints", {}, plain.LinTs),
    ("logucb", {}, plain.LogUcb),
    ("conucb", {}, plain.ConUcb),
    ("conlinucb-bs", {}, plain.SpannerClicks),
    ("conlinucb-mcr", {}, plain.WidestClicks),
    *(("voi", {"horizon": 400, "problem": name}, plain.Voi) for name in ("clustered", "wide")),
]
ASSORTMENT_BASELINES = [
    ("ts-mnl", {"draws": 2}, plain.ThompsonSets),
    ("ts-mnl", {"draws": "published"}, plain.PublishedThompsonSets),
    ("ofu-mnl-plus", {"norm_bound": 0.3}, plain.MirrorSets),
    *(("voi-mnl", {"horizon": 400, "problem": name}, plain.VoiSets) for name in ("clustered", "wide")),
]


def named(cases):
    """The policy, and each setting that picks another rule or the literal fit."""
    picks = (
        "refit_every",
        "key_term_pair",
        "key_term_selector",
        "self_duels",
        "noise_bound",
        "wide_pair",
        "draws",
        "problem",
    )
    return ["-".join([name, *(str(own[key]) for key in picks if key in own)]) for name, own, *_ in cases]


def world(user, spanner):
    return PROBLEM.arms, PROBLEM.key_terms, PROBLEM.users[user], POOL, np.asarray(spanner)


def test_every_policy_has_a_reference():
    elsewhere = {"neural-ucb", "preferences"}  # each has a file of tests
    assert {case[0] for case in DUEL_CASES + DUEL_BASELINES} | elsewhere == set(DUEL_POLICIES)
    assert {case[0] for case in ASSORTMENT_CASES + ASSORTMENT_BASELINES} == set(ASSORTMENT_POLICIES)


@pytest.mark.parametrize(("name", "settings", "expected_run"), DUEL_CASES, ids=named(DUEL_CASES))
@pytest.mark.thorough("conduel", "conduel-1", "rconucb-diff")
def test_plays_the_same_arms_as_numpy(name, settings, expected_run):
    users = users_of(link=settings.get("link", "sigmoid"))
    catalogue = users.catalogue
    _, outcomes = play(policy_named(name, **settings), users, QUESTIONS, SEED, PLAYERS)
    affine = settings.get("key_term_pair") == "affine-spanner"
    spanner = catalogue.affine_spanner if affine else catalogue.spanner
    regrets = np.stack([outcomes.regrets[kind] for kind in ("regret", "weak_regret", "strong_regret")], -1)
    for place, user in enumerate(PLAYERS):
        expected = list(expected_run(world(user, spanner), reference.Draws(SEED, user), QUESTIONS))
        np.testing.assert_array_equal(outcomes.action.index[place], [arms for arms, _ in expected])
        np.testing.assert_allclose(regrets[place], [values for _, values in expected], atol=1e-12)
    assert regrets.min() >= 0


@pytest.mark.parametrize(
    ("name", "settings", "prices", "selector", "options"),
    ASSORTMENT_CASES,
    ids=named(ASSORTMENT_CASES),
)
@pytest.mark.thorough("conmnl")
def test_offers_the_same_sets_as_numpy(name, settings, prices, selector, options):
    users = users_of(PROBLEM, "assortment", prices, assortment_size=3)
    catalogue = users.catalogue
    _, outcomes = play(policy_named(name, **settings), users, QUESTIONS, SEED, PLAYERS)
    for place, user in enumerate(PLAYERS):
        orders = np.where(outcomes.action.mask[place], outcomes.action.index[place], -1)
        run = world(user, catalogue.spanner), reference.Draws(SEED, user), QUESTIONS
        expected = list(reference.conmnl(*run, selector, prices, orders, **options))
        assert [sorted(order[order >= 0]) for order in orders] == [items for items, _ in expected]
        np.testing.assert_allclose(outcomes.regrets["regret"][place], [r for _, r in expected], atol=1e-12)
    assert outcomes.regrets["regret"].min() >= 0


def played_by(learner, problem, user, answer):
    return plain.run(learner, (problem.arms, problem.key_terms, POOL), SEED, user, QUESTIONS, answer)


@pytest.mark.parametrize(("name", "settings", "plain_class"), DUEL_BASELINES, ids=named(DUEL_BASELINES))
@pytest.mark.thorough("voi-clustered", "rcdb", "maxpair-ucb-random")
def test_a_baseline_plays_the_same_arms_as_numpy(name, settings, plain_class):
    problem = PROBLEMS[settings.get("problem")]
    users, policy = users_of(problem), policy_named(name, **{"newton_steps": 6} | settings)
    catalogue, (_, outcomes) = (
        users.catalogue,
        play(policy, users, QUESTIONS, SEED, PLAYERS, settings.get("horizon")),
    )
    truth = problem.users[PLAYERS[1]]
    learner = plain_class(jax.device_get(catalogue), truth)
    rounds = list(
        played_by(learner, problem, PLAYERS[1], lambda x, luck: int(luck >= expit(plain.duel_of(x) @ truth)))
    )
    np.testing.assert_array_equal(outcomes.action.index[1], [played for _, played in rounds])
    regrets = [(pool @ truth).max() - (pool[played] @ truth).mean() for pool, played in rounds]
    np.testing.assert_allclose(outcomes.regrets["regret"][1], regrets, atol=1e-12)
    assert outcomes.regrets["regret"].any() == (name != "oracle")


@pytest.mark.parametrize(
    ("name", "settings", "plain_class"), ASSORTMENT_BASELINES, ids=named(ASSORTMENT_BASELINES)
)
@pytest.mark.thorough
def test_a_baseline_offers_the_same_sets_as_numpy(name, settings, plain_class):
    problem = PROBLEMS[settings.get("problem")]
    prices = np.random.default_rng(1).uniform(-0.3, 1, len(problem.arms))
    users, policy = (
        users_of(problem, "assortment", prices, assortment_size=3),
        policy_named(name, newton_steps=6, **settings),
    )
    catalogue, (_, outcomes) = (
        users.catalogue,
        play(policy, users, QUESTIONS, SEED, PLAYERS, settings.get("horizon")),
    )
    truth, orders = problem.users[PLAYERS[1]], np.where(outcomes.action.mask[1], outcomes.action.index[1], -1)
    learner = plain_class(jax.device_get(catalogue), truth, prices, orders)

    def answer(shown, luck):
        return np.searchsorted(np.cumsum(reference.chances(shown @ truth)), luck, side="right")

    for t, (_, played) in enumerate(played_by(learner, problem, PLAYERS[1], answer)):
        assert played == orders[t][orders[t] >= 0].tolist(), t
        assert outcomes.regrets["regret"][1, t] == pytest.approx(learner.regret(played), abs=1e-12)
