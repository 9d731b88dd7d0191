"""Nothing of a user's silently replaces something else, and no mistake in it passes."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits
from jaxbandits import Action, Context, Feedback, InputError, Offer, make_policy, simulate, static
from tests.studies.user_things import POOL, Leader, built_in_world, leader_with, problem, regrets, run, shop


def counting(name, count=1.0):
    return leader_with(diagnostics=lambda self, theta: {name: jnp.asarray(count)})


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["regret", "weak_regret", "regret_se", "seed", "runs"])
def test_a_diagnostic_cannot_take_another_columns_name(name):
    for call in (jaxbandits.check_policy, lambda policy: run([policy])):
        with pytest.raises(InputError, match=f"'{name}' cannot name a diagnostic"):
            call(counting(name))


def with_regret(name):
    return shop(regrets=lambda self, theta, context, action: {"regret": theta[0] ** 2, name: theta[1] ** 2})


def one(moment):
    return 1.0


def first_two(key, belief, context):
    return Action.showing([0, 1], "pair")


def twin_of(function):
    twin = partial(function)
    twin.__name__ = function.__name__
    return twin


REFUSALS = {
    "diagnostic and metric": (lambda: run([counting("one")], metrics=[one]), "cannot name a diagnostic"),
    "diagnostic and regret": (lambda: run([counting("cost")], with_regret("cost")), "cannot name a diag"),
    "diagnostic of several numbers": (lambda: run([counting("pulls", [1, 2])]), "must be one number"),
    "regret and column": (lambda: run([Leader], with_regret("seed")), "'seed' cannot name a regret"),
    "metric and regret": (lambda: run([Leader], with_regret("one"), metrics=[one]), "cannot name a metric"),
    "metric and regret in simulate": (
        lambda: simulate(Leader(), with_regret("one"), horizon=3, metrics=[one]),
        "cannot name a metric",
    ),
    "two metrics": (lambda: run([Leader], metrics=[one, twin_of(one)]), "Two of your own are named 'one'"),
    "two parts": (
        lambda: run(
            ["conduel", "maxinp"],
            settings={"conduel": {"arm_rule": first_two}, "maxinp": {"arm_rule": twin_of(first_two)}},
        ),
        "Two of your own are named 'first_two'",
    ),
    "setting and built-in objects": (
        lambda: run(
            {"low": make_policy("conduel", exploration=0.1), "high": make_policy("conduel", exploration=9.0)},
            settings={"exploration": 0.7},
        ),
        "exploration is set to 0.7, but 'low' was made with",
    ),
    "setting and own objects": (
        lambda: run({"low": Leader(0.1), "high": Leader(9.0)}, settings={"learning_rate": 0.7}),
        "learning_rate is set to 0.7, but 'low' was made with",
    ),
    "label's setting and its object": (
        lambda: run({"low": partial(Leader, learning_rate=0.1)}, settings={"low": {"learning_rate": 0.7}}),
        "learning_rate is set to 0.7",
    ),
    "schedule and environment": (
        lambda: run([Leader], shop(key_terms=problem().key_terms), {"schedule": "linear", "rate": 0.5}),
        "rate names a setting of the schedule and a parameter",
    ),
    "misspelt observation": (
        lambda: run([leader_with(refit_every=2, refit=one, observations=one)]),
        "has no `observation`",
    ),
    "misspelt refit": (
        lambda: jaxbandits.check_policy(leader_with(refit_every=2, re_fit=one, observation=one)),
        "has no `refit`",
    ),
    "traced refit_every": (
        lambda: run([refitting(__annotations__={"refit_every": int}, refit_every=4)]),
        "refit_every must be a static whole number",
    ),
    "refit that changes the state": (
        lambda: run([refitting(refit=lambda self, theta, rows, count, setup: rows)]),
        r"`refit` changed state from float32\[3\]",
    ),
    "update that changes the truth's shape": (
        lambda: jaxbandits.check_environment(shop(update=lambda self, theta, *_: theta[:2])),
        r"`update` changed truth from float32\[3\] to float32\[2\]",
    ),
    "update that changes the truth's type": (
        lambda: jaxbandits.check_environment(shop(update=lambda self, theta, *_: theta > 0)),
        r"to bool\[3\]",
    ),
    "update that returns nothing": (
        lambda: jaxbandits.check_environment(shop(update=lambda *_: None)),
        "changed the truth's structure",
    ),
    "resemblance in run": (
        lambda: run(["voi"], data=problem(25), settings={"resemblance": 0.9}),
        "resemblance is 0.9, but with 25 features",
    ),
    "resemblance of an object": (
        lambda: run([make_policy("voi", resemblance=0.6)], data=problem(25)),
        "resemblance is 0.6",
    ),
    "resemblance in simulate": (
        lambda: simulate(make_policy("voi", resemblance=0.9), built_in_world(25), horizon=3),
        "resemblance is 0.9",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_clash_or_a_mistake_is_refused_by_name(case):
    call, message = REFUSALS[case]
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    "policy", [make_policy("voi"), make_policy("voi", resemblance=0)], ids=["unset", "zero"]
)
@pytest.mark.thorough
def test_a_resemblance_that_nobody_set_or_that_is_zero_passes_with_many_features(policy):
    world = built_in_world(25)
    jaxbandits.Objective("duel-synthetic", policy, environment=world, horizon=3)
    assert jax.eval_shape(lambda policy: simulate(policy, world, horizon=3), policy).regret.shape == (3,)


@pytest.mark.thorough
def test_what_an_object_was_given_wins_and_its_defaults_give_way():
    default = make_policy("conucb").numbers["exploration"]
    policies = {
        "given": make_policy("conucb", exploration=9.0),
        "default given": make_policy("conucb", exploration=str(default)),
        "not given": make_policy("conucb"),
    }
    jobs = run(policies, settings={"exploration": 0.7}).manifest["jobs"]
    expected = [9, default, 0.7]
    assert [job["settings"]["exploration"] for job in jobs] == expected


@pytest.mark.thorough
def test_a_grid_sweeps_the_field_of_an_own_object():
    assert run([Leader(2.0)], settings={"learning_rate": [0, 1]}).summary["learning_rate"].tolist() == [0, 1]


@pytest.mark.thorough
def test_a_name_does_not_replace_an_object_of_that_name():
    jobs = run([make_policy("conucb", exploration=9.0), "conucb"]).manifest["jobs"]
    assert [(job["policy"], job["settings"]["exploration"] == 9) for job in jobs] == [
        ("conucb 2", True),
        ("conucb", False),
    ]


@pytest.mark.thorough
def test_an_environments_parameters_may_be_named_like_built_in_settings():
    summary = run([Leader], shop(), {"rate": [1, 3], "noise": [0.1, 50]}).summary
    found = summary.set_index(["rate", "noise"])["regret"]
    assert found[3].tolist() == pytest.approx((3 * found[1]).tolist(), 1e-5)
    assert [found[1, 50]] == pytest.approx(regrets([Leader], dataclasses.replace(shop(), noise=50.0)))
    assert found[1, 0.1] < found[1, 50]


@pytest.mark.thorough
def test_the_studys_schedule_does_not_reach_an_environments_period():
    def world(period=3):
        return dataclasses.replace(shop(), rate=float(period))

    (plain,) = regrets([Leader], shop())
    assert regrets([Leader], world) == [pytest.approx(3 * plain, 1e-5)]
    assert regrets([Leader], world, {"period": 5}) == [pytest.approx(5 * plain, 1e-5)]


def refitting(**members):
    """Its estimate is the mean of the winners, as of the last refit."""
    abilities = {
        "__annotations__": {"refit_every": int},
        "refit_every": static(default=4),
        "ask": None,
        "update": lambda self, theta, *_: theta,
        "observation": lambda self, theta, context, action, feedback: context.shown(action)[feedback.chosen],
        "refit": lambda self, theta, winners, count, setup: winners.sum(0) / count,
    }
    return leader_with(**abilities | members)


def test_an_own_policy_refits_on_its_history():
    metrics = {"winner": lambda moment: moment.context.shown(moment.action)[moment.feedback.chosen, 0]}
    played = simulate(refitting()(), shop(), horizon=10, metrics=metrics)
    assert played.state[0] == pytest.approx(float(played.metrics["winner"][:8].mean()), abs=1e-6)


def test_a_policy_that_is_stepped_past_its_capacity_turns_nan():
    policy, setup, key = make_policy("greedy"), shop().setup, jax.random.key(0)

    def step(state, t):
        context = Context(setup, Offer(None, setup.catalogue.arms[:POOL]), t + 1, t)
        state = policy.update(state, context, Action.showing([0, 1], "pair"), Feedback(t % 2))
        return state, policy.inspect(state, context)["estimate"]

    _, estimates = jax.lax.scan(step, policy.init(key, setup, 10), jnp.arange(300))
    assert np.isfinite(estimates[:10]).all() and np.isnan(estimates[10:]).all()
