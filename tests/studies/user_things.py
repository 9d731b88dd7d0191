"""Small policies and worlds as a user would write them, with the public names only."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandits
from jaxbandits import Action, Feedback, Offer, Problem, pytree, static

POOL, HORIZON = 7, 20
WORLD = {"pool_size": POOL, "questions": 2, "period": 6}


def problem(dimension=3, seed=0):
    rng = np.random.default_rng(seed)
    arms, users, key_terms = (rng.normal(size=(n, dimension)) / dimension**0.5 for n in (41, 2, 31))
    return Problem(arms=arms, users=users, key_terms=key_terms)


def built_in_world(dimension=3, **settings):
    return jaxbandits.make_environment("duel-synthetic", data=problem(dimension), **WORLD | settings)


def run(policies, environment=None, settings=None, **options):
    """One seed of a short duel study, in a small problem unless there is an environment."""
    if environment is None:
        options, settings = {"data": problem()} | options, WORLD | (settings or {})
    options = {"seeds": 1, "horizon": HORIZON, "progress": False} | options
    return jaxbandits.run(
        "duel-synthetic", policies=policies, environment=environment, settings=settings, **options
    )


def regrets(*arguments, **options):
    return run(*arguments, **options).summary["regret"].tolist()


@pytree
class Leader:
    """Plays the best arm against one at random."""

    learning_rate: float = 1.0

    def init(self, key, setup, capacity):
        return jnp.zeros(setup.dimension)

    def select(self, key, theta, context):
        return Action.showing([jnp.argmax(context.offer.features @ theta), context.round % POOL], "pair")

    def ask(self, key, theta, context):
        return Action.showing([0, 1 + context.step % 5], "pair", is_question=True)

    def update(self, theta, context, action, feedback):
        first, second = context.shown(action)
        surprise = (feedback.chosen == 0) - jax.nn.sigmoid((first - second) @ theta)
        return theta + self.learning_rate * surprise * (first - second)

    def inspect(self, theta, context):
        return {"estimate": theta}


def leader_with(**members):
    return pytree(type("Altered", (Leader,), members))


@pytree
class Shop:
    """Offers rows of its setup's arms, without saying which."""

    setup: object
    noise: float = 1.0
    rate: float = 1.0

    def init(self, key, user):
        return jnp.linspace(-1, 2, self.setup.dimension)

    def draw(self, key):
        return jax.random.randint(key, (POOL,), 0, len(self.setup.catalogue.arms))

    def offer(self, theta, rows):
        return Offer(None, self.setup.catalogue.arms[rows])

    def respond(self, key, theta, context, action):
        noisy = context.shown(action) @ theta + self.noise * jax.random.gumbel(key, (2,))
        return Feedback(jnp.argmax(noisy))

    def regrets(self, theta, context, action):
        utilities = context.offer.features @ theta
        return {"regret": self.rate * (utilities.max() - utilities[action.index].mean())}


def shop(scale=1.0, dimension=3, key_terms=None, **members):
    arms = scale * problem(dimension).arms
    setup = jaxbandits.make_setup(
        arms, kind="pair", set_size=2, pool_size=POOL, has_ids=False, key_terms=key_terms
    )
    return (pytree(type("Altered", (Shop,), members)) if members else Shop)(setup)


@pytree
class Wrapper:
    """A built-in world whose features reach the policy times `sign`."""

    inner: object
    sign: float = 1.0
    users: int = static(default=2)

    @property
    def setup(self):
        return self.inner.setup

    def _signed(self, offer):
        return dataclasses.replace(offer, features=self.sign * offer.features)

    def init(self, key, user):
        return self.inner.init(key, user)

    def at(self, truth, round):
        return self.inner.at(truth, round)

    def draw(self, key):
        return self.inner.draw(key)

    def offer(self, truth, draw):
        return self._signed(self.inner.offer(truth, draw))

    def respond(self, key, truth, context, action):
        context = dataclasses.replace(context, offer=self._signed(context.offer))
        return self.inner.respond(key, truth, context, action)

    def regrets(self, truth, context, action):
        context = dataclasses.replace(context, offer=self._signed(context.offer))
        return self.inner.regrets(truth, context, action)


@pytree
class Embedded(Leader):
    """Values an arm by its row in a large table."""

    table: object = None

    def select(self, key, theta, context):
        return Action.showing(jax.lax.top_k(self.table[context.offer.arms].sum(1), 2)[1], "pair")
