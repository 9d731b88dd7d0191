"""Reverse mode through `simulate`, against central differences in float64."""

import jax
import numpy as np
import pytest

from jaxbandits import make_environment, make_policy, simulate
from tests.helpers import POOL, small_problem
from tests.tuning.test_gradients import Softmax

POLICIES = {
    "conduel": lambda x: make_policy("conduel", regularization=x[0], feature_regularization=x[1:]),
    "conmnl": lambda x: make_policy("conmnl", regularization=x.prod()),
    "late": lambda x: make_policy("conduel", regularization=x.prod(), refit_every=3),
    "own": lambda x: Softmax(x[1:] - 1, rate=x[0]),
}


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.thorough("own")
def test_the_gradient_of_the_estimation_error_matches_differences(float64, name):
    """70 rounds hold questions, online steps, refits and more than one page."""
    study = "assortment-synthetic" if name == "conmnl" else "duel-synthetic"
    delay = 5 if name == "late" else 0
    settings = {"pool_size": POOL, "questions": 2, "period": 20, "delay": delay, "scaling": "none"}
    world = make_environment(study, data=small_problem(), **settings)

    @jax.jit
    @jax.value_and_grad
    def error(point):
        return simulate(POLICIES[name](point), world, horizon=70).metrics["estimation_error"].mean()

    point = np.random.default_rng(0).uniform(0.7, 1.5, 5)
    differences = [(error(point + step)[0] - error(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(5)]
    assert np.abs(differences).min() > 1e-4
    np.testing.assert_allclose(error(point)[1], differences, rtol=1e-4)
