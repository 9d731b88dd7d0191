"""What users run, against the float64 references: a study in float32, with the default fit."""

import numpy as np
import pytest

from jaxbandits.policies.schedules import periodic
from jaxbandits.studies.planning import Job
from tests import reference
from tests.helpers import ARMS, DIMENSION, POOL, play, policy_named, simulate, small_problem, users_of

QUESTIONS = periodic(150, questions=3, period=7)  # so short that the curve has every round
PRICES = np.random.default_rng(1).uniform(-0.3, 1, ARMS)


@pytest.mark.parametrize("dimension", [DIMENSION, 19, 27])
@pytest.mark.parametrize("name", ["conduel", "maxinp", "conmnl"])
@pytest.mark.thorough("conduel-27")
def test_a_study_has_the_references_regret_in_every_round(name, dimension):
    problem, policy = small_problem(dimension), policy_named(name)
    users = (
        users_of(problem, "assortment", PRICES, assortment_size=3) if name == "conmnl" else users_of(problem)
    )
    curves = simulate(Job(name, policy, users, QUESTIONS * (name != "maxinp"), users=2, seeds=2))[1]
    world = problem.arms, problem.key_terms, problem.users[1], POOL, np.asarray(users.catalogue.spanner)
    run = world, reference.Draws(seed=1, user=1), QUESTIONS
    if name == "conmnl":
        shown = play(policy, users, QUESTIONS, 1, [1])[1].action
        orders = np.where(shown.mask[0], shown.index[0], -1)
        regrets = [regret for _, regret in reference.conmnl(*run, "spanner", PRICES, orders, scheduled=True)]
    else:
        rules = ("random-farthest", "spanner") if name == "conduel" else ("farthest", None)
        regrets = [regret[0] for _, regret in reference.conduel(*run, *rules, scheduled=True)]
    np.testing.assert_allclose(curves[1, 1], np.cumsum(regrets), rtol=1e-5, atol=1e-5)
