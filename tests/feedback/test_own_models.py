"""A user's own kind of feedback, with the built-in fit, yardsticks and effects."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

import jaxbandits
from jaxbandits import Feedback, FeedbackModel, InputError, pytree
from jaxbandits.numerics.gram import root_of
from jaxbandits.studies.planning import plan_named
from tests.helpers import users_of

TASTE = np.array([1.0, -1.0, 0.5])


@pytree
class Silent(FeedbackModel):
    kind, slots = "veto", 3

    def draw(self, key, utilities, mask):
        return Feedback(jax.random.categorical(key, -utilities))


@pytree
class Vetoes(Silent):
    """Users name the worst of three."""

    def log_likelihood(self, utilities, mask, feedback):
        return jax.nn.log_softmax(-utilities)[feedback.chosen]


@pytree
class Shifted(Vetoes):
    by: int = jaxbandits.static(default=1)

    def corrupt(self, key, utilities, mask, feedback):
        return Feedback((feedback.chosen + self.by) % 3)


def world_of(feedback, **settings):
    def utility(user, round, features):
        return features @ TASTE

    return jaxbandits.utility_environment(
        utility, lambda key, round: jax.random.normal(key, (8, 3)), feedback=feedback, **settings
    )


@pytest.mark.thorough
def test_the_built_in_fit_maximises_its_likelihood_and_the_adversary_reaches_it():
    metrics = {"chosen": lambda moment: moment.feedback.chosen}
    world = world_of(Shifted(), corruption=4)
    played = jaxbandits.simulate("greedy", world, horizon=64, metrics=metrics)
    shown, chosen = np.asarray(played.state.history.features[:64], float), played.metrics["chosen"]

    def loss(theta):
        return 10 * theta @ theta / 2 - log_softmax(-shown @ theta, 1)[np.arange(64), chosen].sum()

    np.testing.assert_allclose(played.state.state.theta, minimize(loss, np.zeros(3)).x, atol=1e-3)
    np.testing.assert_array_equal(played.state.history.feedback.chosen[:64], chosen)
    assert played.regret[32:].mean() < 0.5 * played.regret[:4].mean()


@pytest.mark.thorough
def test_the_yardsticks_and_the_ranking_policies_play_it():
    policies = ["oracle", "ucb-pl", "ts-pl", "uniform"]
    results = jaxbandits.run("duel-synthetic", environment=world_of(Vetoes()), policies=policies, horizon=150)
    regret = results.summary.set_index("policy")["regret"]
    assert regret["oracle"] == 0 < regret["ucb-pl"] < regret["uniform"] / 3 > regret["ts-pl"]


@pytest.mark.thorough
def test_an_edit_to_the_adversary_plays_the_runs_again():
    def key(by):
        world = world_of(Shifted(by), corruption=4)
        return plan_named("ranking-synthetic", environment=world, policies=["uniform"]).jobs[0].key

    assert key(1) != key(2)


@pytest.mark.parametrize(
    ("feedback", "settings", "message"),
    [
        (Vetoes(), {"corruption": 3}, "has no `corrupt`, so the setting `corruption` cannot reach"),
        (Silent(), {}, "has no `log_likelihood`, so no built-in policy can learn"),
        (Vetoes, {}, "must be an instance"),
        (type("Bare", (FeedbackModel,), {})(), {}, "Put `@jaxbandits.pytree` on the class Bare"),
        (pytree(type("Nameless", (FeedbackModel,), {}))(), {}, "Nameless needs a `kind`"),
    ],
)
def test_what_a_model_lacks_is_named(feedback, settings, message):
    with pytest.raises(InputError, match=message):
        jaxbandits.simulate("greedy", world_of(feedback, **settings), horizon=5)


@pytree
class Timed(type(users_of())):
    def respond(self, *arguments):
        return dataclasses.replace(super().respond(*arguments), detail={"seconds": jnp.ones(2)})


@pytree
class Stopwatch:
    refit_every = 5

    def init(self, key, setup, capacity):
        return jnp.zeros(())

    def select(self, key, state, context):
        return jaxbandits.Action.showing([0, 1], "pair")

    def update(self, state, context, action, feedback):
        return state

    def observation(self, state, context, action, feedback):
        return feedback.detail["seconds"]

    def refit(self, state, history, count, setup):
        return history.sum()

    def diagnostics(self, state):
        return {"waited": state}


def test_a_history_may_hold_the_detail_of_a_worlds_answers():
    world = Timed(**vars(users_of()))
    assert jaxbandits.simulate(Stopwatch(), world, horizon=10).state == 20


@pytest.mark.thorough
def test_run_and_trace_take_such_a_history_too():
    how = {"environment": Timed(**vars(users_of())), "horizon": 10}
    runs = jaxbandits.run("duel-synthetic", policies=[Stopwatch()], seeds=1, **how).runs
    assert runs["waited"].eq(20).all() and len(jaxbandits.trace("duel-synthetic", Stopwatch(), **how)) == 10


@pytest.mark.parametrize("rank", [0, 2, 5])
def test_a_singular_hessian_has_a_root(rank):
    factor = np.random.default_rng(rank).normal(size=(rank, 5)).astype(np.float32)
    root = jax.jit(root_of)(factor.T @ factor)
    np.testing.assert_allclose(root.T @ root, factor.T @ factor, atol=1e-4)
