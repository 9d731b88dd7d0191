"""`run`, `simulate` and `trace` play the same run, whoever wrote the policy and the world."""

import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits
from jaxbandits import make_environment, make_policy, simulate
from tests.studies.user_things import (
    HORIZON,
    WORLD,
    Leader,
    Wrapper,
    built_in_world,
    leader_with,
    problem,
    regrets,
    run,
    shop,
)


@pytest.mark.parametrize("dimension", [24, 25])
@pytest.mark.parametrize("world", ["built_in", "wrapped", "own"])
@pytest.mark.parametrize("policy", ["conduel", "own"])
@pytest.mark.thorough
def test_the_three_paths_agree_on_a_study_drawn_at_random(policy, world, dimension, float64):
    rng = np.random.default_rng([dimension, *(policy + world).encode()])
    horizon, seed, number = int(rng.integers(20, 70)), int(rng.integers(2)), rng.uniform(0.3, 2)
    drawn = {"questions": rng.integers(1, 4), "period": rng.integers(3, 9), "first_seed": rng.integers(99)}
    environment = built_in_world(dimension, link=str(rng.choice(["sigmoid", "linear"])), **drawn)
    if world != "built_in":
        environment = Wrapper(environment, -1.0) if world == "wrapped" else shop(number, dimension)
    policy = Leader(number) if policy == "own" else make_policy(policy, exploration=number)
    user, options = int(world != "own"), {"horizon": horizon, "settings": {"precision": "float64"}}

    results = run([policy], environment, seeds=2, **options)
    (row,) = results.runs.query("user == @user and seed == @seed").index
    played = simulate(policy, environment, horizon=horizon, user=user, seed=seed)
    trace = jaxbandits.trace(
        "duel-synthetic", policy, environment=environment, user=user, seed=seed, **options
    )
    np.testing.assert_allclose(np.asarray(results.run_curves())[row], played.regret.cumsum(), 1e-6, 1e-9)
    np.testing.assert_allclose(trace["regret"].dropna(), played.regret, atol=1e-9)
    asked = 0 if world == "own" else drawn["questions"] * (horizon // drawn["period"])
    assert (trace["kind"] == "question").sum() == results.summary["questions_asked"].item() == asked


@pytest.mark.parametrize(
    ("study", "policy", "setting"),
    [("duel-synthetic", "conduel", {"link": "linear"}), ("unified-synthetic", "short", {"loss": "logistic"})],
    ids=["link", "loss"],
)
@pytest.mark.thorough
def test_a_policy_that_was_given_no_link_or_loss_takes_the_worlds(study, policy, setting):
    data, settings = (problem(), WORLD | setting) if "link" in setting else (None, setting)
    options = {"policies": [policy], "seeds": 1, "horizon": HORIZON, "metrics": ["estimation_error"]}
    expected = jaxbandits.run(study, data=data, settings=settings, **options).runs["estimation_error"][0]
    world = make_environment(study, data=data, **settings)
    results = jaxbandits.run(study, environment=world, **options)
    assert setting.items() <= results.manifest["jobs"][0]["settings"].items()
    error = simulate(policy, world, horizon=HORIZON).metrics["estimation_error"][-1]
    assert [results.runs["estimation_error"][0], error] == pytest.approx([expected] * 2, 1e-4)


@pytest.mark.thorough
def test_a_policy_that_was_given_a_link_keeps_it():
    policy, world = make_policy("conduel", link="sigmoid"), built_in_world(link="linear")
    error = simulate(policy, world, horizon=HORIZON).metrics["estimation_error"][-1]
    in_settings = run([policy], settings={"link": "linear"}, metrics=["estimation_error"]).runs
    by_hand = run(["conduel"], settings={"user_link": "linear"}, metrics=["estimation_error"]).runs
    assert [error, in_settings["estimation_error"][0]] == pytest.approx(
        [by_hand["estimation_error"][0]] * 2, 1e-4
    )


@pytest.mark.thorough
def test_a_policys_integers_keep_every_digit():
    policy = leader_with(
        __annotations__={"ids": object}, ids=None, diagnostics=lambda self, theta: {"id": self.ids[0]}
    )
    assert run([policy(ids=jnp.array([20240301], jnp.int32))]).runs["id"].tolist() == [20240301] * 2


@pytest.mark.thorough
def test_an_environments_large_integer_keeps_every_digit():
    def last_digit(self, theta, context, action):
        return {"regret": jnp.asarray(self.day % 10, float)}

    world = shop(__annotations__={"day": int}, day=20240301, regrets=last_digit)
    assert regrets([Leader], world) == [HORIZON]


@pytest.mark.parametrize("is_built_later", [False, True])
@pytest.mark.thorough
def test_a_wrapper_keeps_the_schedule_of_its_world(is_built_later):
    world = Wrapper(built_in_world())
    summary = run([Leader], (lambda horizon: world) if is_built_later else world).summary
    assert summary["questions_asked"].item() == 2 * (HORIZON // 6)


@pytest.mark.parametrize("dimension", [24, 25])
@pytest.mark.thorough
def test_negated_features_leave_the_regret_as_it_is(dimension):
    plain, negated = (
        regrets(["maxinp"], Wrapper(built_in_world(dimension), x), horizon=70) for x in (1.0, -1.0)
    )
    assert negated == pytest.approx(plain, 1e-5)


_WITH_A_TABLE = """
from benchmarks.measuring import peak_gigabytes
import numpy as np, jaxbandits
from tests.studies.user_things import Embedded
table = np.random.default_rng(0).random((5000, 350), np.float32)
results = jaxbandits.run("duel-synthetic", policies=[Embedded(table=table)], users=200, seeds=2, horizon=600)
print(len(results.runs), int(1e9 * peak_gigabytes()))
"""


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_policys_table_of_7_mb_is_held_once():
    printed = subprocess.check_output([sys.executable, "-c", _WITH_A_TABLE], cwd=Path(__file__).parents[2])
    runs, peak = map(int, printed.split())
    assert runs == 400 and peak < 1.2e9


@pytest.mark.thorough
def test_a_wrapper_may_forward_by_getattr():
    @jaxbandits.pytree
    class Forwarding:
        inner: object

        def __getattr__(self, name):
            return getattr(self.inner, name)

    summary = run([Forwarding(Leader())], Forwarding(built_in_world())).summary
    assert summary[["runs", "questions_asked"]].to_numpy().tolist() == [[2, 2 * (HORIZON // 6)]]
