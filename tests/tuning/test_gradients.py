"""Gradients of regret and of fits against central differences, and `tune`."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxbandits import InputError, Objective, Problem, fit_choices, fit_duels, pytree
from jaxbandits._xla import quick_jit
from jaxbandits.engine.history import self_contained
from jaxbandits.engine.rollout import rollout
from jaxbandits.engine.step import Run
from jaxbandits.engine.timetable import Timetable
from jaxbandits.studies.families import FAMILIES
from jaxbandits.tuning.objective import as_floats
from jaxbandits.tuning.parameters import Parameters
from tests.worlds import POOL, examples_of, small_problem

SMALL = small_problem()
PROBLEM = Problem(
    arms=SMALL.arms, key_terms=SMALL.key_terms, users=np.random.default_rng(0).normal(size=(104, 4))
)
HORIZON, STEP, TOO_LITTLE = 40, 0.25, 0.3
SETTINGS = {"pool_size": POOL, "key_term_selector": "none", "regularization": 1}


def objective(estimator, seeds, data=PROBLEM, **settings):
    sizes = {"seeds": seeds, "horizon": HORIZON, "settings": SETTINGS | settings}
    return Objective("duel-synthetic", "conduel", data=data, estimator=estimator, **sizes)


def central_difference(regret, values, key):
    """In log `key`, and an error that ignores the shared draws, so that it errs on the high side."""
    up, down = (regret.estimate({**values, key: values[key] * np.exp(side * STEP)}) for side in (1, -1))
    return (up.regret - down.regret) / (2 * STEP), np.hypot(up.regret_se, down.regret_se) / (2 * STEP)


@pytree
class HistoryHeldFixed:
    """Plays as a softened policy does, and adds up the slope in log α of each round's own expected regret."""

    policy: object
    truth: jax.Array

    def init(self, key, setup, capacity):
        return self_contained(self.policy).init(key, setup, capacity), jnp.zeros(())

    def select(self, key, state, context):
        return self.policy.select(key, state[0].state, context)

    def update(self, state, context, action, feedback):
        utilities = context.offer.features @ self.truth

        def regret(policy):
            return (
                jnp.exp(policy.log_chances(state[0].state, context, action)) @ (utilities.max() - utilities)
            ).mean()

        slope = jax.grad(regret)(self.policy).estimator.exploration * self.policy.estimator.exploration
        return self_contained(self.policy).update(state[0], context, action, feedback), state[1] + slope


@pytest.mark.parametrize(("estimator", "seeds"), [("smoothed", 20), ("score", 300)])
@pytest.mark.slow("smoothed-20")
def test_an_estimator_matches_central_differences(estimator, seeds):
    yardstick = objective(estimator, 20)
    for exploration, sign, regret in ((TOO_LITTLE, -1, objective(estimator, seeds)), (3.0, 1, yardstick)):
        values = {"exploration": exploration, "regularization": 1.0}
        estimate = regret.estimate(values)
        for key, value in values.items():
            found, error = estimate.gradient[key] * value, estimate.gradient_se[key] * value
            difference, its_error = central_difference(yardstick, values, key)
            assert abs(found - difference) < 2 * np.hypot(error, its_error)
        assert sign * estimate.gradient["exploration"] > 2 * estimate.gradient_se["exploration"]
    assert estimate.estimator == regret.estimator == estimator


def test_with_history_held_fixed_the_gradient_asks_for_less_where_more_is_better():
    settings = SETTINGS | {"exploration": TOO_LITTLE}
    job = Parameters("duel-synthetic", "conduel", data=PROBLEM, settings=settings).job
    soft, users = as_floats(job.policy.softened(0.1)), job.environment

    def slope(seed):
        user = seed % len(PROBLEM.users)
        policy = HistoryHeldFixed(soft, users.tastes.preferences[user])
        run = Run(policy, users, seed, user, jnp.int32(HORIZON))
        return rollout(run, Timetable(policy, np.zeros(HORIZON, int)))[0].run_state.state[1]

    slopes = quick_jit(jax.vmap(slope))(jnp.arange(2080))
    assert slopes.mean() > 3 * slopes.std() / len(slopes) ** 0.5


def test_no_gradient_is_nan_at_self_duels_or_zero_widths():
    arms = np.vstack([np.zeros((20, 4)), np.tile(SMALL.arms[:3], (7, 1))])
    for vectors in (arms, 0 * arms):
        regret = objective("score", 1, Problem(arms=vectors, key_terms=SMALL.key_terms, users=PROBLEM.users))
        for exploration in (0.0, 1.0):
            gradient = jax.grad(regret)({"exploration": exploration, "regularization": 1.0})
            assert np.isfinite(jax.tree.leaves(gradient)).all()


def test_the_manuals_example_descends_under_jit_and_optax():
    scope = {}
    exec(examples_of("docs/tuning.md")[0], scope)
    assert scope["parameters"]["exploration"] < 0.5


@pytest.mark.parametrize(
    ("feedback", "name"),
    [(feedback, name) for feedback, family in FAMILIES.items() for name in family.policies],
)
@pytest.mark.slow("duel-conduel")
def test_every_policy_has_a_gradient_for_each_of_its_numbers(feedback, name):
    study = {"duel": "duel", "assortment": "assortment", "reward": "unified"}[feedback] + "-synthetic"
    world = {} if feedback == "reward" else {"data": SMALL, "settings": {"pool_size": POOL}}
    regret = Objective(study, name, seeds=2, horizon=4, **world)
    gradient = jax.eval_shape(jax.grad(regret), regret.policy)
    assert jax.tree.structure(gradient) == jax.tree.structure(regret.policy)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("pool_size", "pool_size has no gradient: it is static"),
        ("newton_steps", "newton_steps has no gradient: it is static"),
        ("mix", "does not apply to the policy"),
        ("exploraton", "Did you mean 'exploration'"),
    ],
)
def test_what_has_no_gradient_is_refused(command, key, message):
    with pytest.raises(InputError, match=message):
        jax.grad(objective("smoothed", 1))({key: 9.0})
    status, _, error = command(f"tune duel-synthetic --policy conduel --param {key}")
    assert status == 2 and message in error


@pytest.mark.parametrize("kind", ["duels", "choices"])
def test_implicit_gradients_of_a_fit_match_differences(float64, kind):
    rng = np.random.default_rng(3)
    features, chosen, weights = rng.normal(size=(40, 2, 3)), rng.integers(-1, 2, 40), rng.normal(size=3)

    def loss(point):
        ridge, scaled = point[:3], features * point[3:]
        if kind == "duels":
            return weights @ fit_duels(scaled[:, 0], chosen > 0, regularization=ridge).theta
        return weights @ fit_choices(scaled, chosen, regularization=ridge).theta

    point = rng.uniform(0.5, 2, 6)
    differences = [(loss(point + step) - loss(point - step)) / 2e-5 for step in 1e-5 * np.eye(6)]
    np.testing.assert_allclose(jax.grad(loss)(point), differences, rtol=1e-4)


def test_tune_improves_a_poor_start_and_leaves_a_study_that_gives_its_figure(command):
    np.save("ok/users.npy", PROBLEM.users)
    sets = " ".join(f"--set {key}={value}" for key, value in (SETTINGS | {"exploration": 20}).items())
    line = f"tune duel-synthetic --data ok --policy conduel --param exploration --seeds 2 --horizon {HORIZON}"
    assert command(f"{line} {sets} --out tuned")[0] == 0
    best = json.loads(Path("tuned/best.json").read_text())
    assert best["parameters"]["exploration"] < 2 and best["regret"] < 0.6 * best["start_regret"]
    assert best["rounds_simulated"] == (24 * 2 * 62 + 2 * 52 * 2) * HORIZON
    assert Path("tuned/path.png").read_bytes().startswith(b"\x89PNG")
    assert command("run tuned/study.toml --out again")[0] == 0
    again = pd.read_csv("again/summary.csv").iloc[0]
    assert again["runs"] == 104 and again["regret"] == pytest.approx(best["regret"], rel=0.02)
