"""The fast fit plays about as well as the literal one, however small the ridge or strong the tastes."""

import numpy as np
import pytest

import jaxbandits
from jaxbandits import Problem
from jaxbandits.data.synthetic import synthetic_problem

pytestmark = pytest.mark.thorough

STUDIES = {"conduel": "duel-synthetic", "conmnl": "assortment-synthetic"}
LITERAL = {"refit_every": 1, "newton_steps": 20}
NEVER_LEARNS = 1e12  # as a ridge


def regrets(policy, data=None, horizon=100, **settings):
    """The literal fit's time is quadratic in the horizon."""
    sizes = {"users": 16, "seeds": 1, "horizon": horizon, "data": data}
    return jaxbandits.run(STUDIES[policy], policies=[policy], settings=settings, **sizes).summary


@pytest.mark.parametrize("policy", STUDIES)
def test_the_default_fit_has_at_most_one_and_a_half_times_the_literal_regret(policy):
    grid = {"dimension": 6, "regularization": [0.001, 0.1, 10], "preference_scale": [1, 6]}
    fast, literal = regrets(policy, **grid), regrets(policy, **grid, **LITERAL)
    assert len(fast) == 6 and (fast["regret"] < 1.5 * literal["regret"]).all()
    assert not fast["unconverged_fits"].any()


@pytest.mark.parametrize(("ridge", "scale", "typical"), [(0.001, 1, 0.5), (0.1, 6, 0.3), (10, 1, 0.01)])
@pytest.mark.parametrize("policy", STUDIES)
def test_between_refits_the_estimate_stays_near_the_exact_fit(policy, ridge, scale, typical):
    """Regret is too blunt for this. Without the online step, the median is 0.8 to 1.7 standard errors."""
    world = {
        "dimension": 6,
        "arm_count": 200,
        "key_term_count": 20,
        "pool_size": 10,
        "preference_scale": scale,
    }
    table = jaxbandits.trace(STUDIES[policy], policy, horizon=250, settings=world | {"regularization": ridge})
    residuals = table.query("round > 64")["solver_residual"]
    assert residuals.notna().all() and residuals.median() < typical and residuals.max() < 1


def test_a_tiny_ridge_does_not_throw_the_estimate_away():
    grid = {"dimension": 6, "regularization": [0.001, NEVER_LEARNS]}
    tiny, never_learning = regrets("conmnl", horizon=3000, **grid)["regret"]
    assert tiny < never_learning / 4


def test_the_same_holds_with_a_feature_in_other_units():
    problem, units = synthetic_problem(dimension=6), np.array([1000, 1, 1, 1, 1, 1])
    scaled = Problem(
        arms=problem.arms * units, key_terms=problem.key_terms * units, users=problem.users / units
    )
    fast, literal, never_learning = (
        regrets("conduel", scaled, horizon=600, scaling="none", **fit)["regret"].item()
        for fit in ({}, LITERAL, {"regularization": NEVER_LEARNS})
    )
    assert fast < 1.2 * literal < never_learning / 2
