"""`simulate` and the objects that it takes, under a user's own transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits
from jaxbandits import Action, Context, Feedback, InputError, Offer, make_environment, make_policy, simulate
from jaxbandits._xla import quick_jit
from tests.helpers import POOL, USERS, small_problem

PROBLEM, HORIZON = small_problem(), 70
WORLD = {"pool_size": POOL, "questions": 2, "period": 9}


def duels(**settings):
    return make_environment("duel-synthetic", data=PROBLEM, **WORLD | settings)


@pytest.mark.parametrize(
    ("study", "name"),
    [("duel", "voi"), ("duel", "linucb"), ("assortment", "conmnl"), ("unified", "combined")],
)
@pytest.mark.thorough("duel-linucb")
def test_under_vmap_it_plays_what_run_plays(study, name, float64):
    data, world = (None, {"item_count": 7}) if study == "unified" else (PROBLEM, WORLD)
    world = world | {"first_seed": 5}
    environment = make_environment(f"{study}-synthetic", data=data, **world)
    settings = (
        world | {"precision": "float64"} | ({"key_term_selector": "spanner"} if name == "linucb" else {})
    )
    policy = make_policy(name, **({"key_term_selector": "spanner"} if name == "linucb" else {}))
    results = jaxbandits.run(
        f"{study}-synthetic",
        data=data,
        policies=[name],
        seeds=2,
        horizon=HORIZON,
        settings=settings,
        metrics=["estimation_error"],
    )

    def one(user, seed):
        played = simulate(policy, environment, horizon=HORIZON, user=user, seed=seed)
        return played.regret, played.metrics["estimation_error"]

    regrets, errors = quick_jit(jax.vmap(one))(*results.runs[["user", "seed"]].to_numpy().T)
    np.testing.assert_allclose(regrets.sum(1), results.runs["regret"], rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(regrets.cumsum(1), results.run_curves(), rtol=1e-6, atol=1e-14)
    np.testing.assert_allclose(errors, results.run_curves("estimation_error"), rtol=1e-6)


@pytest.mark.parametrize("name", ["conduel", "conmnl"])
@pytest.mark.thorough
def test_the_gradient_of_the_error_in_the_ridge_matches_differences(name, float64):
    study = "duel-synthetic" if name == "conduel" else "assortment-synthetic"
    environment = make_environment(study, data=PROBLEM, **WORLD)

    def error_and_regret(ridge):
        played = simulate(make_policy(name, regularization=ridge), environment, horizon=HORIZON, user=1)
        return played.metrics["estimation_error"][-1], played.regret.sum()

    both = quick_jit(jax.value_and_grad(error_and_regret, has_aux=True))
    ((_, regret), slope), ((up, same), _), ((down, _), _) = (both(2 + step) for step in (0.0, 1e-7, -1e-7))
    assert same == regret and abs(slope) > 1e-3
    np.testing.assert_allclose(slope, (up - down) / 2e-7, rtol=1e-4)


def test_a_plain_call_has_the_state_and_the_other_regrets():
    played = simulate("linucb", duels(scaling="none"), horizon=HORIZON, user=2, metrics=["simple_regret"])
    assert set(played.metrics) == {"estimation_error", "simple_regret", "weak_regret", "strong_regret"}
    context = Context(duels().setup, Offer(None, PROBLEM.arms[:POOL]), HORIZON, HORIZON)
    estimate = make_policy("linucb").inspect(played.state, context)["estimate"]
    assert played.metrics["estimation_error"][-1] == pytest.approx(
        np.linalg.norm(estimate - PROBLEM.users[2])
    )


def test_a_policy_can_be_stepped_by_hand_and_ends_at_the_exact_fit(float64):
    policy, setup = make_policy("conduel", newton_steps=8), duels().setup

    def step(state, t):
        pool = setup.catalogue.arms[(jnp.arange(POOL) + 5 * t) % 41]
        context = Context(setup, Offer(None, pool), t + 1, t)
        action = policy.select(jax.random.key(t), state, context)
        first, second = context.shown(action)
        won = (first - second) @ PROBLEM.users[0] > 0
        return policy.update(state, context, action, Feedback(jnp.where(won, 0, 1))), (first - second, won)

    scan = quick_jit(lambda: jax.lax.scan(step, policy.init(jax.random.key(0), setup, 32), jnp.arange(32)))
    state, (differences, wins) = scan()
    exact = jaxbandits.fit_duels(differences, wins, regularization=5).theta
    np.testing.assert_allclose(state.state.theta, exact, atol=1e-8)


@jaxbandits.pytree
class Dice:
    """Keeps a key of its own, and the draws that `update` is given."""

    first: float = 0.0

    def init(self, key, setup, capacity):
        return key, jnp.zeros(capacity)

    def select(self, key, state, context):
        return Action.showing(jnp.array([self.first, 1], int), "pair")

    def update(self, state, context, action, feedback):
        return jax.random.split(state[0])[0], state[1].at[context.step].set(jax.random.uniform(context.key))


@pytest.mark.thorough
def test_update_gets_new_randomness_and_a_state_may_hold_a_key(tmp_path):
    draws = jax.vmap(lambda user: simulate(Dice(), duels(), horizon=9, user=user).state[1])(np.arange(2))
    assert len(np.unique(draws)) == 18
    sizes = {"seeds": 1, "horizon": 600, "settings": {"pool_size": POOL}, "checkpoint_seconds": 0}
    assert (
        len(jaxbandits.run("duel-synthetic", data=PROBLEM, policies=[Dice], out=tmp_path, **sizes).runs) == 5
    )


def test_an_invalid_action_or_a_traced_user_out_of_range_gives_nan():
    def regrets(first, user):
        return simulate(Dice(first), duels(), horizon=3, user=user).regret

    found = jax.vmap(regrets)(np.array([0.0, POOL, 0]), np.array([0, 0, USERS]))
    assert np.isnan(found).all(1).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_policy("condual"), "Did you mean 'conduel'"),
        (lambda: make_policy("conduel", exploration=-1), "exploration must be .* -1"),
        (lambda: make_policy("conduel", mix=0.5), "'mix' does not apply to the policy"),
        (lambda: make_policy("conduel", exploration=[1, 2]), "use `jax.vmap`"),
        (
            lambda: jax.vmap(lambda n: make_policy("conduel", newton_steps=n))(np.arange(2)),
            "cannot be traced",
        ),
        (lambda: duels(assortment_size=3), "'assortment_size' does not apply to this environment"),
        (lambda: make_environment("duel-dimension"), "one value for: dimension"),
        (lambda: simulate("conduel", duels(), horizon=0), "horizon must be"),
        (lambda: simulate("conduel", duels(), horizon=5, user=USERS), "user must be .* from 0 to 4"),
        (lambda: simulate("conduel", duels(), horizon=5, seed=[1, 2]), "Use `jax.vmap`"),
        (lambda: simulate("combined", duels(), horizon=5), "another kind of feedback"),
        (lambda: simulate("conmnl", duels(), horizon=5), "but the policy showed 'assortment'"),
        (lambda: simulate("uniform", duels(), horizon=5, metrics=["simple_regret"]), "has no estimate"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
