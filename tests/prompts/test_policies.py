"""The policies against their twins, and the world against its definition."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits
from benchmarks.numpy_prompts import d_optimal_curves
from jaxbandits import InputError, make_environment, make_policy
from jaxbandits._xla import quick_jit
from jaxbandits.data.prompts import prompt_problem
from jaxbandits.engine.metrics import METRICS
from jaxbandits.engine.rollout import rollout
from jaxbandits.engine.run import Run
from jaxbandits.engine.timetable import Timetable
from jaxbandits.policies.registry import PROMPT_POLICIES
from tests.prompts import twins

pytestmark = pytest.mark.filterwarnings("ignore:.*groups have one arm")
PROBLEM, HORIZON, RIDGE, USER = twins.small_prompts(), 45, 0.7, 2
LOGGED = {
    "arms": lambda moment: moment.context.offer.arms,
    "mask": lambda moment: moment.context.offer.mask,
    "groups": lambda moment: moment.context.offer.groups,
    "index": lambda moment: moment.action.index,
    "chosen": lambda moment: moment.feedback.chosen,
    "estimate": lambda moment: moment.estimate,
    "suboptimality": METRICS["suboptimality"],
}


def world_of(problem=PROBLEM, **settings):
    return make_environment("duel-prompts", data=problem, groups_per_round=3, scaling="none", **settings)


def logged(name, world, horizon=HORIZON, **settings):
    policy = PROMPT_POLICIES[name](**settings)
    run = Run(policy, world, *jnp.int32([1, USER, horizon]), tuple(LOGGED.items()))
    timetable = Timetable(policy, np.zeros(horizon, int), world.setup.rules.batch)
    return jax.device_get(quick_jit(lambda run: rollout(run, timetable)[1].rounds)(run))


def held_out_of(world):
    return np.unique(PROBLEM.groups[world.held_out.arms])


def test_every_policy_has_a_twin():
    assert set(twins.TWINS) == set(PROMPT_POLICIES)


@pytest.mark.parametrize(("name", "batch"), [*((name, 7) for name in twins.TWINS), ("d-optimal", 1)])
@pytest.mark.thorough("d-optimal-7")
def test_each_duel_is_the_twins_best_and_the_measures_are_right(name, batch, float64):
    world = world_of(batch=batch)
    log = logged(name, world, regularization=RIDGE, refit_every=1)
    x, groups, utilities = PROBLEM.arms, PROBLEM.groups, PROBLEM.arms @ PROBLEM.users[USER]
    asked = np.take_along_axis(log["arms"], log["index"], 1)
    wins = (x[asked[:, 0]] - x[asked[:, 1]]) * (1 - 2 * log["chosen"][:, None])
    assert len(held_out_of(world)) == round(0.2 * 32)
    for t in range(HORIZON):
        offered, named = log["arms"][t][log["mask"][t]], log["groups"][t][log["mask"][t]]
        assert sorted(offered) == np.flatnonzero(np.isin(groups, groups[offered])).tolist()
        assert len(set(zip(named, groups[offered], strict=True))) == len(set(groups[offered])) == 3
        assert not np.isin(groups[offered], held_out_of(world)).any()

        pairs = np.array(twins.pairs_within(offered, groups))
        theta = twins.fitted(wins[: t // batch * batch], RIDGE)
        scores = twins.TWINS[name](x[pairs[:, 0]] - x[pairs[:, 1]], wins[:t], theta, RIDGE)
        assert scores[pairs.tolist().index(sorted(asked[t]))] == pytest.approx(scores.max(), abs=1e-4)
        best = utilities[groups == groups[asked[t, 0]]].max()
        assert log["regret"][t] == pytest.approx(best - utilities[asked[t]].mean())

        measured = max((t + 1) // 3 * 3, 1) - 1  # every third round is recorded
        expected = twins.suboptimality(utilities, x @ log["estimate"][measured], groups, held_out_of(world))
        assert log["suboptimality"][t] == pytest.approx(expected)
    np.testing.assert_allclose(log["estimate"][-1], twins.fitted(wins, RIDGE), atol=0.05)


def test_a_random_duel_is_any_pair_on_offer_alike():
    log = logged("random-prompt", world_of(pool="fixed"), horizon=3000)
    pairs = twins.pairs_within(log["arms"][0][log["mask"][0]], PROBLEM.groups)
    asked, counts = np.unique(np.sort(log["arms"][0][log["index"]]), axis=0, return_counts=True)
    expected = 3000 / len(pairs)
    assert list(map(tuple, asked)) == pairs and abs(counts - expected).max() < 4 * expected**0.5


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["table with gaps", "drift"])
def test_suboptimality_follows_a_table_with_gaps_or_a_taste_that_moves(kind):
    table = PROBLEM.users @ PROBLEM.arms.T
    table[np.random.default_rng(0).random(table.shape) < 0.3] = np.nan
    world = (
        world_of(drift=900) if kind == "drift" else world_of(twins.small_prompts(users=None, utilities=table))
    )
    truth = world.at(world.init(jax.random.key(0), USER), jnp.int32(100))
    utilities = PROBLEM.arms @ np.asarray(truth.taste) if kind == "drift" else table[USER]
    for theta in np.zeros(6), PROBLEM.users[0]:  # with the first, all responses tie
        expected = twins.suboptimality(utilities, PROBLEM.arms @ theta, PROBLEM.groups, held_out_of(world))
        assert world.suboptimality(truth, lambda x, theta=theta: x @ theta) == pytest.approx(
            expected, rel=1e-5
        )
    assert np.isnan(world.suboptimality(truth, lambda x: x[:, 0] * np.nan))
    offer = world.offer(truth, world.draw(jax.random.key(1)))
    assert not np.isnan(utilities[offer.arms[offer.mask]]).any()
    assert (offer.mask.reshape(3, -1).sum(1) >= 2).all()


@pytest.mark.thorough
def test_a_network_is_measured_by_its_own_scores():
    world = world_of()
    played = jaxbandits.simulate(
        policy := make_policy("neural-ucb"), world, horizon=20, metrics=["suboptimality"]
    )
    scores = np.asarray(policy.built.predict(played.state, PROBLEM.arms))
    expected = twins.suboptimality(
        PROBLEM.arms @ PROBLEM.users[0], scores, PROBLEM.groups, held_out_of(world)
    )
    assert played.metrics["suboptimality"][-1] == pytest.approx(expected, rel=1e-5)


# From a NumPy prototype, over 96 users of one problem. Its standard errors are 4% to 6%.
PROTOTYPE = {
    "random-prompt": [0.190, 0.098, 0.047],
    "entropy": [0.261, 0.138, 0.061],
    "apo": [0.065, 0.029, 0.014],
    "d-optimal": [0.040, 0.014, 0.0060],
}


@pytest.mark.thorough
def test_the_curves_are_those_of_numpy_on_problems_drawn_anew():
    curves = jaxbandits.run("duel-prompts", users=96, seeds=1, settings={"problem_seed": range(4)}).curves
    means = curves.groupby(["policy", "round"])["suboptimality"].mean()
    for name, expected in PROTOTYPE.items():
        np.testing.assert_allclose(means[name][[100, 200, 400]], expected, rtol=3 * 0.05)
    problem = prompt_problem()
    prompts = problem.arms.reshape(2500, 4, 16)
    in_numpy = d_optimal_curves(prompts[500:], prompts[:500], problem.users, 400, 0).mean(1)
    np.testing.assert_allclose(in_numpy[[4, 9, 19]], means["d-optimal"][[100, 200, 400]], rtol=3 * 0.05)


@pytest.mark.parametrize(
    ("problem", "settings", "message"),
    [
        (dataclasses.replace(PROBLEM, groups=None), {}, "needs a problem with `groups`"),
        (PROBLEM, {"groups_per_round": 27}, "groups_per_round is 27, but the problem has only 26"),
        (PROBLEM, {"held_out": 0.01}, "held_out is 0.01, which is 0 of the 32"),
        (PROBLEM, {"held_out": 1}, "held_out must be a number between 0 and 1"),
        (PROBLEM, {"batch": 4, "delay": 2}, "delay is 2 and batch is 4"),
        (PROBLEM, {"batch": 0}, "batch must be a whole number"),
        (None, {"response_count": 1024, "prompt_count": 1000}, "1,024,000 responses"),
    ],
)
def test_a_world_that_cannot_be_played_is_refused(problem, settings, message):
    with pytest.raises(InputError, match=message):
        make_environment("duel-prompts", data=problem, **settings)
