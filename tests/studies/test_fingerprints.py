"""A user's code is keyed by each of its own methods, and not by the engine."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits
from jaxbandits import Action
from jaxbandits.engine import rollout, step
from jaxbandits.engine.metrics import estimation_error
from jaxbandits.studies.fingerprints import program_hash
from tests.helpers import users_of

POLICY_METHODS = ["init", "select", "ask", "update", "observation", "refit", "diagnostics", "inspect"]
WORLD_METHODS = ["init", "at", "draw", "offer", "respond", "regrets", "update", "utilities", "error"]


@jaxbandits.pytree
class Complete:
    first: float = 1.0
    second: float = 2.0
    refit_every = 4

    def init(self, key, setup, capacity):
        return jnp.zeros(setup.dimension)

    def select(self, key, theta, context):
        return Action.showing([0, (context.offer.features @ theta).argmax()], "pair")

    def ask(self, key, theta, context):
        return Action.showing([0, theta.argmax()], "pair", is_question=True)

    def update(self, theta, context, action, feedback):
        return theta + self.first

    def observation(self, theta, context, action, feedback):
        return context.shown(action)[0]

    def refit(self, theta, history, count, setup):
        return history.sum(0)

    def diagnostics(self, theta):
        return {"size": theta.sum()}

    def inspect(self, theta, context):
        return {"estimate": theta}


def edited(thing, **members):
    kind = jaxbandits.pytree(type("Edited", (type(thing),), members))
    return kind(**{field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)})


def doubling(thing, name):
    """With one method that doubles the numbers of its result."""

    def doubled(leaf):
        return leaf * 2 if jnp.issubdtype(jnp.result_type(leaf), jnp.number) else leaf

    return edited(thing, **{name: lambda *x: jax.tree.map(doubled, getattr(type(thing), name)(*x))})


@pytest.fixture(scope="module")
def world():
    return edited(users_of(), update=lambda self, truth, *_: truth)


def hash_of(policy, world, error=estimation_error):
    zero = np.int32(0)
    run = step.Run(policy, world, zero, zero, zero + 9, (("error", error),), True)
    return program_hash(run, 20, has_own_world=True)


@pytest.mark.thorough
def test_an_edit_to_any_method_changes_the_hash(world):
    policy = Complete()
    hashes = [hash_of(policy, world), hash_of(edited(policy, refit_every=5), world)]
    hashes += [hash_of(doubling(policy, name), world) for name in POLICY_METHODS]
    hashes += [hash_of(policy, doubling(world, name)) for name in WORLD_METHODS]
    hashes += [hash_of(edited(policy, update=lambda self, theta, *_: theta + self.second), world)]
    hashes += [hash_of(policy, dataclasses.replace(world, fixed_offer=True))]
    hashes += [hash_of(policy, world, lambda moment: moment.estimate[0])]
    assert len(set(hashes)) == len(hashes)


def test_the_engine_has_no_part_in_it(world, monkeypatch):
    before = hash_of(Complete(), world)
    for module, name in ((step, "step"), (rollout, "step"), (rollout, "start"), (rollout, "play_chunk")):
        monkeypatch.setattr(module, name, None)
    assert hash_of(edited(Complete()), world) == before


def test_names_may_be_in_any_script(world):
    def named(name):
        return hash_of(edited(Complete(), diagnostics=lambda self, theta: {name: theta.sum()}), world)

    assert named("θ") != named("λ")
