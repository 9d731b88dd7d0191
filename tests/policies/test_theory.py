import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

from jaxbandits.core.records import Context, Offer
from jaxbandits.data.synthetic import synthetic_problem
from jaxbandits.engine.history import placeholder_context
from jaxbandits.policies.assortment.conmnl_theory import least_curvature
from jaxbandits.policies.duel.conduel_theory import IndependentSpannerKeyTerms
from jaxbandits.policies.schedules import periodic
from tests import reference
from tests.helpers import play, policy_named, users_of


def belief_at(policy, users, round, step, state=None):
    context = Context(
        users.setup, Offer(jnp.arange(1), users.catalogue.arms[:1]), jnp.array(round), jnp.array(step)
    )
    return policy.estimator.belief(policy.init(None, users.setup, 1) if state is None else state, context)


def test_radii_have_the_known_sizes():
    problem = synthetic_problem(1, arm_count=60, key_term_count=30)
    duels, choices = users_of(problem), users_of(problem, "assortment")
    conduel = policy_named("conduel-theory", regularization=1.0)
    assert belief_at(conduel, duels, 1, 0).radius == pytest.approx(59, abs=0.5)
    assert belief_at(conduel, duels, 5000, 5999).radius == pytest.approx(94, abs=0.5)
    # With κ₂ = 1/25, its value at θ = 0, the radius would be 139.
    radius = belief_at(policy_named("conmnl-theory"), choices, 2000, 2199).radius
    assert radius == pytest.approx(139 / 25 / reference.least_curvature(4, 1), rel=0.005)


@pytest.mark.parametrize(("size", "bound"), [(1, 1), (2, 0.3), (4, 1), (3, 4)])
def test_kappa_is_the_minimum_of_assumption_3(size, bound):
    assert least_curvature(size, bound) == pytest.approx(reference.least_curvature(size, bound), rel=1e-4)


def test_the_two_key_terms_are_drawn_independently():
    setup = users_of().setup
    spanner, context = np.asarray(setup.catalogue.spanner), placeholder_context(setup)
    keys = jax.random.split(jax.random.key(0), 4000)
    pairs = jax.jit(jax.vmap(lambda key: IndependentSpannerKeyTerms()(key, None, context)))(keys)
    drawn, counts = np.unique(pairs, axis=0, return_counts=True)
    assert drawn.tolist() == sorted(map(list, itertools.product(spanner, repeat=2)))
    assert chisquare(counts).pvalue > 0.001


@pytest.mark.thorough
def test_the_confidence_set_covers_the_truth():
    problem = synthetic_problem(64, dimension=3, arm_count=30, key_term_count=11)
    users = users_of(problem, pool_size=6)
    policy = policy_named("conduel-theory")
    states, _ = play(policy, users, periodic(1500), 0, np.arange(64))
    beliefs = jax.vmap(lambda state: belief_at(policy, users, 1501, 1800, state))(states)
    errors = np.linalg.norm(
        np.linalg.solve(beliefs.whitener, (beliefs.theta - problem.users[:64])[..., None]), axis=1
    )
    assert np.linalg.norm(beliefs.theta, axis=1).max() <= 1 + 1e-5
    assert np.linalg.norm(states.fit.theta, axis=1).max() > 1.01  # so the projection had work to do
    # The proof's radius is loose enough to cover θ = 0 too, so ask for a sixth of it.
    assert errors.max() < beliefs.radius.min() / 6
