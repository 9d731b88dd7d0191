"""Users' own worlds, metrics and labels, through every command that takes them."""

import dataclasses
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandits
from examples.rankings import RankingUsers, RankLearner, world
from examples.switching_tastes import candidates
from jaxbandits import Feedback, InputError, Offer, check_environment, simulate, utility_environment
from jaxbandits.studies.planning import plan_named
from tests.helpers import POOL, small_problem

SMALL = {"data": small_problem(), "seeds": 2, "horizon": 30, "settings": {"pool_size": POOL}}


@pytest.fixture
def rankings(command):
    shutil.copy(Path(__file__).parents[2] / "examples/rankings.py", ".")
    yield command
    sys.modules.pop("rankings", None)


@pytest.mark.thorough
def test_every_command_takes_an_environment(rankings):
    own = "--environment rankings:world --policy rankings:RankLearner --horizon 40"
    assert rankings("check rankings:world")[:2] == (0, "rankings:world passes.\n")
    assert rankings("check rankings:RankLearner --environment rankings:world")[0] == 0
    assert rankings(f"run duel-synthetic {own} --seeds 2 --out played")[0] == 0
    assert rankings(f"trace duel-synthetic {own} --user 3 --seed 1 --out trace.csv")[0] == 0
    runs, trace = pd.read_csv("played/runs.csv"), pd.read_csv("trace.csv")
    assert trace["regret"].sum() == pytest.approx(
        runs.query("user == 3 and seed == 1")["regret"].item(), 1e-4
    )
    assert len(runs) == 12 and trace["shown_3"].notna().all()

    assert (
        rankings(f"tune duel-synthetic {own} --seeds 2 --param learning_rate --steps 2 --out tuned")[0] == 0
    )
    Path("elsewhere").mkdir()
    sys.modules.pop("rankings")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("elsewhere")
        (job,) = plan_named("../tuned/study.toml").jobs
    assert [type(x).__name__ for x in (job.policy, job.environment)] == ["RankLearner", "RankingUsers"]


@pytest.mark.thorough
def test_stored_runs_are_keyed_by_an_environments_code_and_arrays():
    def key(environment):
        return plan_named("duel-synthetic", environment=environment, policies=["uniform"]).jobs[0].key

    def made(weights, power=1, **settings):
        return utility_environment(lambda user, round, x: x**power @ weights, candidates, **settings)

    ones = np.ones(3)
    keys = [key(x) for x in (made(ones), made(2 * ones), made(ones, 2), made(ones, ties=0.1), made(ones))]
    assert len(set(keys)) == 4 and keys[0] == keys[-1]


@pytest.mark.parametrize("feedback", ["duel", "assortment"])
def test_two_functions_give_the_regret_that_numpy_finds(feedback):
    pool = np.array([[0.0, 1], [1, 0], [2, 2]])
    settings = {"assortment_size": 1, "revenue": "uniform"} if feedback == "assortment" else {}
    environment = utility_environment(
        lambda user, round, x: jnp.sin(user + round * x[:, 0]),
        lambda key, round: pool,
        users=3,
        feedback=feedback,
        **settings,
    )
    played = simulate(
        "uniform" if feedback == "duel" else "revenue-only",
        environment,
        horizon=20,
        user=2,
        metrics={
            "first": lambda moment: moment.action.index[0],
            "last": lambda moment: moment.action.index[-1],
        },
    )
    worth = np.sin(2 + np.arange(1, 21)[:, None] * pool[:, 0])
    worth = worth if feedback == "duel" else 1 / (1 + np.exp(-worth))
    first, last = (worth[np.arange(20), played.metrics[slot]] for slot in ("first", "last"))
    np.testing.assert_allclose(played.regret, worth.max(1) - (first + last) / 2, atol=1e-5)


def test_without_a_catalogue_the_spread_comes_from_the_pools():
    root = utility_environment(lambda user, round, x: x[:, 0], candidates).setup.catalogue.arm_spread
    np.testing.assert_allclose(root.T @ root, np.eye(3) / 3, atol=0.02)


def altered(**members):
    return jaxbandits.pytree(type("Altered", (RankingUsers,), members))(**vars(world()))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: altered(regrets=None), "has no `regrets`"),
        (lambda: dataclasses.replace(world(), setup=None), "needs a `setup`"),
        (lambda: altered(offer=lambda _, theta, arms: Offer(arms, jnp.ones((9, 4)))), r"shape \[10, 4\]"),
        (lambda: altered(offer=lambda _, theta, arms: Offer(arms, jnp.ones((10, 4)))), "not the rows"),
        (lambda: altered(respond=lambda *_: 0), "must return a Feedback"),
        (lambda: altered(respond=lambda *_: Feedback(jnp.int32(3))), "round 1.* no slot of the action"),
        (lambda: altered(regrets=lambda *_: {"loss": jnp.ones(())}), 'the key "regret"'),
        (lambda: altered(regrets=lambda *_: {"regret": -jnp.ones(())}), "below 0"),
        (lambda: altered(utilities=lambda *_: jnp.ones((10, 1))), r"`utilities` is float32\[10, 1\]"),
        (lambda: altered(init=lambda self, key, user: self.tastes[int(user)]), "`init` .*needs the value"),
        (lambda: utility_environment(lambda user, round, x: x, candidates), "a number for each of the 20"),
        (lambda: utility_environment(lambda u, t, x: jnp.log(x[:, 0]), candidates), "is not finite"),
        (lambda: utility_environment(lambda u, t, x: x, lambda key, t: jnp.ones(3)), r"\[pool, d\]"),
        (lambda: utility_environment(jnp.sum, candidates, pool_size=5), "'pool_size' does not apply"),
    ],
)
def test_the_check_names_an_environments_fault(make, message):
    with pytest.raises(InputError, match=message):
        check_environment(make())


@pytest.mark.thorough
def test_an_objective_takes_an_environment():
    regret = jaxbandits.Objective("duel-synthetic", RankLearner, environment=world, seeds=8, horizon=40)
    assert jax.grad(regret)({"learning_rate": 0.02})["learning_rate"] < 0


@pytest.mark.thorough
def test_any_metric_reaches_every_table_and_figure(tmp_path):
    metrics = {"round_played": lambda moment: moment.context.round, "error": "estimation_error"}
    results = jaxbandits.run(
        "duel-synthetic", policies=["linucb", "uniform"], metrics=metrics, out=tmp_path, **SMALL
    )
    assert (results.run_curves("round_played") == np.arange(1, 31)).all(axis=None)
    assert (
        results.summary["error"].isna().tolist() == [False, True]
        and "uniform has no error" in results.notes[0]
    )
    weak = results.summary["weak_regret"]
    assert results.differences(metric="weak_regret")["difference"].item() == pytest.approx(weak[1] - weak[0])
    assert (
        "error" in results.table(metric="error")
        and "Error" in results.figure(metric="error").axes[0].get_ylabel()
    )
    jaxbandits.report(tmp_path, metric="error")
    assert (tmp_path / "metrics/error/regret.png").exists()
    with pytest.raises(InputError, match="Did you mean 'error'"):
        results.table(metric="eror")
    with pytest.raises(InputError, match="must give one number"):
        plan_named("duel-synthetic", policies=["uniform"], metrics={"worth": lambda moment: moment.utilities})


@pytest.mark.thorough
def test_labels_name_the_rows_and_a_new_label_plays_nothing_again(tmp_path):
    bold = jaxbandits.make_policy("linucb", exploration=9)
    policies = {"Bold": bold, "$Plain$": "linucb", "Again": "linucb"}
    results = jaxbandits.run("duel-synthetic", policies=policies, out=tmp_path, **SMALL)
    regrets = results.summary.set_index("policy")["regret"]
    assert list(regrets.index) == list(policies) and regrets["Bold"] != regrets["$Plain$"] == regrets["Again"]
    assert {line.get_label() for line in results.figure().axes[0].get_lines()} == set(policies)
    renamed = jaxbandits.run("duel-synthetic", policies={"Ours": bold}, out=tmp_path, **SMALL)
    assert renamed.summary["regret"].item() == regrets["Bold"] and "10 runs were already" in renamed.notes[0]


@pytest.mark.thorough
def test_a_study_file_has_labels_and_two_instances_of_a_class_are_numbered(tmp_path):
    text = '[policies]\nWide = "conduel"\n"Not wide" = "conduel"\n[settings.Wide]\nexploration = 4'
    (tmp_path / "study.toml").write_text(text)
    jobs = plan_named(tmp_path / "study.toml").jobs
    assert {job.name: job.policy.estimator.exploration for job in jobs} == {"Wide": 4, "Not wide": 1.5}
    jobs = plan_named("duel-synthetic", environment=world, policies=[RankLearner(1.0), RankLearner(2.0)]).jobs
    assert {job.name: job.policy.exploration for job in jobs} == {"RankLearner": 1, "RankLearner 2": 2}
