"""A user's own problem: policies see it scaled, and its utilities and revenues stay its own."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbandits
from jaxbandits import Problem
from jaxbandits.core.records import Action, Context
from jaxbandits.data.problem import unit_rows
from jaxbandits.studies.planning import plan_named
from tests.helpers import ARMS, POOL, small_problem

PLAIN = small_problem()
FACTORS, ORIGINS = np.array([0.01, 1, 70, 5000]), np.array([3, 0, -300, 2e4])
SHOP = Problem(
    arms=PLAIN.arms * FACTORS + ORIGINS,
    users=PLAIN.users / FACTORS,
    key_terms=PLAIN.key_terms * FACTORS + ORIGINS,
)


def jobs(problem, policies=("maxinp",), study="duel-synthetic", **settings):
    settings = {"pool_size": POOL} | settings if getattr(problem, "groups", None) is None else settings
    return plan_named(
        study, data=problem, policies=list(policies), seeds=1, horizon=20, settings=settings
    ).jobs


def first_round(environment, user=2):
    truth = environment.at(environment.init(jax.random.key(0), user), 1)
    return truth, environment.offer(truth, environment.draw(jax.random.key(1)))


def test_policies_see_the_same_in_any_units_and_clicks_get_a_constant():
    for one, other in zip(*(jobs(each, ["maxinp", "linucb"]) for each in (PLAIN, SHOP)), strict=True):
        seen, again = one.environment.setup.catalogue, other.environment.setup.catalogue
        np.testing.assert_allclose(
            seen.arms[:, :4], (PLAIN.arms - PLAIN.arms.mean(0)) / PLAIN.arms.std(0) / 2, 1e-5
        )
        np.testing.assert_allclose(again.arms, seen.arms, atol=1e-6)
        np.testing.assert_allclose(again.key_terms, seen.key_terms, atol=1e-6)
        np.testing.assert_array_equal(seen.arms[:, 4:], np.ones((ARMS, int(one.name == "linucb"))))


@pytest.mark.parametrize("policy", ["conduel", "logucb", "conmnl"])
@pytest.mark.thorough
def test_utilities_stay_as_they_are_also_of_a_wild_arm_and_errors_are_in_the_users_units(policy):
    arms = SHOP.arms.copy()
    arms[7, 1] = -999
    problem = Problem(arms=arms, users=SHOP.users, key_terms=SHOP.key_terms)
    study = "assortment-synthetic" if policy == "conmnl" else "duel-synthetic"
    world = jobs(problem, [policy], study, pool_size=ARMS, preference_scale=2)[0].environment
    (truth, offer), theta = first_round(world), 2 * SHOP.users[2]
    assert abs(offer.features).max() < 3
    np.testing.assert_allclose(world.utilities(truth, offer), arms[offer.arms] @ theta, rtol=1e-5, atol=1e-3)
    context = Context(world.setup, offer, 1, 0)
    places = np.array([0, np.argmax(offer.arms == 7)])
    for is_question, rows in [(False, arms[offer.arms]), (True, SHOP.key_terms)]:
        action = Action.showing(places % len(rows), "pair", is_question=is_question)
        shown = world.tastes.of_shown(truth.taste, context, action)
        np.testing.assert_allclose(shown, rows[action.index] @ theta, rtol=1e-5, atol=1e-3)
    assert world.error(truth, context, 0 * truth.taste) == pytest.approx(np.linalg.norm(theta), 1e-4)


@pytest.mark.thorough
def test_the_hours_of_flights_survive_their_days_and_float32():
    rng, days = np.random.default_rng(0), np.arange(30).repeat(6)
    hours = rng.uniform(0, 86400, len(days))
    arms = np.column_stack([1.7e9 + 86400 * 12 * days + hours, rng.normal(size=len(days))])
    world = jobs(Problem(arms=arms, users=[[1e-4, 0]], groups=days))[0].environment
    truth, offer = first_round(world, 0)
    expected = np.diff(hours[offer.arms])
    np.testing.assert_allclose(np.diff(world.utilities(truth, offer)), 1e-4 * expected, atol=1e-4)
    np.testing.assert_allclose(np.diff(offer.features[:, 0]), expected / hours.std() / 2**0.5, rtol=0.1)


def test_only_the_runs_that_scaling_changes_lose_their_keys():
    """The keys are those that release 0.3 gave, before there was scaling."""
    embedded = Problem(arms=np.vstack([np.eye(4), -np.eye(4), np.full((1, 4), 0.5)]), users=np.ones((2, 4)))
    own = Problem(arms=np.arange(36.0).reshape(9, 4) ** 2, users=np.ones((2, 4)))
    assert jobs(embedded)[0].key == jobs(embedded, scaling="standard")[0].key == "ac15d753ef2350c0a3bed186"
    assert jobs(own, scaling="none")[0].key == "ee617b32278d65867c94d58b" != jobs(own)[0].key
    unit = Problem(arms=unit_rows(PLAIN.arms), users=PLAIN.users)
    np.testing.assert_allclose(jobs(unit, ["linucb"])[0].environment.setup.catalogue.arms, unit.arms, 1e-6)


@jaxbandits.pytree
class FirstFeature:
    def init(self, key, setup, capacity):
        return ()

    def select(self, key, state, context):
        return Action.showing([context.offer.features[:, 0].argmax()], "click")

    def update(self, state, context, action, feedback):
        return state


@pytest.mark.thorough
def test_an_own_policy_and_a_made_environment_are_scaled_like_any_other():
    built_in, own = (job.environment.setup.catalogue.arms for job in jobs(SHOP, ["linucb", FirstFeature]))
    np.testing.assert_array_equal(own, built_in)
    world = jaxbandits.make_environment("duel-synthetic", data=SHOP, pool_size=POOL)
    made = plan_named("duel-synthetic", environment=world, policies=["linucb", "maxinp"], seeds=1).jobs
    np.testing.assert_array_equal(made[0].environment.setup.catalogue.arms, built_in)
    np.testing.assert_array_equal(made[1].environment.setup.catalogue.arms, built_in[:, :4])
    simulated = jax.eval_shape(lambda: jaxbandits.simulate("linucb", world, horizon=3))
    assert simulated.state.moment.shape == (5,)


ITEMS = pd.DataFrame(
    {"item": list("dcba"), "size": [1.0, 2, 4, 8], "flag": [0, 1, 1, 0], "Revenue": [4, 3, 2, 1.5]}
)
USERS = pd.DataFrame({"user": ["ann"], "intercept": [-1.5], "flag": [2.0], "size": [0.25]})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_folders_revenues_are_its_default_and_its_users_may_have_an_intercept(tmp_path, suffix):
    getattr(ITEMS, f"to_{suffix}")(tmp_path / f"items.{suffix}", index=False)
    USERS.to_csv(tmp_path / "users.csv", index=False)
    sizes = {"study": "assortment-synthetic", "policies": ["ucb-mnl"], "pool_size": 4}
    (own,), (paper,) = jobs(tmp_path, **sizes), jobs(tmp_path, **sizes, revenue="utility")
    truth, offer = first_round(own.environment, 0)
    order = np.argsort(offer.arms)
    assert offer.revenues[order].tolist() == [1.5, 2, 3, 4] and paper.environment.revenues is None
    np.testing.assert_allclose(own.environment.utilities(truth, offer)[order], [0.5, 1.5, 1, -1.25], 1e-5)
    getattr(ITEMS.drop(columns="Revenue"), f"to_{suffix}")(tmp_path / f"items.{suffix}", index=False)
    assert jobs(tmp_path, **sizes)[0].settings["revenue"] == "utility"


@pytest.mark.parametrize(("columns", "expected"), [(["item"], None), (["item", "Revenue"], [1.5, 2, 3, 4])])
def test_a_table_beside_embeddings_may_hold_the_revenues(tmp_path, columns, expected):
    ITEMS[columns].to_csv(tmp_path / "items.csv", index=False)
    np.save(tmp_path / "embeddings.npy", np.eye(4))
    np.save(tmp_path / "users.npy", np.ones((1, 4)))
    revenues = jobs(tmp_path, ["ucb-mnl"], "assortment-synthetic", pool_size=4)[0].environment.revenues
    assert (revenues if revenues is None else revenues.tolist()) == expected


def test_a_problem_matches_named_columns_and_takes_an_intercept_and_revenues():
    arms, users = ITEMS[["size", "flag"]], USERS.set_index("user")
    problem = Problem(arms=arms, users=users, key_terms=arms[["flag", "size"]], revenues=ITEMS["Revenue"])
    assert (problem.arms @ problem.users[0]).tolist() == [-1.25, 1, 1.5, 0.5]
    np.testing.assert_array_equal(problem.key_terms, problem.arms)
    (job,) = jobs(problem, ["ucb-mnl"], "assortment-synthetic", pool_size=4)
    assert job.environment.revenues.tolist() == [4, 3, 2, 1.5]
    with pytest.raises(jaxbandits.InputError, match=r"users has the columns \['flag', 'weight'\]"):
        Problem(arms=arms, users=users.rename(columns={"size": "weight"}))
