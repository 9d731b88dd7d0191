"""The crowd, and the policies that serve it against NumPy twins. Also what is left of discount and rcdb."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.linalg import inv, norm
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.special import logsumexp
from scipy.stats import chisquare

import jaxbandits
from jaxbandits import make_policy
from jaxbandits._xla import quick_jit
from jaxbandits.engine.rollout import rollout
from jaxbandits.engine.run import Run
from jaxbandits.engine.timetable import Timetable
from jaxbandits.policies.schedules import periodic
from jaxbandits.studies.planning import plan_named
from jaxbandits.studies.running import prepare
from tests.helpers import DIMENSION, POOL, play, policy_named, users_of
from tests.reference_baselines import KAPPA, WeightedFit

USERS, HORIZON = 6, 230
FIRST_PRIOR = np.zeros(DIMENSION), np.eye(DIMENSION) / 5


def crowd(users=USERS, **settings):
    sizes = {"dimension": DIMENSION, "pool_size": POOL, "arm_count": 40, "key_term_count": 5} | settings
    return jaxbandits.make_environment("duel-crowd", users=users, **sizes)


def recorded(policy, world, horizon, metric):
    run = Run(policy, world, jnp.int32(1), jnp.int32(0), jnp.int32(horizon), (("", metric),))
    last, saved = quick_jit(lambda run: rollout(run, Timetable(policy, np.zeros(horizon, int))))(run)
    return jax.device_get((last.run_state.state, saved.rounds[""]))


@pytest.mark.thorough
def test_users_lie_around_their_clusters_and_visit_equally_often():
    world = crowd(300, dimension=10, key_term_count=12)
    tastes = np.asarray(world.init(jax.random.key(0), 0).taste).reshape(100, 3, 10)
    np.testing.assert_allclose(norm(tastes, axis=2), 1, rtol=1e-6)
    centres = tastes.mean(0)
    assert np.sqrt(((tastes - centres) ** 2).sum(2).mean()) == pytest.approx(0.2 * np.sqrt(0.9), rel=0.07)
    assert norm(centres - np.roll(centres, 1, 0), axis=1).min() > 0.5
    visitors = jax.jit(jax.vmap(world.draw))(jax.random.split(jax.random.key(1), 9000))[1]
    assert chisquare(np.bincount(visitors, minlength=300)).pvalue > 1e-3


def em_step(fits, added):
    posteriors = [(fit.theta, inv(fit.precision + fit.curvature)) for fit in fits]
    thetas, covariances = map(np.array, zip(*posteriors, FIRST_PRIOR, strict=True))
    weights = [1] * len(fits) + [added]
    spread = np.cov(thetas.T, bias=True, aweights=weights) + np.average(covariances, 0, weights)
    for fit in fits:
        fit.mean, fit.precision = np.average(thetas, 0, weights), inv(spread)
        fit.solve_quadratic()


CASES = {
    "none": ("conduel", {"sharing": "none"}),
    "hierarchical": ("conduel", {"sharing": "hierarchical"}),
    "cautious": ("conduel", {}),
    "hyperprior": ("conduel", {"sharing": "hyperprior"}),
    "literal": ("conduel", {"sharing": "hierarchical", "refit_every": 50}),
    "coldb": ("coldb", {"cut_threshold": 0.7}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.thorough("cautious")
def test_each_visitor_is_served_by_the_belief_that_numpy_has(case, float64):
    world = crowd(clusters=2, preference_scale=3)
    policy = make_policy(CASES[case][0], newton_steps=6, **CASES[case][1]).built_for(world.setup)

    def seen(moment):
        belief, shown = (
            policy.estimator.belief(moment.state_before, moment.context),
            moment.context.shown(moment.action),
        )
        visit = moment.context.offer.visit[0], shown[0] - shown[1], moment.feedback.chosen == 0
        return *visit, belief.theta, belief.whitener

    state, visits = recorded(policy, world, HORIZON, seen)
    fits, edges = [WeightedFit(DIMENSION) for _ in range(USERS)], np.full((USERS, USERS), case == "coldb")
    for t, (user, z, won, theta, whitener) in enumerate(zip(*visits, strict=True), 1):
        count, labels = connected_components(edges)
        members, prior = [fits[i] for i in np.flatnonzero(labels == labels[user])], fits[user]
        hessian = prior.precision + sum(fit.curvature for fit in members)
        moment = prior.precision @ prior.mean + sum(fit.moment for fit in members)
        np.testing.assert_allclose(theta, inv(hessian) @ moment, atol=1e-6)
        matrix = prior.precision / KAPPA + sum(fit.z.T @ fit.z for fit in members)
        np.testing.assert_allclose(inv(whitener.T @ whitener), matrix, atol=1e-4)
        fits[user].add(z, won)
        duels, thetas = np.array([len(fit.z) for fit in fits]), np.array([fit.theta for fit in fits])
        radii = 0.7 * np.sqrt((1 + np.log(1 + duels)) / (1 + duels))
        edges[user] = edges[:, user] = edges[user] & (
            norm(thetas - thetas[user], axis=1) <= radii + radii[user]
        )
        if t % 50 == 0 and case not in ("none", "coldb"):
            em_step(fits, {"hyperprior": DIMENSION, "cautious": DIMENSION * (1 + 10 / USERS)}.get(case, 0))
        for fit in fits if (t % 50 == 0 if case == "literal" else t.bit_count() == 1) else ():
            fit.refit()
    assert count > 1 and policy.estimator.diagnostics(state)["unconverged_fits"] == 0


@pytest.mark.thorough
def test_the_hyperprior_keeps_the_prior_from_collapsing_where_users_have_nothing_in_common():
    """Their tastes have the variance 0.1 in every direction. Plain EM takes the least to about 0.005."""
    world = crowd(50, clusters=50, dimension=10, key_term_count=12)
    policy = make_policy("conduel", sharing="hyperprior").built_for(world.setup)
    state, _ = recorded(policy, world, 5000, lambda moment: moment.context.round)
    assert np.linalg.eigvalsh(inv(state.precision)).min() > 0.05 and state.unconverged_fits == 0


@pytest.mark.parametrize(("users", "seeds"), [(2, 64), (5, 32), (10, 32), (50, 10)])
@pytest.mark.thorough
def test_the_default_is_never_much_worse_than_sharing_nothing(users, seeds):
    policies = {"default": "conduel", "alone": "conduel"}
    settings = {"clusters": [min(3, users - 1), users], "alone": {"sharing": "none"}}
    summary = jaxbandits.run(
        "duel-crowd", policies=policies, users=users, seeds=seeds, settings=settings
    ).summary
    regrets = summary.pivot(index="clusters", columns="policy", values="regret")
    alike, unlike = regrets["default"] / regrets["alone"]
    assert unlike < 1.1 and alike < (0.8 if users == 50 else 1.1)


def test_only_the_runs_of_a_crowd_under_the_default_are_played_again():
    """The keys are those under which version 0.3.0 stored its runs."""

    def key(study, **settings):
        return plan_named(study, policies=["conduel"], settings=settings).jobs[0].key

    assert key("duel-crowd") != key("duel-crowd", sharing="hierarchical") == "76f158c3a379cc8dc7dba7d2"
    assert key("duel-crowd", sharing="none") == "635f8bdc7a5a42ba30c9e6be"
    assert (
        key("duel-synthetic") == key("duel-synthetic", sharing="hierarchical") == "206578456a1fed18b0234b99"
    )


@pytest.mark.parametrize("name", ["conduel", "coldb"])
@pytest.mark.thorough
def test_the_gradient_through_a_crowd_matches_differences(float64, name):
    """70 visits hold an EM step, refits and two slabs of history."""
    world = crowd(3, clusters=2)

    @jax.jit
    @jax.value_and_grad
    def error(ridge):
        policy = jaxbandits.make_policy(name, regularization=ridge, newton_steps=6)
        return jaxbandits.simulate(policy, world, horizon=70).metrics["estimation_error"].mean()

    difference = (error(1.3 + 1e-6)[0] - error(1.3 - 1e-6)[0]) / 2e-6
    assert abs(difference) > 1e-3 and float(error(1.3)[1]) == pytest.approx(float(difference), rel=1e-4)


def test_a_graph_of_too_many_users_is_refused_by_whoever_would_build_it():
    world = crowd(100_000)
    with pytest.raises(jaxbandits.InputError, match="graph of 100,000 users would take about 27"):
        jax.eval_shape(lambda seed: jaxbandits.simulate("coldb", world, horizon=5, seed=seed), 0)
    with pytest.raises(jaxbandits.InputError, match="graph of 60,000 users"):
        prepare("duel-crowd", Path("unused"), "1/1", policies=["coldb"], users=60_000)


def test_a_discounted_fit_to_choices_is_scipys_weighted_optimum(float64):
    policy = policy_named("ucb-mnl", discount=0.9, newton_steps=8)
    state, (shown, masks, chosen) = recorded(
        policy,
        users_of(feedback="assortment"),
        64,
        lambda m: (m.context.shown(m.action), m.action.mask, m.feedback.chosen),
    )
    weights = 0.9 ** np.arange(63, -1, -1)

    def loss(theta):
        utilities = np.column_stack([np.where(masks, shown @ theta, -np.inf), np.zeros(64)])
        return weights @ (logsumexp(utilities, 1) - utilities[np.arange(64), chosen]) + 2.5 * theta @ theta

    np.testing.assert_allclose(state.theta, minimize(loss, np.zeros(DIMENSION), tol=1e-9).x, atol=1e-5)
    matrix = 5 * np.eye(DIMENSION) + np.einsum("t,tqi,tqj->ij", weights, shown, shown)
    np.testing.assert_allclose(inv(state.gram_whitener.T @ state.gram_whitener), matrix, atol=1e-9)


def test_a_discount_of_one_is_the_plain_policy_and_some_policies_refuse_any_other():
    assert jax.tree.structure(policy_named("voi", discount=1.0)) == jax.tree.structure(policy_named("voi"))
    for name, world in (("conduel-theory", users_of()), ("conduel", crowd())):
        with pytest.raises(jaxbandits.InputError, match="discount"):
            play(make_policy(name, discount=0.9).built_for(world.setup), world, periodic(5), 0, [0])


@pytest.mark.thorough
def test_rcdb_assumes_the_worlds_corruption():
    default, given, blind = (
        play(policy_named("rcdb", **settings), users_of(corruption=20), np.zeros(40, int), 0, [0])[0].theta
        for settings in ({}, {"assumed_corruption": 20.0}, {"assumed_corruption": 0.0})
    )
    np.testing.assert_allclose(default, given, atol=1e-5)
    assert norm(default - blind) > 0.05
