"""Mistakes in a user's code that JAX would play without a word."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits
from jaxbandits import Action, InputError, pytree
from jaxbandits.core.protocols import kept_settings
from jaxbandits.studies.planning import plan_named
from tests.helpers import POOL, small_problem

SMALL = {"data": small_problem(), "settings": {"pool_size": POOL}, "horizon": 20}
GENERATOR = np.random.default_rng(0)


@pytree
class Plain:
    def init(self, key, setup, capacity):
        return ()

    def select(self, key, state, context):
        return Action.showing([0, 1], "pair")

    def update(self, state, context, action, feedback):
        return state


def having(base=Plain, **methods):
    return pytree(type("Mine", (base,), methods))


def showing(positions):
    return having(select=lambda self, key, state, context: Action.showing(positions(context), "pair"))


def noisy_scores(context):
    scores = context.offer.features @ GENERATOR.normal(size=context.setup.dimension)
    return jnp.argsort(scores)[:2]


def inside_a_loop(context):
    return jax.lax.fori_loop(0, 2, lambda _, pair: (pair + GENERATOR.integers(10**6)) % POOL, jnp.arange(2))


@pytest.mark.parametrize("positions", [lambda _: GENERATOR.choice(POOL, 2), noisy_scores, inside_a_loop])
def test_a_draw_outside_jax_is_refused_before_any_run(positions):
    with pytest.raises(InputError, match=r"`select` computes something else each time .*`np\.random`"):
        plan_named("duel-synthetic", policies=[showing(positions)], **SMALL)


@pytest.mark.parametrize("draw", [np.random.random, random.random])
def test_check_finds_even_a_draw_that_nearly_always_gives_the_same_trace(draw):
    with pytest.raises(InputError, match=r"np\.random"):
        jaxbandits.check_policy(showing(lambda _: [0, 1 + (draw() < 1e-9)]))


@pytest.mark.thorough
def test_a_draw_outside_jax_is_refused_in_a_world_and_in_a_metric():
    world = jaxbandits.utility_environment(
        lambda user, round, x: x[:, 0] + GENERATOR.normal(), lambda key, round: jnp.eye(3)
    )
    with pytest.raises(InputError, match="computes something else each time"):
        jaxbandits.check_environment(world)
    with pytest.raises(InputError, match="`luck` computes something else each time"):
        plan_named("duel-synthetic", metrics={"luck": lambda moment: GENERATOR.normal()}, **SMALL)


def test_seeded_constants_nan_keys_and_callbacks_are_no_draws():
    fixed_key = jax.random.key(3)

    def positions(context):
        scores = np.random.default_rng(0).normal(size=POOL) + jax.random.normal(fixed_key, (POOL,))
        scores = jax.pure_callback(lambda x: x, scores, scores, vmap_method="sequential")
        return jnp.argsort(jnp.where(context.offer.mask, scores, float("nan")))[:2]

    assert plan_named("duel-synthetic", policies=[showing(positions)], **SMALL).jobs


def question(self, key, state, context):
    return Action.showing([0, 1], "pair", is_question=True)


@pytest.mark.parametrize(
    ("name", "method", "meant"),
    [
        *((name, question, "ask") for name in ("asks", "aks", "Ask", "ask_question", "query")),
        ("asks", lambda self, key, state, context: None, "ask"),
        ("diagnostic", lambda self, state: {}, "diagnostics"),
        ("logprob", lambda self, state, context, action: 0.0, "log_prob"),
    ],
)
def test_a_misspelt_method_is_refused(name, method, meant):
    with pytest.raises(InputError, match=f"Nothing calls the method `{name}`. Did you mean `{meant}`"):
        plan_named("duel-synthetic", policies=[having(**{name: method})], **SMALL)


def test_a_helper_is_no_misspelt_method():
    used = having(
        mask=lambda self, key, state, context: context.offer.mask,
        select=lambda self, *given: Action.showing(jnp.argsort(self.mask(*given))[:2], "pair"),
    )
    others = having(task=lambda self: 0), having(_query=question), having(ask=None, asks=question)
    assert (
        len(
            plan_named(
                "duel-synthetic", policies=dict(zip("abcd", [used, *others], strict=True)), **SMALL
            ).jobs
        )
        == 4
    )


def closing_over(base):
    def forwarded(name):
        return lambda self, *arguments: getattr(base, name)(*arguments)

    names = [name for name in ("init", "at", "draw", "offer", "respond", "regrets") if hasattr(base, name)]
    return having(
        object, setup=property(lambda self: base.setup), **{name: forwarded(name) for name in names}
    )


@pytest.mark.thorough
def test_a_world_that_closes_over_another_keeps_its_schedule():
    base = jaxbandits.make_environment(
        "duel-synthetic", data=small_problem(), pool_size=POOL, questions=3, period=5
    )
    (job,) = plan_named(
        "duel-synthetic", environment=closing_over(base)(), policies=["conduel"], horizon=60
    ).jobs
    assert job.questions.sum() == 36
    visitors = jaxbandits.make_environment("unified-synthetic", loss="logistic", first_seed=4)
    assert kept_settings(closing_over(visitors)()) == {"loss": "logistic", "first_seed": 4}


def test_a_misspelt_method_of_a_world_is_refused():
    base = jaxbandits.make_environment("duel-synthetic", data=small_problem(), pool_size=POOL)
    world = having(closing_over(base), updates=lambda self, truth, context, action, feedback: truth)
    with pytest.raises(InputError, match="Did you mean `update`"):
        jaxbandits.check_environment(world)


def test_an_unknown_setting_gets_a_short_message(command):
    status, _, error = command("run duel-synthetic --set zzz=1")
    assert (
        status == 2 and "Unknown setting 'zzz'" in error and "jaxbandits list" in error and len(error) < 200
    )
