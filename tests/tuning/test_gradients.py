"""Gradients against enumeration and central differences."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, softmax

import jaxbandits
from jaxbandits import Action, InputError, Objective, Problem, fit_choices, fit_duels, pytree
from jaxbandits.core.protocols import asker
from jaxbandits.engine.gradients import advantages
from jaxbandits.policies.duel.conduel import conduel
from jaxbandits.studies.families import FAMILIES
from tests.helpers import POOL, examples_of, small_problem
from tests.matrix.test_policies import WITH_WINNER

SMALL = small_problem()
PROBLEM = Problem(
    arms=SMALL.arms, key_terms=SMALL.key_terms, users=np.random.default_rng(0).normal(size=(104, 4))
)
HORIZON, STEP, TOO_LITTLE = 40, 0.25, 0.3
SETTINGS = {"pool_size": POOL, "key_term_selector": "none", "regularization": 1}


def objective(estimator, seeds, data=PROBLEM, **settings):
    sizes = {"seeds": seeds, "horizon": HORIZON, "settings": SETTINGS | settings}
    return Objective("duel-synthetic", "conduel", data=data, estimator=estimator, **sizes)


def softened_conduel(exploration=1.0):
    policy = conduel(exploration=exploration, regularization=1.0)
    return dataclasses.replace(policy, key_term_selector=None).softened(0.1)


def central_difference(exploration, is_softened):
    """In log α, by `run`, with the error of the paired difference."""
    settings = {"pool_size": POOL} if is_softened else SETTINGS
    settings = settings | {"exploration": exploration * np.exp([-STEP, STEP])}
    sizes = {"seeds": 100, "horizon": HORIZON, "settings": settings, "progress": False}
    policy = softened_conduel if is_softened else "conduel"
    runs = jaxbandits.run("duel-synthetic", data=PROBLEM, policies=[policy], **sizes).runs
    regrets = runs.pivot(index=["seed", "user"], columns="exploration", values="regret")
    slopes = (regrets.iloc[:, 1] - regrets.iloc[:, 0]) / (2 * STEP)
    return slopes.mean(), slopes.sem()


@pytest.mark.parametrize(("estimator", "seeds"), [("smoothed", 100), ("score", 300)])
@pytest.mark.slow("smoothed-100")
def test_an_estimator_matches_central_differences(estimator, seeds):
    """With too little exploration, a gradient that ignores what exploring teaches has the wrong sign."""
    regret = objective(estimator, seeds, exploration=TOO_LITTLE)
    for exploration, sign in ((TOO_LITTLE, -1), (2.0, 1)):
        estimate = regret.estimate({"exploration": exploration})
        found, error = (x["exploration"] * exploration for x in (estimate.gradient, estimate.gradient_se))
        difference, its_error = central_difference(exploration, is_softened=estimator == "score")
        tolerance = 3 * np.hypot(error, its_error) + 0.05 * abs(difference)
        assert abs(found - difference) < tolerance < sign * difference * (0.3 if sign > 0 else 1)
    assert estimate.estimator == regret.estimator == estimator


ARMS, KEY_TERMS, TASTE = np.array([[1.0, 0], [0, 1]]), np.array([[2.0, 0], [0, -0.5]]), np.array([1.5, -1])


@pytree
class Softmax:
    """`rate` acts only through the state, and `curiosity` only through the questions."""

    start: jax.Array
    rate: float = 3.0
    curiosity: float = 0.5

    def init(self, key, setup, capacity):
        return self.start

    def logits(self, theta, context, is_question):
        return self.curiosity * jnp.array([1, -1]) if is_question else context.offer.features @ theta

    def select(self, key, theta, context):
        return Action.showing([jax.random.categorical(key, self.logits(theta, context, False))], "click")

    def ask(self, key, theta, context):
        key_term = jax.random.categorical(key, self.logits(theta, context, True))
        return Action.showing([key_term], "click", is_question=True)

    def log_prob(self, theta, context, action):
        return jax.nn.log_softmax(self.logits(theta, context, action.is_question))[action.index[0]]

    def update(self, theta, context, action, feedback):
        return theta + self.rate * ((feedback.chosen == 0) - 0.5) * context.shown(action)[0]

    def inspect(self, theta, context):
        return {"estimate": theta}


def squared_error(moment):
    return ((moment.estimate - TASTE) ** 2).sum()


def enumerated(theta, rate, curiosity, metric, steps=4):
    """The expectation over all histories of two rounds, each of which opens with a question."""
    if not steps:
        return ((theta - TASTE) ** 2).sum() if metric is squared_error else 0
    is_question, total = steps % 2 == 0, 0
    rows, logits = (KEY_TERMS, curiosity * np.array([1, -1])) if is_question else (ARMS, ARMS @ theta)
    for row, chance in zip(rows, softmax(logits), strict=True):
        total += chance * (TASTE.max() - row @ TASTE) * (metric == "regret" and not is_question)
        for sign in (1, -1):
            later = enumerated(theta + rate * sign / 2 * row, rate, curiosity, metric, steps - 1)
            total += chance * expit(sign * row @ TASTE) * later
    return total


@pytest.mark.parametrize("metric", ["regret", squared_error])
@pytest.mark.thorough("regret")
def test_the_score_of_an_own_policy_matches_enumeration(metric):
    world = jaxbandits.utility_environment(
        lambda user, round, features: features @ TASTE,
        lambda key, round: ARMS,
        users=160,
        key_terms=KEY_TERMS,
        questions=1,
        period=1,
    )
    point = np.array([-0.3, 0.2, 1.5, 0.5])
    sizes = {"seeds": 300, "horizon": 2, "metric": metric, "estimator": "score"}
    regret = Objective("duel-synthetic", Softmax(jnp.zeros(2)), environment=world, **sizes)
    estimate = regret.estimate({"start": point[:2], "rate": point[2], "curiosity": point[3]})

    def exact(point):
        return enumerated(point[:2], *point[2:], metric)

    slopes = np.array([(exact(point + step) - exact(point - step)) / 2e-6 for step in 1e-6 * np.eye(4)])
    found, errors = (
        np.hstack([x["start"], x["rate"], x["curiosity"]]) for x in (estimate.gradient, estimate.gradient_se)
    )
    assert (abs(found - slopes) < 3.5 * errors).all() and (10 * errors < abs(slopes)).all()
    assert abs(estimate.regret - exact(point)) < 3.5 * estimate.regret_se


def test_a_runs_baseline_ignores_its_future_and_the_padding_and_explains_what_the_past_foretells():
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 2, (30, 1)) + 0.1 * rng.normal(size=(30, 20))
    is_real, changed = (np.arange(30) < 25) * 1.0, values.copy()
    changed[0, 10:] += 1
    changed[25:] = 7
    found, after = (advantages(jnp.asarray(x), is_real, adds_up=True) for x in (values, changed))
    np.testing.assert_allclose(after[0, :11] - found[0, :11], 10, rtol=1e-4)
    assert not found[25:].any() and found[:25, 10].std() < 0.2 * values[:25, 10:].sum(1).std()


def test_score_refuses_a_policy_that_reports_no_chances():
    for name in ("voi", "uniform"):
        with pytest.raises(InputError, match="Use the estimator 'smoothed'"):
            Objective("duel-synthetic", name, data=SMALL, settings={"pool_size": POOL}, estimator="score")


@pytest.mark.thorough
def test_no_gradient_is_nan_at_self_duels_or_zero_widths():
    arms = np.vstack([np.zeros((20, 4)), np.tile(SMALL.arms[:3], (7, 1))])
    for vectors in (arms, 0 * arms):
        regret = objective("score", 1, Problem(arms=vectors, key_terms=SMALL.key_terms, users=PROBLEM.users))
        for exploration in (0.0, 1.0):
            gradient = jax.grad(regret)({"exploration": exploration, "regularization": 1.0})
            assert np.isfinite(jax.tree.leaves(gradient)).all()


@pytest.mark.thorough
def test_the_manuals_example_descends_under_jit_and_optax():
    scope = {}
    exec(examples_of("docs/tuning.md")[0], scope)
    assert scope["parameters"]["exploration"] < 0.5


# These policies' regret responds little within 30 rounds, so they get more seeds, and some another start.
STARTS = {name: {} for name in ("rconucb-posneg", "rconucb-diff", "conucb", "maxmin-lcb", "short")}
STARTS |= {"conduel-theory": {"exploration": 0.02}, "conmnl-theory": {"exploration": 1.25e-4}}
STARTS |= {"logucb": {"exploration": 5}, "greedy": {"regularization": 0.1}}
STARTS |= {"d-ts": {}, "self-sparring": {"duel_weight": 0.1}}


@pytest.mark.parametrize(
    ("feedback", "name"),
    [(feedback, name) for feedback, family in FAMILIES.items() for name in family.policies],
)
@pytest.mark.thorough
def test_every_policy_has_a_gradient_for_each_of_its_numbers(feedback, name):
    studies = {"reward": "unified-synthetic", "matrix": "duel-matrix", "prompts": "duel-prompts"}
    study = studies.get(feedback, f"{feedback}-synthetic")
    world = {"data": PROBLEM, "settings": {"pool_size": POOL, "questions": 1, "period": 5}, "seeds": 40}
    if feedback == "reward":
        world = {"users": 3, "settings": {"item_count": 5, "dimension": 2}, "seeds": 2000}
    elif feedback == "matrix":
        world = {"data": Problem(preferences=WITH_WINNER), "settings": {}, "seeds": 800}
    elif feedback == "prompts":  # the ridge hardly moves the suboptimality, nor a random duel's regret
        settings = {"prompt_count": 50, "dimension": 3, "groups_per_round": 2}
        world = {"users": 32, "settings": settings, "seeds": 40, "metric": "estimation_error"}
    elif not asker(FAMILIES[feedback].policies[name]()):
        world["settings"] = {"pool_size": POOL}
    if name in STARTS:
        world |= {"settings": world["settings"] | STARTS[name], "seeds": 5 * world["seeds"]}
    horizon = 200 if name == "vacdb" else 30  # until about round 100 it only explores, whatever its numbers
    horizon = 300 if feedback == "matrix" else horizon  # these learn each pair apart
    regret = Objective(study, name, horizon=horizon, smoothing=0.2, **world)
    leaves, structure = jax.tree.flatten(regret.policy)
    estimate = regret.estimate(regret.policy)
    assert estimate.regret > 0 or name == "oracle"
    assert jax.tree.structure(jax.grad(regret)(regret.policy)) == structure

    def scaled(place, factor):
        """On other seeds than the estimate's."""
        moved = [leaf * factor if index == place else leaf for index, leaf in enumerate(leaves)]
        return regret(jax.tree.unflatten(structure, moved), 1)

    # All are slopes in a number's logarithm.
    places = [place for place, leaf in enumerate(leaves) if leaf.dtype.kind == "f" and leaf != 0]
    found, errors = (
        np.array([jax.tree.leaves(tree)[place] * leaves[place] for place in places])
        for tree in (estimate.gradient, estimate.gradient_se)
    )
    slopes = np.array([(scaled(place, np.exp(0.2)) - scaled(place, np.exp(-0.2))) / 0.4 for place in places])
    tolerances = 4.5 * abs(errors) + 0.2 * abs(slopes)
    assert (abs(found - slopes) <= tolerances).all()
    assert (abs(slopes) > tolerances).any() or not places, "a gradient of zero would pass"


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
@pytest.mark.thorough("choices")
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
